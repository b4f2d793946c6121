"""Columns whose rows pile on a floor, as genes do on zero, when results are mapped by rank."""

import numpy as np
from scipy.special import ndtr, softmax

from sbridge.spaces.curve import Curve

VARIANCES = np.array([1, 3, 10, 30, 1e2, 1e3, 1e4, 1e6])  # of a z-score; 1 is no change
EM_STEPS = 100


def height(curve: Curve) -> float:
    """The mean height above the floor of the values that are off it; 0 with no pile there."""
    above = (curve.values[1:] + curve.values[:-1]) / 2 - curve.values[0]
    if len(above) < 2 or above[0] > 0 or not above.any():
        return 0.0
    return float(np.average(above, weights=np.diff(ndtr(curve.scores)) * (above > 0)))


def tempered(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Sorted columns (d, n), mixed with the other end's as far as they differ by chance alone.

    An unchanged gene would otherwise be given the sampling error of both ends as its change. The
    share that stays is the posterior mean of a scale mixture fitted to all columns' z-scores.
    """
    floored = np.flatnonzero((ours[:, 0] == theirs[:, 0]) & (ours[:, 0] == ours[:, 1]))
    noise = sum(x.var(1) / x.shape[1] for x in (ours, theirs)) + 1e-300
    squares = (np.square(ours.mean(1) - theirs.mean(1)) / noise)[floored].clip(max=1e8)
    logs, prior = -(squares[:, None] / VARIANCES + np.log(VARIANCES)) / 2, np.ones(len(VARIANCES))
    for _ in range(EM_STEPS):
        posterior = softmax(logs + np.log(prior), 1)
        prior = posterior.sum(0) + 1e-3
    mixed, n = ours.copy(), ours.shape[1]
    for j, count in zip(floored, np.rint(n * posterior @ (1 / VARIANCES)), strict=True):
        mixed[j] = np.sort(np.r_[_evenly(ours[j], n - count), _evenly(theirs[j], count)])
    return mixed


def _evenly(x: np.ndarray, count: float) -> np.ndarray:
    return x[((np.arange(count) + 0.5) * len(x) / max(count, 1)).astype(int)]
