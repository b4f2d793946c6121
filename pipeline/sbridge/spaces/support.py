"""Where an end's values can lie: signs, bounds, whole numbers, and values that rows pile on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from sbridge.spaces.bundle import Bundle
from sbridge.spaces.curve import Curve
from sbridge.spaces.grid import grid_of, onto, upward
from sbridge.spaces.rules import Rules
from sbridge.spaces.space import column
from sbridge.spaces.sparse import height

PILE = 5  # rows on an edge that make it a bound
FEW_LEVELS = 12  # a column with no more has only those
PILED_SHARE, EDGE_SHARE = 0.05, 0.01  # of the rows, on any one value or on an edge
FULL_SCALES, NEARLY = (1.0, 100.0, 255.0), 0.98  # of shares, percentages and bytes


@dataclass(frozen=True)
class Support:
    """Bounds, which are infinite where the data show none, and a grid, for each value of a row.

    `grid` is 1 for whole numbers, 10 for those saved with one decimal, and 0 where there is none.

    Noise smears a value that rows pile on, unless the space goes by ranks. Where it does not,
    `piled` has the curves of such columns, onto which results are mapped by rank.
    """

    low: np.ndarray = field(default_factory=lambda: np.array(-np.inf))
    high: np.ndarray = field(default_factory=lambda: np.array(np.inf))
    grid: np.ndarray = field(default_factory=lambda: np.array(0.0))
    piled: Mapping[int, Curve] = field(default_factory=dict)
    rules: Rules | None = None

    @classmethod
    def fit(
        cls, columns: list[np.ndarray], shape: tuple[int, ...], piled: dict[int, Curve]
    ) -> Self:
        """From each column's sorted values."""
        low = np.reshape([_floor(x) for x in columns], shape)
        high = -np.reshape([_floor(-x[::-1]) for x in columns], shape)
        for top in FULL_SCALES:  # as among pixels, where the dim ones share the bright ones' scale
            within = all(x[0] >= 0 and x[-1] <= top for x in columns)
            if within and sum(x[-1] >= NEARLY * top for x in columns) >= max(8, len(columns) / 4):
                high = high.clip(max=top)
        grid = np.reshape([grid_of(x) for x in columns], shape)
        return cls(onto(low, grid, upward), -onto(-high, grid, upward), grid, piled)

    @property
    def whole(self) -> np.ndarray:
        return np.asarray(self.grid == 1)

    @cached_property
    def heights(self) -> np.ndarray:
        found = np.zeros(self.low.shape)
        found.flat[list(self.piled)] = [height(curve) for curve in self.piled.values()]
        return found

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self.piled)

    def confine(self, x: np.ndarray) -> np.ndarray:
        return onto(x.clip(self.low, self.high), self.grid)

    def restore(self, x: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        """Real rows that were stored to within `rounding`, back on the values that they share."""
        x, rounding = self.confine(x), np.broadcast_to(rounding, x.shape)
        for j, curve in self.piled.items():
            at, knots = column(x, j), curve.values
            nearest = knots[np.searchsorted((knots[1:] + knots[:-1]) / 2, x[at])]
            x[at] = np.where(abs(x[at] - nearest) <= rounding[at], nearest, x[at])
        return x

    def landmarks(self, results: np.ndarray) -> np.ndarray:
        """The quantiles of a model's results at the knots of `piled`, end to end."""
        ordered = results.reshape(len(results), -1).T[list(self.piled)]
        ordered.sort()
        levels, curves = (np.arange(len(results)) + 0.5) / len(results), self.piled.values()
        pairs = zip(curves, ordered, strict=True)
        return np.concatenate([np.interp(ndtr(curve.scores), levels, x) for curve, x in pairs])

    def settle(self, x: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        """Results on the end's own values. A fit measures its `landmarks` in its last round."""
        if landmarks is not None:
            x = self._bundle.by_rank(x, landmarks)
        if self.rules is not None:
            x = self.rules.obeyed(x.clip(self.low, self.high), self.low, self.high, self.grid)
        return self.confine(x)


def is_piled(x: np.ndarray) -> bool:
    """Whether so many sorted values are the same that results must have that share too."""
    inside, edge = (max(PILE, int(share * len(x))) - 1 for share in (PILED_SHARE, EDGE_SHARE))
    return bool((x[inside:] == x[:-inside]).any() or x[0] == x[edge] or x[-1] == x[-1 - edge])


def _floor(x: np.ndarray) -> float:
    """The lower bound that sorted values show. Given -x, it is the upper one."""
    levels = 1 + np.count_nonzero(np.diff(x))
    if x[0] == x[min(PILE, len(x)) - 1] or levels <= min(FEW_LEVELS, len(x) / 4):
        return float(x[0])
    if x[0] >= 0:
        return float(x[0]) / 10
    full = (-top for top in FULL_SCALES if x[-1] <= 0 and -top <= x[0] <= -NEARLY * top)
    return next(full, -np.inf)
