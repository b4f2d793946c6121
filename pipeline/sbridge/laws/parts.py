"""Rows softly divided into parts: a Gaussian mixture whose components share one covariance."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

COUNTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 32)
PATIENCE = 3  # counts in a row that gain nothing
MOST_STEPS, SETTLED = 150, 2e-5  # of EM; and a gain in log likelihood a row
ENOUGH = 10_000  # rows
RIDGE = 1e-4  # for rows whose spread is near 1


class Sample(NamedTuple):
    """Rows (n, d), and weights that sum to the number of rows that they are worth."""

    x: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray) -> Self:
        return cls(x, weight * (weight.sum() / (weight @ weight)))

    @property
    def size(self) -> float:
        return float(self.weight.sum())

    @property
    def head(self) -> Sample:
        """Enough of shuffled rows to show their shape."""
        return Sample(self.x[:ENOUGH], self.weight[:ENOUGH])

    @property
    def whole(self) -> Parts:
        """One part, which has the rows' moments."""
        return Parts.of(self, np.ones((len(self.x), 1)))


class Parts(NamedTuple):
    shares: np.ndarray
    means: np.ndarray  # (k, d)
    covariance: np.ndarray

    @classmethod
    def of(cls, rows: Sample, members: np.ndarray) -> Self:
        """From each row's share (n, k) in each part."""
        x, weight = rows.x, rows.weight / rows.size
        shares = weight @ members + 1e-12
        means = members.T @ (x * weight[:, None]) / shares[:, None]
        covariance = (x.T * weight) @ x - (means.T * shares) @ means
        return cls(shares, means, covariance + RIDGE * np.eye(x.shape[1]))

    @property
    def logits(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes (d, k) and offsets of the linear function whose softmax gives members."""
        slopes = np.linalg.solve(self.covariance, self.means.T)
        return slopes, np.log(self.shares) - (self.means.T * slopes).sum(0) / 2

    @property
    def apart(self) -> np.ndarray:
        """The distances (k, k) between the parts, in their spreads."""
        white = self.means @ np.linalg.cholesky(np.linalg.inv(self.covariance))
        return np.asarray(cdist(white, white))

    def explain(self, rows: Sample) -> tuple[float, np.ndarray]:
        """The rows' log likelihood, up to a constant, and each row's share (n, k) in each part."""
        (x, weight), (slopes, offsets) = rows, self.logits
        logs = slopes.T @ x.T + offsets[:, None]
        odds = np.exp(logs - (top := logs.max(0)))
        shared = np.linalg.solve(self.covariance, (x.T * weight) @ x).trace()
        shared += rows.size * np.linalg.slogdet(self.covariance)[1]
        return float(weight @ (top + np.log(total := odds.sum(0))) - shared / 2), (odds / total).T


def refined(rows: Sample, members: np.ndarray) -> tuple[float, Parts]:
    """The log likelihood and the parts that EM reaches from these members."""
    likelihood = -math.inf
    for _ in range(MOST_STEPS):
        parts, before = Parts.of(rows, members), likelihood
        likelihood, members = parts.explain(rows)
        if likelihood - before < SETTLED * rows.size:
            break
    return likelihood, parts


def divide(rows: Sample) -> tuple[float, Parts]:
    """The most that parts gain in the Bayesian information criterion, and those parts."""
    from sklearn.cluster import KMeans

    rows = rows.head
    n, found = rows.size, list[tuple[float, Parts]]()
    most = max(min(n // 10, len(np.unique(rows.x, axis=0))), 1)
    for count in (count for count in COUNTS if count <= most):
        means = KMeans(count, n_init=2, max_iter=20, random_state=0)
        labels = means.fit_predict(rows.x, sample_weight=rows.weight)
        likelihood, parts = refined(rows, np.eye(count)[labels])
        found.append((likelihood - count * (rows.x.shape[1] + 1) / 2 * math.log(n), parts))
        best = int(np.argmax([score for score, _ in found]))
        if len(found) - best > PATIENCE:
            break
    return found[best][0] - found[0][0], found[best][1]
