"""One pass over the inputs, before any work: their moments, range, fingerprint and a sample."""

from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128

from sbridge.core.randomness import numpy_stream
from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.data.selection import is_spatial
from sbridge.errors import InputError

FEWEST_ROWS = 10
LARGEST_VECTOR = 2**16
LARGEST_VALUE = 1e100
SAMPLE_ROWS, SAMPLE_VALUES = 2**16, 2**22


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
    sample: Rows  # of bounded size


def survey(data: Dataset) -> Survey:
    if data.rows < FEWEST_ROWS:
        few = f"{data.name} has {data.rows} rows, and a fit needs {FEWEST_ROWS} or more."
        raise InputError("\n".join([few, *data.cautions]))
    if data.schema.width > LARGEST_VECTOR and not is_spatial(data.schema.shape):
        raise InputError(
            f"{data.name} has {data.schema.width} features, and the limit is {LARGEST_VECTOR}. "
            "Reduce them, or give images the shape (rows, channels, height, width)."
        )
    values, conditions, digest = Spread(), Spread(), xxh3_128(repr(data.schema.shape).encode())
    low, high = np.array(np.inf), np.array(-np.inf)
    chosen, sample, first = sampled(data), [], 0
    for rows in data.chunks():
        x, condition = rows.values, rows.condition
        sample.append(rows[chosen[(chosen >= first) & (chosen < first + len(x))] - first])
        first += len(x)
        low = np.minimum(low, x.min(_pooled_axes(x), keepdims=True)[0])
        high = np.maximum(high, x.max(_pooled_axes(x), keepdims=True)[0])
        if max(-low.min(), high.max()) > LARGEST_VALUE:
            raise InputError(f"{data.name} has values beyond {LARGEST_VALUE:g}. Rescale it.")
        values.add(x)
        digest.update(np.ascontiguousarray(x).data)
        if condition is not None:
            conditions.add(condition)
            digest.update(np.ascontiguousarray(condition).data)
        if rows.weight is not None:
            digest.update(np.ascontiguousarray(rows.weight).data)
    # Rounding in a mean must not pass for spread in a constant feature.
    values.mean = np.where(low == high, low, values.mean)
    values.squares = np.where(low == high, 0, values.squares)
    return Survey(data.rows, values, conditions, low, high, digest.hexdigest(), Rows.join(sample))


def sampled(data: Dataset) -> np.ndarray:
    """Row numbers that no seed changes, so that fits of the same data share their frame."""
    most = min(max(SAMPLE_VALUES // data.schema.width, 1024), SAMPLE_ROWS, data.rows)
    few = min(max(SAMPLE_VALUES // 4 // data.schema.width, 4), most)
    count = few if is_spatial(data.schema.shape) else most
    return np.sort(numpy_stream("survey").choice(data.rows, count, replace=False))
