"""Where in its stretch of scores a shared value enters, given the rest of its row.

Spread one column at a time, two equal flags would have scores that correlate by only 0.64, and a
smooth law of those scores would lose their relation. So ties are drawn from a Gaussian copula
(Hoff 2007, "Extending the rank likelihood for semiparametric copula estimation").
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from sbridge.pools import one_thread

WIDEST, ROWS = 128, 1500
SWEEPS, EM_STEPS = 4, 30
PRIOR = 2.0  # rows in which no column bears on another
EDGE = 1e-3  # of a stretch, at each side, so that rounding keeps a score inside it


class Ties(NamedTuple):
    """Scores (columns, n), and the stretch in which each may lie."""

    scores: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def linked(self, precision: np.ndarray, rng: Generator, sweeps: int = SWEEPS) -> np.ndarray:
        """The scores, after Gibbs's sampler has redrawn the tied ones in place."""
        z, sizes = self.scores, precision.diagonal() ** -0.5
        tied = [np.flatnonzero(each) for each in self.low < self.high]
        for j in [j for j, rows in enumerate(tied) if len(rows)] * sweeps:
            rows, size = tied[j], sizes[j]
            low, high = self.low[j, rows], self.high[j, rows]
            mean = z[j, rows] - np.einsum("k,kn->n", precision[j], z)[rows] * size**2
            step = np.where(low > mean, -size, size)  # only the lower tail is exact
            first, last = ndtr((low - mean) / step), ndtr((high - mean) / step)
            drawn = mean + step * ndtri(first + rng.random(len(rows)) * (last - first))
            margin = EDGE * (high - low)
            z[j, rows] = np.where(first == last, mean, drawn).clip(low + margin, high - margin)
        return z

    def precision(self, rows: int, rng: Generator) -> np.ndarray:
        """The copula's, by stochastic EM. The scores are of so many different `rows`."""
        z, doubt = self.scores, PRIOR / (rows + PRIOR)
        with one_thread():
            for _ in range(EM_STEPS):
                sizes = np.sqrt(np.square(z).mean(1, keepdims=True)).clip(1e-6)
                correlation = (1 - doubt) * (z / sizes) @ (z / sizes).T / z.shape[1]
                np.fill_diagonal(correlation, 1)
                z = self.linked(found := np.linalg.inv(correlation), rng, 1)
        return found
