"""The growth of an unbalanced fit: a smooth weight for each source row, settled before training.

The bridge then runs from the grown source, so training sees only weighted rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.laws.growth import growth_of
from sbridge.laws.parts import ENOUGH, Sample, divide
from sbridge.pools import one_thread
from sbridge.spaces.stored import packed, unpacked

AXES = (3, 16)  # parts are looked for in so many components: idle ones can hide a small part
CLIPPED = 0.002  # of a column, at each side
UNLIKE_COLUMNS, UNLIKE_ENDS = 100.0, 6.0  # ratios of spreads that suggest unlike units
MOST_LEVELS, MOST_BINS, BIN_ROWS = 64, 16, 500  # of a condition that is no label
FEWEST = 30  # rows of a condition at each end, for its parts to grow apart


@dataclass(frozen=True)
class Growth:
    """A row's growth is the mean of `factors[c]` by its shares in the parts.

    c is the nearest of `keys` to its condition, in units of `spreads`. With a `knee`, the parts are
    those of counts' logarithms.
    """

    low: np.ndarray
    high: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    keys: np.ndarray
    spreads: np.ndarray
    factors: np.ndarray
    knee: np.ndarray = field(default_factory=lambda: np.array(0.0))

    def __call__(self, rows: Rows) -> np.ndarray:
        """NaN for an incomplete row."""
        with one_thread():
            return np.asarray((self._members(rows) * self.factors[self._groups(rows)]).sum(1))

    def of(self, data: Dataset) -> np.ndarray:
        return np.concatenate([self(rows) for rows in data.chunks()])

    def weighed(self, rows: Rows) -> Rows:
        """The rows with their growth as a weight, times any that they have."""
        if not len(rows):
            return rows
        return replace(rows, weight=self(rows) * (1 if rows.weight is None else rows.weight))

    def grown(self, data: Dataset) -> Dataset:
        weight = np.ones(data.source.rows) if data.weight is None else data.weight.astype(float)
        weight[data.indices()] *= self.of(data)
        return replace(data, weight=weight.astype(np.float32))

    def scaled(self, data: Dataset) -> Self:
        """With a mean of 1 over these rows."""
        weight = None if data.weight is None else data.weight[data.indices()]
        return replace(self, factors=self.factors / np.average(self.of(data), weights=weight))

    def to_json(self) -> dict[str, Any]:
        return {name: packed(x) for name, x in vars(self).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: unpacked(x) for name, x in stored.items()})

    def _members(self, rows: Rows) -> np.ndarray:
        x = _flat(rows, float(self.knee)).clip(self.low, self.high) - self.low
        return np.asarray(softmax(x @ self.slopes + self.offsets, 1))

    def _groups(self, rows: Rows) -> np.ndarray:
        if rows.condition is None:
            return np.zeros(len(rows), int)
        given, which = np.unique(np.nan_to_num(rows.condition), return_inverse=True, axis=0)
        return np.asarray(KDTree(self.keys / self.spreads).query(given / self.spreads)[1][which])


def settle(
    source: Rows, target: Rows, freedom: float, labelled: bool, knees: Sequence[float] = (0, 0)
) -> Growth:
    """From shuffled rows of each end. A condition grows as its share does, and its parts within."""
    from sklearn.utils.extmath import randomized_svd

    with one_thread():
        (x, low, high), (y, floor, _) = map(
            _clipped, map(_flat, (source, target), knees, strict=True)
        )
        ours, theirs = _units(x, y)
        both = np.vstack([_centred(x[:ENOUGH]) / ours, _centred(y[:ENOUGH]) / theirs])
        axes = randomized_svd(both, min(max(AXES), *both.shape), random_state=0)[2].T / (
            both.std() or 1
        )
        ours, theirs = axes / ours[:, None], axes / theirs[:, None]
        centre = x.mean(0) @ ours
        x, y = x @ ours - centre, y @ theirs + (floor @ theirs - low @ ours) - centre
        a, b = _mass(source), _mass(target)
        widths = sorted({min(width, x.shape[1]) for width in AXES})
        tried = (divide(Sample.of(x[:, :width], a)) for width in widths)
        slopes, offsets = max(tried, key=lambda found: found[0])[1].logits
        x, y, ours, centre = (each[..., : len(slopes)] for each in (x, y, ours, centre))
        keys, spreads = _keys(source.condition, labelled)
        members, factors = softmax(x @ slopes + offsets, 1), np.ones((len(keys), len(offsets)))
        growth = Growth(
            low,
            high,
            ours @ slopes,
            offsets - centre @ slopes,
            keys,
            spreads,
            factors,
            np.array(knees[0]),
        )
        first, last = growth._groups(source), growth._groups(target)
        for group, own in enumerate(factors):
            i, j = first == group, last == group
            if min(i.sum(), j.sum()) >= FEWEST:
                own *= growth_of(Sample.of(x[i], a[i]), members[i], Sample.of(y[j], b[j]), freedom)
            if i.any() and j.any():
                own *= b[j].sum() / a[i].sum()
    return growth


def _flat(rows: Rows, knee: float) -> np.ndarray:
    x = rows.values.reshape(len(rows), -1).astype(np.float64)
    return np.arcsinh(x / knee) if knee else x


def _centred(x: np.ndarray) -> np.ndarray:
    return np.asarray(x - x.mean(0))


def _mass(rows: Rows) -> np.ndarray:
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight.astype(np.float64)
    return np.asarray(weight / weight.sum())


def _clipped(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values without their outliers, from the lower bound; and both bounds."""
    few = math.ceil(CLIPPED * len(x))
    low, high = np.sort(x, 0)[[few, -1 - few]]
    return x.clip(low, high) - low, low, high


def _units(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each end's unit (2, d). It is one for all, unless that would erase columns or an end."""
    spreads = np.array([x.std(0), y.std(0)])
    both = spreads.all(0)
    if not both.any():
        return np.ones_like(spreads)
    shared, dense = spreads.max(0), both & ((x > 0).mean(0) > 0.9)
    apart = dense & (shared > UNLIKE_ENDS * spreads.min(0))
    unlike = dense.any() and shared[dense].max() > UNLIKE_COLUMNS * shared[dense].min()
    if not (unlike or apart.sum() > both.sum() / 3):
        return np.ones_like(spreads)
    return np.where(apart, spreads, np.where(shared > 0, shared, 1))


def _keys(condition: np.ndarray | None, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each condition if they are few, and else the centres of some bins."""
    from sklearn.cluster import KMeans

    if condition is None:
        return np.zeros((1, 1)), np.ones(1)
    keys, spreads = np.unique(condition, axis=0).astype(float), condition.std(0, np.float64)
    spreads = np.where(spreads > 0, spreads, 1)
    if not labelled and len(keys) > max(MOST_LEVELS, len(condition) / (4 * FEWEST)):
        bins = KMeans(min(len(condition) // BIN_ROWS + 1, MOST_BINS), random_state=0)
        keys = bins.fit(condition / spreads).cluster_centers_ * spreads
    return keys, spreads
