"""What fitting a Gaussian-mixture potential needs: its measure on time, and a first guess.

The potential is Σ w_k N(r_k, eps S_k) with diagonal S_k. Given x0, its bridge picks k in proportion
to w_k exp((x0ᵀ S_k x0 + 2 r_k·x0) / 2 eps), and ends at N(r_k + S_k x0, eps S_k).
"""

import warnings

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.core.gaussian import diagonal_gain
from sbridge.core.paths import Interpolant

BALANCING_STEPS = 200
NARROWEST = 1e-3  # of a first component's variance, where the data's is about 1


class EvenInterpolant(Interpolant):
    """Weighs all times alike.

    Only then is the matching loss a path KL, which the Schrödinger bridge minimises among
    potentials whatever the training coupling. Late times, whose targets are noisy, are drawn more
    often and weighed less.
    """

    def training_times(self, uniform: Tensor) -> Tensor:
        return (1 - (1 - uniform) ** 2).clamp(1e-5, 1 - 1e-5)

    def weight(self, t: Tensor) -> Tensor:
        return 2 * torch.sqrt(1 - t)


def first_components(
    x0: np.ndarray, x1: np.ndarray, count: int, eps: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log w, r and S: a component for each k-means cluster of x1, picked by its size."""
    from scipy.cluster.vq import kmeans2
    from scipy.special import softmax

    x0, x1 = x0.astype(np.float64), x1.astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre
        r, labels = kmeans2(x1, x1[np.resize(rng.permutation(len(x1)), count)], minit="matrix")
    variances = x0.var(0), (x1 - r[labels]).var(0) + NARROWEST
    gain = diagonal_gain(torch.tensor(variances[0]), torch.tensor(variances[1]), eps).numpy()
    sizes = np.bincount(labels, minlength=count) + 1
    affinity, log_w = x0 @ r.T / eps, np.zeros(count)
    for _ in range(BALANCING_STEPS):
        picked = softmax(affinity + log_w, axis=1).mean(0)
        log_w += np.log(sizes / sizes.sum() / (picked + 1e-12))
    return log_w - log_w.mean(), r, np.tile(gain, (count, 1))
