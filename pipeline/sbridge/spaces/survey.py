"""One pass over the inputs, before any work: their moments, range and fingerprint."""

from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128

from sbridge.data.dataset import Dataset
from sbridge.data.selection import Schema, is_spatial
from sbridge.errors import InputError
from sbridge.spaces.frame import Frame
from sbridge.spaces.space import Affine

FEWEST_ROWS = 10
LARGEST_VECTOR = 2**16
LARGEST_VALUE = 1e100
UNLIKE = 4.0  # named columns whose spreads differ by more than this are in unlike units


@dataclass
class Spread:
    """Running moments by feature, merged chunk by chunk (Chan, Golub and LeVeque)."""

    count: int = 0
    mean: np.ndarray | float = 0.0
    squares: np.ndarray | float = 0.0

    def add(self, x: np.ndarray) -> None:
        axes, count = _pooled_axes(x), x.size // _feature_count(x)
        mean = x.mean(axes, np.float64, keepdims=True)
        shift, total = mean[0] - self.mean, self.count + count
        centred = x - mean
        squares = np.square(centred, out=centred).sum(axes, keepdims=True)[0]
        self.squares = self.squares + squares + shift**2 * (self.count * count / total)
        self.mean, self.count = self.mean + shift * (count / total), total

    @property
    def variance(self) -> np.ndarray:
        return np.asarray(self.squares) / max(self.count, 1)


def _pooled_axes(x: np.ndarray) -> tuple[int, ...]:
    return (0, 2, 3) if is_spatial(x.shape[1:]) else (0,)


def _feature_count(x: np.ndarray) -> int:
    return x.shape[1] if is_spatial(x.shape[1:]) else x[0].size


@dataclass(frozen=True)
class Survey:
    rows: int
    values: Spread
    conditions: Spread
    low: np.ndarray
    high: np.ndarray
    fingerprint: str


def survey(data: Dataset) -> Survey:
    if data.rows < FEWEST_ROWS:
        raise InputError(
            f"{data.name} has {data.rows} rows, and a fit needs {FEWEST_ROWS} or more."
        )
    if data.schema.width > LARGEST_VECTOR and not is_spatial(data.schema.shape):
        raise InputError(
            f"{data.name} has {data.schema.width} features, and the limit is {LARGEST_VECTOR}. "
            "Reduce them, or give images the shape (rows, channels, height, width)."
        )
    values, conditions, digest = Spread(), Spread(), xxh3_128(repr(data.schema.shape).encode())
    low, high = np.array(np.inf), np.array(-np.inf)
    for rows in data.chunks():
        x, condition = rows.values, rows.condition
        low = np.minimum(low, x.min(_pooled_axes(x), keepdims=True)[0])
        high = np.maximum(high, x.max(_pooled_axes(x), keepdims=True)[0])
        if max(-low.min(), high.max()) > LARGEST_VALUE:
            raise InputError(f"{data.name} has values beyond {LARGEST_VALUE:g}. Rescale it.")
        values.add(x)
        digest.update(np.ascontiguousarray(x).data)
        if condition is not None:
            conditions.add(condition)
            digest.update(np.ascontiguousarray(condition).data)
    # Rounding in a mean must not pass for spread in a constant feature.
    values.mean = np.where(low == high, low, values.mean)
    values.squares = np.where(low == high, 0, values.squares)
    return Survey(data.rows, values, conditions, low, high, digest.hexdigest())


def _spreads(ends: list[Survey]) -> np.ndarray:
    return np.sqrt(np.mean([end.values.variance for end in ends], 0))


def natural_scale(schema: Schema, ends: list[Survey]) -> str:
    """Whether features share one scale, or are standardised because their units differ."""
    spreads = _spreads(ends)
    unlike = spreads.max() > UNLIKE * spreads.min(initial=np.inf, where=spreads > 0)
    return "columns" if schema.kind == "table" and unlike else "shared"


def frame_of(schema: Schema, ends: list[Survey], scale: str) -> Frame:
    """The frame of [source, target], or of [target] alone when the source is Gaussian noise."""
    spreads = _spreads(ends)
    if not spreads.any():
        raise InputError("Every row at each end is the same, so there is no bridge to learn.")
    unit = float(np.sqrt(np.mean(spreads**2))) if scale == "shared" else 1.0
    by = np.array(unit) if scale == "shared" else np.where(spreads > 0, spreads, 1)
    plain = Affine(np.array(0.0), np.array(1.0))
    source, target = [plain, *(Affine(np.asarray(end.values.mean), by) for end in ends)][-2:]
    condition, seen = plain, ends[-1].conditions
    if schema.condition_width and schema.classes is None:
        spread = np.sqrt(seen.variance)
        condition = Affine(np.asarray(seen.mean), np.where(spread > 0, spread, 1))
    return Frame(source, target, condition, unit)
