"""The values onto which a subspace's results are mapped by rank: genes' zeros, and others."""

import numpy as np
from scipy.special import ndtr, softmax

from sbridge.spaces.curve import Curve

VARIANCES = np.array([1, 3, 10, 30, 1e2, 1e3, 1e4, 1e6])  # of a z-score; 1 is no change
EM_STEPS = 100
TIED = 0.02  # of a smooth column's values, at the most


def height(curve: Curve) -> float:
    """The mean height above the floor of the values that are off it; 0 with no pile there."""
    above = (curve.values[1:] + curve.values[:-1]) / 2 - curve.values[0]
    if len(above) < 2 or above[0] > 0 or not above.any():
        return 0.0
    return float(np.average(above, weights=np.diff(ndtr(curve.scores)) * (above > 0)))


def tempered(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Sorted columns (d, n), mixed with the other end's as far as they differ by chance alone.

    An unchanged gene would otherwise be given the sampling error of both ends as its change, and
    a column that only moved, that of their shapes.
    """
    floored = np.flatnonzero((ours[:, 0] == theirs[:, 0]) & (ours[:, 0] == ours[:, 1]))
    noise = sum(x.var(1) / x.shape[1] for x in (ours, theirs)) + 1e-300
    squares = (np.square(ours.mean(1) - theirs.mean(1)) / noise)[floored]
    mixed, n = ours.copy(), ours.shape[1]
    for j, count in zip(floored, np.rint(n * chance(squares)), strict=True):
        mixed[j] = np.sort(np.r_[_evenly(ours[j], n - count), _evenly(theirs[j], count)])
    untied = [np.mean(x[:, 1:] == x[:, :-1], 1) < TIED for x in (ours, theirs)]
    if len(smooth := np.setdiff1d(np.flatnonzero(np.all(untied, 0)), floored)):
        mixed[smooth] = _reshaped(ours[smooth], theirs[smooth])
    return mixed


def _reshaped(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Columns with their own means, and the others' shapes unless spread or ranks tell against."""
    mean, pairs = ours.mean(1, keepdims=True), 1 / (1 / ours.shape[1] + 1 / theirs.shape[1])
    ours, theirs = ours - mean, theirs - theirs.mean(1, keepdims=True)
    theirs *= np.median(ours.std(1) / theirs.std(1))
    noise = sum(np.square(x).var(1) / x.shape[1] for x in (ours, theirs))
    spreads = np.square(ours.var(1) - theirs.var(1)) / noise
    levels = (np.arange(ours.shape[1]) + 0.5) / ours.shape[1]
    ranks = np.array(list(map(np.searchsorted, theirs, ours, strict=True))) / theirs.shape[1]
    gaps = 4 * pairs * np.square(ranks - levels).max(1) - 2  # Kolmogorov's, as a squared z-score
    plain = np.quantile(theirs, levels, 1, method="hazen").T
    return np.asarray(mean + ours + chance(np.maximum(spreads, gaps))[:, None] * (plain - ours))


def chance(squares: np.ndarray, counts: np.ndarray | int = 1) -> np.ndarray:
    """The share of each z-score that is noise, by a scale mixture fitted to all their squares."""
    logs = -(squares.clip(max=1e8)[:, None] / VARIANCES + np.log(VARIANCES)) / 2
    prior = np.ones(len(VARIANCES))
    for _ in range(EM_STEPS):
        posterior = softmax(logs + np.log(prior), 1)
        prior = (posterior.T * counts).T.sum(0) + 1e-3
    return np.asarray(posterior @ (1 / VARIANCES))


def _evenly(x: np.ndarray, count: float) -> np.ndarray:
    return x[((np.arange(count) + 0.5) * len(x) / max(count, 1)).astype(int)]
