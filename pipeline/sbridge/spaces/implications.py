"""What one column's value implies of another: no earnings out of work, or a flag for a threshold.

A smooth law blurs such an edge, and so would give rows that cannot be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sbridge.spaces.grid import ROUNDING

BY_CHANCE = 12  # unrelated pairs of rows that would break a rule, for it to count
EDGE_ROWS = 8  # nearest to a bound, which show whether it is an edge or only where a tail ends
SHARP = 0.5  # how dense they must be, as a share of their level's density over its whole range
MOST_TRIED, MOST_CASES = 8192, 2048  # those of the commonest levels come first
MOST_LEVELS, QUANTILES = 128, 64
SCATTER = 0.05  # in ranks, so that mended values do not pile on a bound
PIECE_VALUES = 2**20


class Implications(NamedTuple):
    """For each (i, level, j, low, high) of `cases`, x[i] = level means low <= x[j] <= high.

    The column that gives way is the later one in `order`. `quantiles` are (columns, QUANTILES).
    """

    cases: np.ndarray
    order: np.ndarray
    quantiles: np.ndarray

    def obeyed(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows in which each value, in turn, is near in rank and agrees with those before it."""
        x, pairs = x.copy(), self.cases[:, [0, 2]].astype(int)
        yielding = self.order[self.order.argsort()[pairs].max(1)]
        for column in self.order[np.isin(self.order, yielding)]:
            cases = self.cases[yielding == column]
            size = PIECE_VALUES // (len(cases) + QUANTILES)
            for first in range(0, len(x), size):
                self._mend(x[first : first + size], column, cases, rng)
        return x

    def _mend(
        self, x: np.ndarray, column: int, cases: np.ndarray, rng: np.random.Generator
    ) -> None:
        i, level, j, low, high = cases.T
        own, quantiles = i == column, self.quantiles[column]

        def at(values: np.ndarray) -> np.ndarray:
            return np.asarray(abs(values - level) <= ROUNDING * abs(level))

        def outside(values: np.ndarray) -> np.ndarray:
            return (values < low - ROUNDING * abs(low)) | (values > high + ROUNDING * abs(high))

        def rank(values: np.ndarray) -> np.ndarray:
            places = quantiles.searchsorted(values) + quantiles.searchsorted(values, "right")
            return places / (2 * QUANTILES)

        applies, strays = at(x[:, i.astype(int)]), outside(x[:, j.astype(int)])
        rows = np.flatnonzero((applies & strays).any(1))
        tried = np.unique(np.r_[quantiles, level[own], low[~own], high[~own]])
        tried = tried[np.isfinite(tried)]
        in_force = np.where(own, strays[rows], applies[rows]).astype(np.float32)
        broken = in_force @ np.where(own, at(tried[:, None]), outside(tried[:, None])).T
        cost = 2 * broken + abs(rank(tried) - rank(x[rows, column])[:, None])
        x[rows, column] = tried[(cost - SCATTER * rng.gumbel(size=cost.shape)).argmin(1)]


def implications_of(x: np.ndarray, fixed: np.ndarray) -> Implications | None:
    """Those that all rows x (n, d) obey. A `fixed` column gives way only to one that sets it.

    A coarse column never gives way to a finer one, so that flags keep their shares.
    """
    ordered = np.sort(x, 0).T
    under, up_to = (
        np.stack([y.searchsorted(each, side) for y, each in zip(ordered, x.T, strict=True)], 1)
        for side in ("left", "right")
    )
    found = [each for i in range(x.shape[1]) for each in _cases(x, i, under, up_to, fixed)]
    if not found:
        return None
    cases = np.array(sorted(found, reverse=True)[:MOST_CASES])[:, 1:]
    order = np.lexsort((np.count_nonzero(np.diff(ordered), 1), ~fixed))
    return Implications(cases, order, ordered[:, np.linspace(0, len(x) - 1, QUANTILES, dtype=int)])


def _cases(
    x: np.ndarray, i: int, under: np.ndarray, up_to: np.ndarray, fixed: np.ndarray
) -> Iterator[tuple[float, ...]]:
    """Column i's, each after its count of rows. So many rows are `under` and `up_to` each value."""
    n, rows = len(x), x[:, i].argsort()
    levels, starts, counts = np.unique(x[rows, i], return_index=True, return_counts=True)
    if counts.max() < EDGE_ROWS and len(levels) > MOST_LEVELS:
        return
    x, under, up_to = x[rows], under[rows], up_to[rows]
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    beyond = np.stack([np.minimum.reduceat(under, starts), n - np.maximum.reduceat(up_to, starts)])
    chance = beyond / n * counts[:, None]
    # A column that every level sets is a function of this one, which rare levels obey too.
    repeats = (chance.sum(0) * (1 - 1 / counts[:, None])).sum(0)
    is_set = (low == high).all(0) & (repeats >= 2 * BY_CHANCE) & (len(levels) <= MOST_LEVELS)
    bounded = ((chance >= BY_CHANCE) & (counts[:, None] >= EDGE_ROWS)) | is_set
    bounded[..., i] = False
    likely = np.argwhere(bounded.any(0) & (is_set | ~(fixed & fixed[i])))
    for k, j in likely[(-counts[likely[:, 0]]).argsort(stable=True)[: MOST_TRIED // x.shape[1]]]:
        first, last = (np.sort(each[starts[k] :][: counts[k], j]) for each in (under, up_to))
        sides = (first, last), (n - last[::-1], n - first[::-1])
        sharp = bounded[:, k, j] & [is_set[j] or _is_edge(*side) for side in sides]
        if sharp.any():
            bounds = np.where(sharp, [low[k, j], high[k, j]], [-np.inf, np.inf])
            yield counts[k], i, levels[k], j, *bounds


def _is_edge(under: np.ndarray, up_to: np.ndarray) -> bool:
    """Whether a level's rows, in rising order, are about as dense at their start as throughout."""
    near = up_to[min(EDGE_ROWS, len(up_to)) - 1]
    density = np.count_nonzero(up_to <= near) / (near - under[0])
    return bool(density >= SHARP * len(under) / (up_to[-1] - under[0]))
