"""A space: the map between one end's values and those that are bridged."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from sbridge.spaces.curve import Curve

REACH = 2.0  # scores past a curve's edge, beyond which a network is not asked


@dataclass(frozen=True)
class Space:
    """x = curve(mean + scale y), where a column with no curve is affine.

    `mean` and `scale` broadcast against a row, and `curves` are by position in a flat row.
    """

    mean: np.ndarray
    scale: np.ndarray
    curves: Mapping[int, Curve] = field(default_factory=dict)

    def enter(self, x: np.ndarray, rng: Generator | None = None) -> np.ndarray:
        """Rows with a spread near 1. `rng` spreads the rows that share a value."""
        return (self.straightened(x, rng) - self.mean) / self.scale

    def leave(self, y: np.ndarray) -> np.ndarray:
        x = self.mean + self.scale * y
        for j, curve in self.curves.items():
            x[column(x, j)] = curve.leave(x[column(x, j)])
        return x

    def straightened(self, x: np.ndarray, rng: Generator | None = None) -> np.ndarray:
        """Rows with scores in the columns that have a curve."""
        z = x.astype(np.float64) if self.curves else x
        for j, curve in self.curves.items():
            z[column(z, j)] = curve.enter(z[column(z, j)], rng)
        return z

    def excess(self, y: np.ndarray) -> np.ndarray | float:
        """How far entered rows lie out of reach of their curves."""
        if not self.curves:
            return 0.0
        z, over = self.mean + self.scale * y, np.zeros(y.shape)
        for j, curve in self.curves.items():
            scores = z[column(z, j)]
            low, high = curve.scores[0] - REACH, curve.scores[-1] + REACH
            over[column(z, j)] = scores - scores.clip(low, high)
        return over / self.scale


def column(rows: np.ndarray, j: int) -> tuple[slice | np.intp, ...]:
    """The index of every row's j-th value."""
    return (slice(None), *np.unravel_index(j, rows.shape[1:]))
