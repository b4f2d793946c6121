"""The frame: the spaces of a fit's two ends, in which networks and cached couplings live.

Each end is centred and has a spread near 1. Moving one end only adds a constant drift to the
bridge, so centring loses nothing, and it keeps float32 exact for data of any offset.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.spaces.grid import ROUNDING
from sbridge.spaces.space import Space
from sbridge.spaces.support import Support

Rest = np.ndarray | float
Ends = tuple[str, str]

FAR = 10.0  # scores out of reach, past which a distance grows as a logarithm
SECANT = 0.25  # half the stretch over which a curve's slope is taken


@dataclass(frozen=True)
class Frame:
    """`unit` is the frame's unit in sigma's units.

    `finest` is a narrow column's spread and `mismatch` what no linear map takes away, in that
    unit. They set the default sigma, and are not stored.

    With a `basis` (values, k), only a row's k coordinates in it are bridged, in units of `unit`,
    and the row keeps the rest, whose size at the source and at the target is in `remainders`.
    `shallow` says how floors are `loosened`, on which a stored model's landmarks rest.
    """

    source: Space
    target: Space
    condition: Space
    unit: float
    supports: Mapping[str, Support] = field(default_factory=dict)
    basis: np.ndarray | None = None
    remainders: tuple[float, float] = (1.0, 1.0)
    shallow: bool = True
    finest: float = 1.0
    mismatch: float = 0.0

    def end(self, name: str) -> Space:
        return {"source": self.source, "target": self.target}[name]

    def support(self, name: str) -> Support:
        return self.supports.get(name, Support())

    def enter(self, end: str, rows: Rows, rng: Generator | None = None) -> Rows:
        return self.split(end, rows, rng)[0]

    def split(self, end: str, rows: Rows, rng: Generator | None = None) -> tuple[Rows, Rest]:
        """The rows to bridge, and the remainder that each keeps. `rng` spreads ties."""
        y = self.end(end).enter(rows.values, rng)
        rest = self.end(end).excess(y)
        inside = self.projected(y - rest if np.ndim(rest) else y)
        if self.basis is not None:
            rest = y - self.lifted(inside)
        rest = rest / self.remainders[end == "target"]
        given = rows.condition
        given = None if given is None else self.condition.enter(given).astype(np.float32)
        return replace(rows, values=inside.astype(np.float32), condition=given), rest

    def leave(self, end: str, rows: Rows) -> Rows:
        """Real rows as they were before they entered, less any remainder."""
        space, y = self.end(end), self.lifted(rows.values)
        x = self.support(end).restore(space.leave(y), ROUNDING * space.scale * (1 + abs(y)))
        given = None if rows.condition is None else self.condition.leave(rows.condition)
        return replace(rows, values=x, condition=given)

    def bridged(self, schema: Schema) -> Schema:
        if self.basis is None:
            return schema
        return schema.model_copy(update={"shape": self.basis.shape[1:], "columns": None})

    def projected(self, y: np.ndarray) -> np.ndarray:
        return y if self.basis is None else y @ self.basis

    def lifted(self, y: np.ndarray) -> np.ndarray:
        return y if self.basis is None else y @ self.basis.T

    def between(self, a: float, b: float, y: np.ndarray, rest: Rest = 0.0) -> np.ndarray:
        """Values on a path whose mean is a x0 + b x1, from lifted rows and their remainders."""
        ends = zip(("source", "target"), (a, b), self.remainders, strict=True)
        parts = [share * self._values(end, y + size * rest) for end, share, size in ends if share]
        return sum(parts[1:], parts[0]) if parts else np.zeros(y.shape)

    def at(self, end: str, y: np.ndarray, rest: Rest = 0.0) -> np.ndarray:
        """The values at an end of bridged rows, before they settle on its support."""
        return self.between(float(end == "source"), float(end == "target"), self.lifted(y), rest)

    def loosened(
        self, ends: Ends, start: np.ndarray, x: np.ndarray, rng: Generator | None
    ) -> np.ndarray:
        """Results x of a subspace, ready to be ranked: floors and whole numbers are spread out.

        A small push then lifts a few such values, in proportion, and not all of them or none.
        """
        if self.basis is None or rng is None:
            return x
        first, last = map(self.support, ends)
        even = np.arange(len(x), dtype=np.float32) + rng.random((x.shape[1], 1), np.float32)
        draws = rng.permuted(even, axis=1, out=even).T / len(x)  # stratified, to steady the means
        # No deeper than the start's own values are high, or a strong response would be blurred.
        limits = np.where(self.shallow & (first.heights > 0), first.heights, np.inf)
        depths = np.minimum(last.heights, limits)
        return x - np.where(start <= first.low, depths, first.whole) * draws

    def settled(
        self,
        ends: Ends,
        start: np.ndarray,
        x: np.ndarray,
        rng: Generator | None,
        landmarks: np.ndarray | None,
    ) -> np.ndarray:
        """Results x of rows `start`, on the last end's own values.

        Noise in a logarithm would multiply an extreme count, so none passes both the largest that
        the end has and the row's own.
        """
        (first, last), support = map(self.end, ends), self.support(ends[1])
        x = support.settle(self.loosened(ends, start, x, rng), landmarks)
        if not last.knee:
            return x
        tops = [curve.values[-1] for curve in support.piled.values()]
        return support.confine(np.minimum(x, np.maximum(tops, start * (last.knee / first.knee))))

    def _values(self, end: str, y: np.ndarray) -> np.ndarray:
        space, support = self.end(end), self.support(end)
        x, curved = space.leave(y), np.zeros(y.shape[1:], bool)
        curved.flat[space.bundle.columns] = True
        return np.where(curved, x.clip(support.low, support.high), x) if space.curves else x

    def locate(self, a: float, b: float, x: np.ndarray) -> np.ndarray:
        """The inverse of `between`: exact for an affine column, and by bisection for a curve."""
        source, target = self.source, self.target
        y = (x - a * source.mean - b * target.mean) / (a * source.scale + b * target.scale)
        if target.bent:
            curved = list(target.curves) or slice(None)
            low, high = np.zeros((2, *y.shape))  # they differ where a stretch has one value
            for step in 2.0 ** np.arange(4, -24, -1):
                low += np.where(self.between(a, b, low) < x, step, -step)
                high += np.where(self.between(a, b, high) <= x, step, -step)
            found = np.where(high - low > 1e-3, (low.clip(-3) + high.clip(max=3)) / 2, low)
            y.reshape(len(y), -1)[:, curved] = found.reshape(len(y), -1)[:, curved]
        return y

    def slopes(self, a: float, b: float, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives of `between`, smoothed over its knots."""
        below, at, above = (self.between(a, b, y + step) for step in (-SECANT, 0, SECANT))
        return (above - below) / (2 * SECANT), (above - 2 * at + below) / SECANT**2

    def scored(self, x: np.ndarray, end: str = "target") -> np.ndarray:
        """Values of either end in sigma's units, as `end` sees them, for distances between rows.

        Far past a curve's edge they grow as a logarithm, so that no outlier blinds a score.
        """
        space = self.end(end)
        scale = (space if space.bent else self.target).scale
        if space.bent:
            x = space.straightened(x)
            over = space.excess((x - space.mean) / scale) * scale
            x = x - over + FAR * np.arcsinh(over / FAR)
        return x / (scale / self.unit)

    def spreads(self, end: str = "target") -> np.ndarray:
        """About how much of each value makes one unit of the frame."""
        space = self.end(end)
        if not space.curves:
            return space.scale * (space.knee * np.cosh(space.mean) if space.knee else 1)
        below, above = space.leave(np.multiply.outer([-2.0, 2.0], np.ones_like(space.scale)))
        return np.where(above > below, (above - below) / 4, 1.0)
