"""Fill codes such as -999 in new rows, whether or not the fit saw them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from sbridge.spaces.curve import NINES, STRAY_GAP
from sbridge.spaces.frame import Frame

TYPE_LIMITS = [2**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)]
FEW = 4  # different codes in one column
SMALL_COUNT = 255  # up to which a repeated value may be a count
HUGE = 1e19  # as are the fills of netCDF and of climate models


class Codes:
    """For one end, of whose values `fitted` has the range."""

    def __init__(self, frame: Frame, end: str, fitted: Mapping[str, Any]) -> None:
        self._space, spreads = frame.end(end), frame.spreads(end)
        self._low, self._high = (np.array(fitted[edge], float) for edge in ("low", "high"))
        if self._space.curves:  # which leave out the fit's own strays
            columns, edges = self._space.bundle.columns, self._space.bundle.edges
            self._low.flat[columns], self._high.flat[columns] = edges[:2, :, 0]
        self._span = np.maximum(self._high - self._low, spreads)
        self._spread = np.minimum((self._high - self._low) / (4 * spreads), 1)

    def found(self, x: np.ndarray) -> np.ndarray:
        """The cells that lie a range away and look like a code, or lie ten away and repeat."""
        marked = (x < self._low - self._span) | (x > self._high + self._span)
        values, cells = x.reshape(len(x), -1), marked.reshape(len(x), -1)
        for j in np.flatnonzero(cells.any(0)):
            span, (odd, counts) = self._span.flat[j], np.unique_counts(values[cells[:, j], j])
            away = np.maximum(self._low.flat[j] - odd, odd - self._high.flat[j])
            likely = (counts > 1) & (away > STRAY_GAP * span) & ((odd < 0) | (odd > SMALL_COUNT))
            likely &= len(odd) <= FEW and counts.sum() < len(x)  # or the column is out of place
            likely |= (abs(odd) > HUGE) | np.isin(abs(odd), TYPE_LIMITS)
            for i in np.argsort(-counts, kind="stable")[:FEW]:
                likely[i] |= bool(NINES.fullmatch(f"{odd[i]:.7g}"))
            # Among neighbours, as in a winter that the fit never saw, -9.9 is a value.
            codes = [code for code in odd[likely][:FEW] if (abs(odd[~likely] - code) > span).all()]
            cells[:, j] &= np.isin(values[:, j], codes)
        return marked

    def drawn(self, shape: tuple[int, ...], rng: Generator | None) -> np.ndarray:
        """Rows whose every column is about as the fit's was. With no `rng`, its middle."""
        z = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        return self._space.leave(z * self._spread).clip(self._low, self._high)
