"""A space: the map between one end's values and those that are bridged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator

from sbridge.spaces.bundle import Bundle
from sbridge.spaces.curve import Curve

FOLDS = 40.0  # the largest logarithm that leaves a space, so that nothing overflows
REACH = 2.0  # scores past a curve's edge, beyond which a network is not asked


@dataclass(frozen=True)
class Space:
    """x = curve(mean + scale y), where a column with no curve is affine.

    `mean` and `scale` broadcast against a row, and `curves` are by position in a flat row.
    With a `knee`, every column's curve is knee sinh, so that larger values enter as logarithms.
    `links` is the precision of the curves' scores, by which a row's shared values are spread.
    """

    mean: np.ndarray
    scale: np.ndarray
    curves: Mapping[int, Curve] = field(default_factory=dict)
    knee: float = 0.0
    links: np.ndarray | None = None

    @property
    def bent(self) -> bool:
        return bool(self.curves or self.knee)

    @cached_property
    def bundle(self) -> Bundle:
        return Bundle(self.curves)

    def enter(self, x: np.ndarray, rng: Generator | None = None) -> np.ndarray:
        """Rows with a spread near 1. `rng` spreads the rows that share a value."""
        return (self.straightened(x, rng) - self.mean) / self.scale

    def leave(self, y: np.ndarray) -> np.ndarray:
        x = self.mean + self.scale * y
        if self.knee:
            return self.knee * np.sinh(x.clip(-FOLDS, FOLDS))
        return self.bundle.leave(x) if self.curves and len(x) else x

    def straightened(self, x: np.ndarray, rng: Generator | None = None) -> np.ndarray:
        """Rows with scores in the columns that have a curve."""
        if self.knee:
            return np.arcsinh(x / self.knee)
        return self.bundle.enter(x, rng, self.links) if self.curves and len(x) else x

    def excess(self, y: np.ndarray) -> np.ndarray | float:
        """How far entered rows lie out of reach of their curves."""
        if not (self.curves and len(y)):
            return 0.0
        z, (_, _, low, high) = self.bundle.of(self.mean + self.scale * y), self.bundle.edges
        over = z - z.clip(low - REACH, high + REACH)
        return self.bundle.into(np.zeros(y.shape), over) / self.scale


def column(rows: np.ndarray, j: int) -> tuple[slice | np.intp, ...]:
    """The index of every row's j-th value."""
    return (slice(None), *np.unravel_index(j, rows.shape[1:]))
