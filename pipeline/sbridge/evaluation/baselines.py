"""Translations that need no training, against which a fitted bridge is judged."""

import math
from collections import defaultdict

import numpy as np
import torch

from sbridge.core.gaussian import bridge_gain, diagonal_gain, matrix_function
from sbridge.data.rows import Rows

WIDEST_FULL = 1024  # features; beyond this the Gaussian bridge treats them as independent


def baselines(
    rows: Rows, start: Rows, goal: Rows, t: float, eps: float, by_class: bool, seed: int
) -> dict[str, np.ndarray]:
    """`rows` moved a share t of the way from the law of `start` to that of `goal`, three ways.

    With `by_class`, each class gets its own moments, as it gets its own bridge.
    """
    rng = np.random.default_rng(seed)
    x, x0, x1 = (each.values.reshape(len(each.values), -1) for each in (rows, start, goal))
    mine, first, last = (classes_of(each, by_class) for each in (rows, start, goal))
    moved: dict[str, np.ndarray] = defaultdict(lambda: x.astype(np.float64))
    moved["no change"] = x
    for label in np.unique(mine):
        a, b, chosen = x0[first == label], x1[last == label], mine == label
        if min(len(a), len(b)) < 2:
            a, b = x0, x1
        moved["mean shift"][chosen] += t * (b.mean(0, np.float64) - a.mean(0, np.float64))
        moved["Gaussian bridge"][chosen] = gaussian_bridge(x[chosen], a, b, t, eps, rng)
    return {name: values.reshape(rows.values.shape) for name, values in moved.items()}


def classes_of(rows: Rows, by_class: bool) -> np.ndarray:
    if by_class and rows.condition is not None:
        return rows.condition.argmax(1)
    return np.zeros(len(rows.values), int)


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
