"""Rows softly divided into parts: a Gaussian mixture whose components share one covariance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

COUNTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 32)
PATIENCE = 3  # counts in a row that gain nothing
MOST_STEPS, SETTLED = 150, 2e-5  # of EM; and a gain in log likelihood a row


class Parts(NamedTuple):
    slopes: np.ndarray  # (d, k)
    offsets: np.ndarray

    def members(self, x: np.ndarray) -> np.ndarray:
        """Each row's share (n, k) in each part."""
        return np.asarray(softmax(x @ self.slopes + self.offsets, 1))


def divide(x: np.ndarray) -> Parts:
    """As many parts as the Bayesian information criterion supports."""
    (n, d), found, most = x.shape, list[tuple[float, Parts]](), len(np.unique(x, axis=0))
    for count in (count for count in COUNTS if count <= max(min(n // 10, most), 1)):
        likelihood, parts = _fitted(x, count)
        found.append((n * likelihood - count * (d + 1) / 2 * math.log(n), parts))
        best = int(np.argmax([score for score, _ in found]))
        if len(found) - best > PATIENCE:
            break
    return found[best][1]


def _fitted(x: np.ndarray, count: int) -> tuple[float, Parts]:
    """The mean log likelihood, up to a constant, and the parts."""
    from sklearn.cluster import KMeans

    members = np.eye(count)[KMeans(count, n_init=2, max_iter=20, random_state=0).fit_predict(x)]
    squares, likelihood = x.T @ x / len(x), -math.inf
    ridge = 1e-4 * (x.var(0).mean() or 1) * np.eye(x.shape[1])
    for _ in range(MOST_STEPS):
        shares = members.mean(0) + 1e-12
        means = x.T @ members / (shares * len(x))
        covariance = squares - (means * shares) @ means.T + ridge
        slopes = np.linalg.solve(covariance, means)
        parts = Parts(slopes, np.log(shares) - (means * slopes).sum(0) / 2)
        logs = x @ slopes + parts.offsets
        totals, before = logsumexp(logs, 1, keepdims=True), likelihood
        shared = np.linalg.solve(covariance, squares).trace() + np.linalg.slogdet(covariance)[1]
        members, likelihood = np.exp(logs - totals), float(totals.mean() - shared / 2)
        if likelihood - before < SETTLED:
            break
    return likelihood, parts
