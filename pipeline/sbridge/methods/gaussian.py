"""The Gaussian bridge between two samples' moments: the simplest method, with no training."""

import math

import numpy as np
import torch

from sbridge.core.gaussian import bridge_gain, diagonal_gain, matrix_function

WIDEST_FULL = 1024  # features; beyond this they are treated as independent


def gaussian_bridge(
    x: np.ndarray, x0: np.ndarray, x1: np.ndarray, t: float, eps: float, rng: np.random.Generator
) -> np.ndarray:
    """A draw at time t, given x at 0, of the bridge between Gaussians fitted to x0 and x1."""
    mean0, mean1 = x0.mean(0, np.float64), x1.mean(0, np.float64)
    x0, x1 = x0 - mean0, x1 - mean1
    unit = math.sqrt((np.vdot(x0, x0) + np.vdot(x1, x1)) / (x0.size + x1.size)) or 1.0
    x0 /= unit
    x1 /= unit
    noise, between = math.sqrt(eps) * rng.standard_normal((2, *x.shape))
    a, b = torch.from_numpy(x0), torch.from_numpy(x1)
    if x.shape[1] > WIDEST_FULL:
        gain = diagonal_gain(a.square().mean(0), b.square().mean(0), eps / unit**2).numpy()
        end = mean1 + (x - mean0) * gain + noise * np.sqrt(gain)
    else:
        full = bridge_gain(a.T @ a / len(a), b.T @ b / len(b), eps / unit**2)
        end = mean1 + (x - mean0) @ full.numpy() + noise @ matrix_function(full, torch.sqrt).numpy()
    return (1 - t) * x + t * end + math.sqrt(t * (1 - t)) * between
