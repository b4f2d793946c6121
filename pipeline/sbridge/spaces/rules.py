"""Rules between columns that every row obeys: shares with a fixed sum, or a low under its high."""

from typing import NamedTuple

import numpy as np

from sbridge.spaces.grid import onto
from sbridge.spaces.implications import BY_CHANCE, Implications, implications_of

WIDEST, FEWEST_ROWS, MOST_ROWS = 64, 30, 4096
FLAT = 1e-4  # the variance of a sum of standardised columns, under which it may be a rule


class Rules(NamedTuple):
    """Rows x have x @ `weights`.T = `totals`, and x[i] <= x[j] for each (i, j) of `orders`."""

    weights: np.ndarray
    totals: np.ndarray
    spreads: np.ndarray
    orders: np.ndarray
    implications: Implications | None = None

    def obeyed(
        self, x: np.ndarray, low: np.ndarray, high: np.ndarray, grid: np.ndarray
    ) -> np.ndarray:
        """Rows within their bounds, changed as little as the rules allow.

        A column with a `grid` has that many values a unit.
        """
        x, rng = x.astype(float), np.random.default_rng(0)
        for pair in self.orders:
            wrong = np.flatnonzero(x[:, pair[0]] > x[:, pair[1]])[:, None]
            # Whole numbers can tie, which moves their shares half as far as a swap does.
            tied = (grid[pair] == 1).any()
            taken = pair[rng.integers(2, size=wrong.shape)] if tied else pair[::-1]
            x[wrong, pair] = x[wrong, taken].clip(low[pair], high[pair])
        if len(self.totals):
            if self.implications is not None:  # or a level and its scaled copy would meet halfway
                x = self.implications.obeyed(x, rng)
            free = _terms(self.weights, self.spreads)
            x = self._summed(x, low, high, free)
            for j in np.flatnonzero(free & (grid > 0)):  # at random, so that no column gains
                steps = np.floor((x[:, j] * grid[j]).round(3) + rng.random(len(x)))
                x[:, j], free[j] = steps / grid[j], False
                x = self._summed(x, low, high, free)
        if self.implications is None:
            return x
        mended, (lesser, greater) = self.implications.obeyed(onto(x, grid), rng), self.orders.T
        return np.where((mended[:, lesser] <= mended[:, greater]).all(1, keepdims=True), mended, x)

    def _summed(
        self, x: np.ndarray, low: np.ndarray, high: np.ndarray, free: np.ndarray
    ) -> np.ndarray:
        """A value moves the less, the nearer it is to a bound, so zeros stay if they can."""
        for _ in range(4):
            room = np.minimum(np.minimum(x - low, high - x), self.spreads).clip(0)
            moves = (free * self.spreads * (room + 1e-4 * self.spreads))[:, None] * self.weights
            gram = moves @ self.weights.T + 1e-9 * np.eye(len(self.totals))
            excess = x @ self.weights.T - self.totals
            x = (x - (np.linalg.solve(gram, excess[..., None]) * moves).sum(1)).clip(low, high)
        return x


def rules_of(x: np.ndarray) -> Rules | None:
    x = x[:: len(x) // MOST_ROWS + 1].astype(float)
    if x.ndim != 2 or x.shape[1] > WIDEST or len(x) < max(FEWEST_ROWS, 3 * x.shape[1]):
        return None
    weights, orders = _sums(x), _orders(x)
    implications = implications_of(x, _terms(weights, x.std(0)))
    if not (len(weights) or len(orders) or implications):
        return None
    return Rules(weights, weights @ x.mean(0), x.std(0), orders, implications)


def _terms(weights: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Which columns are in a sum."""
    return np.asarray((np.abs(weights * spreads) > FLAT**0.5).any(0))


def _sums(x: np.ndarray) -> np.ndarray:
    """Those that vary by no more than the rounding of their terms explains."""
    varies = np.ptp(x, axis=0) > 0
    spreads = np.where(varies, x.std(0), np.inf)
    z = (x - x.mean(0)) / spreads
    variances, vectors = np.linalg.eigh(z.T @ z / len(x) + np.diag(~varies))
    weights = vectors.T[variances < FLAT] / spreads
    gaps = np.diff(np.sort(x, 0), axis=0)
    units = np.where(gaps > 0, gaps, np.inf).min(0).clip(max=np.ptp(x, axis=0))
    rounding = np.abs(weights) @ (units + 1e-6 * np.abs(x).max(0))
    return np.asarray(weights[np.ptp(x @ weights.T, axis=0) <= 1.5 * rounding])


def _orders(x: np.ndarray) -> np.ndarray:
    others = np.random.default_rng(0).permutation(x)
    kept = (x[:, :, None] <= x[:, None]).all(0) & ~np.eye(x.shape[1], dtype=bool)
    return np.argwhere(kept & ((x[:, :, None] > others[:, None]).sum(0) >= BY_CHANCE))
