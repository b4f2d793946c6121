"""Which spaces a fit gets, from what its rows show."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.core.spectral import typical_spread
from sbridge.data.selection import Schema, is_spatial
from sbridge.errors import InputError
from sbridge.spaces import ties
from sbridge.spaces.curve import Curve, bulk, strays
from sbridge.spaces.frame import Frame
from sbridge.spaces.mismatch import mismatch, unconditioned
from sbridge.spaces.rules import rules_of
from sbridge.spaces.space import Space
from sbridge.spaces.sparse import tempered
from sbridge.spaces.subspace import is_counted, is_too_wide, narrowed, of_counts
from sbridge.spaces.support import Support, is_piled
from sbridge.spaces.survey import Survey

KNOTS, FEWEST_KNOTS, MOST_KNOTS = 2**16, 12, 128  # in all, and a column
HEAVY = 2.4  # bulk spreads in a standard deviation that tails dominate
FAR = 3.0  # bulk spreads from the median; a cluster of such rows spans less than this factor
LOPSIDED = 1.5  # the factor by which outliers may raise a standard deviation
RARE = 0.01  # fewer rows than this, far from the rest, are no cluster
SPARSE = 0.1  # a column that varies in fewer of its rows than this has no bulk to speak of
FAINT = 1 / 16  # of the shared unit: a narrower column is lost in it
UNLIKE = 4.0  # named columns whose spreads differ by more than this may be in unlike units
GROUPED = 0.4  # a column is set by its condition if less of its spread than this is left
PLAIN = Space(np.array(0.0), np.array(1.0))


class Columns:
    """One end's columns, from its sample: `every` value in order, and those that are `usual`."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.shape = survey, survey.sample.values.shape[1:]
        self.every = _sorted_columns(survey.sample.values)
        self.usual = [x[~out] if (out := strays(x)).any() else x for x in self.every]
        self.piled = np.array([is_piled(x) for x in self.usual])
        self.deviations = np.array([x.std() if x[0] < x[-1] else 0 for x in self.usual])
        self.bulks = np.array([bulk(x) for x in self.usual])
        self.knots = min(max(KNOTS // len(self.every), FEWEST_KNOTS), MOST_KNOTS)

    @cached_property
    def varying(self) -> np.ndarray:
        """The share of each column's rows that are off its median."""
        return np.array([np.mean(x != x[len(x) // 2]) for x in self.usual])

    @property
    def busy(self) -> np.ndarray:
        return self.varying > SPARSE

    @cached_property
    def unexplained(self) -> np.ndarray:
        """The share of each column's spread that is left once a row's condition is known."""
        sample = self.survey.sample
        if sample.condition is None:
            return np.ones(len(self.every))
        x = sample.values.reshape(len(sample), -1).clip(
            *np.array([u[[0, -1]] for u in self.usual]).T
        )
        left = unconditioned(x, sample.condition)
        return np.divide(left.std(0), x.std(0), np.ones(x.shape[1]), where=self.deviations > 0)

    def sizes(self, named: bool) -> np.ndarray:
        """What tells of units: the width, or of a sparse column in an array, part of its range."""
        ranges = np.array([x[-1] - x[0] for x in self.usual]) * (self.varying > 2 * RARE)
        return np.where(self.busy | named, self.widths, ranges / 4)

    @cached_property
    def widths(self) -> np.ndarray:
        """What noise must not drown: the bulk, or where rows pile up, what stands out of it."""
        return np.where(self.piled, self.deviations, self.bulks)

    def heavy(self, widest: float) -> np.ndarray:
        """The columns in which tails, and no far cluster, outweigh every column's bulk."""
        heavy = self.deviations > np.maximum(HEAVY * self.bulks, LOPSIDED * widest)
        for j in np.flatnonzero(heavy):
            away = abs(self.usual[j] - np.median(self.usual[j]))
            far = away[away > FAR * self.bulks[j]]
            heavy[j] = len(far) < RARE * len(away) or far.max() > FAR * np.quantile(far, 0.75)
        for j in np.flatnonzero(self.deviations > widest):  # or in which a few rows do
            x, few = self.usual[j], max(int(RARE / 2 * len(self.usual[j])), 1)
            heavy[j] |= self.deviations[j] > LOPSIDED * x.clip(x[few], x[-1 - few]).std() > 0
        return heavy

    def spoiled(self, widest: float) -> np.ndarray:
        """The columns whose strays outweigh every bulk, whether or not the sample has them."""
        return np.sqrt(self.survey.values.variance).ravel() > np.maximum(
            LOPSIDED * self.deviations, widest / 2
        )

    @cached_property
    def weighted(self) -> np.ndarray:
        """Every value in order, as often as its row's weight asks."""
        if (sample := self.survey.sample).weight is None:
            return self.every
        totals = sample.weight.cumsum(dtype=float)
        even = (np.arange(len(sample)) + 0.5) * totals[-1] / len(sample)
        return _sorted_columns(sample.values[np.searchsorted(totals, even)])

    def linked(self, space: Space) -> Space:
        """The space with its `links`, if rows pile up in a column that has others beside it."""
        if not (self.piled.any() and 1 < len(self.piled) <= ties.WIDEST):
            return space
        x, rng = self.survey.sample.values, numpy_stream("links")
        chosen = np.resize(rng.permutation(len(x)), ties.ROWS)
        spread = space.bundle.ties(x[chosen], rng)
        return replace(space, links=spread.precision(min(len(x), ties.ROWS), rng))

    def support(self, narrow: bool, euclidean: bool, other: Columns) -> Support:
        """Results are mapped by rank in a Euclidean column with a pile, or after a subspace."""
        every = tempered(self.weighted, other.weighted) if narrow else self.weighted
        mapped = np.flatnonzero((self.piled | narrow) & euclidean).tolist()
        piled = {j: Curve.fit(every[j], self.knots) for j in mapped}
        rules = rules_of(self.survey.sample.values)
        return replace(Support.fit(self.usual, self.shape, piled), rules=rules)


def _sorted_columns(x: np.ndarray) -> np.ndarray:
    columns = x.reshape(len(x), -1).T.astype(np.float64, order="C")
    columns.sort()
    return columns


def choose(
    schema: Schema, surveys: dict[str, Survey], scale: str | None, sigma: float | None, paired: bool
) -> tuple[str, Frame]:
    """The scale, unless it is given, and its frame. With no source, that end is Gaussian noise."""
    spreads = np.sqrt(np.mean([end.values.variance for end in surveys.values()], 0))
    if not spreads.any():
        raise InputError("Every row at each end is the same, so there is no bridge to learn.")
    if is_spatial(schema.shape) and scale in ("robust", "quantiles"):
        raise InputError(f"scale={scale} is not for images. Use shared or columns.")
    condition, seen = PLAIN, surveys["target"].conditions
    if schema.condition_width and schema.classes is None:
        spread = np.sqrt(seen.variance)
        condition = Space(np.asarray(seen.mean), np.where(spread > 0, spread, 1))
    frame = Frame(PLAIN, PLAIN, condition, 1.0)
    if is_spatial(schema.shape) or scale in ("shared", "columns"):
        unit = 1.0 if scale == "columns" else _rms(spreads)
        by = np.where(spreads > 0, spreads, 1) if scale == "columns" else np.array(unit)
        spaces = {end: Space(np.asarray(each.values.mean), by) for end, each in surveys.items()}
        if is_spatial(schema.shape):
            entered = (spaces[end].enter(each.sample.values) for end, each in surveys.items())
            frame = replace(frame, finest=(min if paired else max)(map(typical_spread, entered)))
        return scale or "shared", _holding(frame, spaces, unit)

    ends = {end: Columns(each) for end, each in surveys.items()}
    named = schema.kind in ("table", "embedding") and bool(schema.columns) and schema.rep is None
    # A pair's remainders differ, and noise has none to keep.
    narrow = scale is None and sigma is None and not paired and "source" in ends
    samples = {end: each.sample.values for end, each in surveys.items()}
    if counted := narrow and is_counted(schema, samples):
        scale = "robust"
    narrow &= counted or is_too_wide(schema.shape, min(each.rows for each in surveys.values()))
    if scale is None and named and sigma is None:
        scale = "quantiles"
    if scale != "quantiles":
        euclidean = of_counts(frame, samples) if counted else _euclidean(frame, ends)
        scale = scale or ("quantiles" if _unlike(euclidean, ends, named, sigma) else "robust")
    frame = euclidean if scale == "robust" else _ranked(frame, ends)
    if narrow:
        frame = narrowed(frame, {end: each.sample for end, each in surveys.items()})
    supports = {
        end: each.support(narrow, scale == "robust", other)
        for (end, each), other in zip(ends.items(), reversed(ends.values()), strict=True)
    }
    left = mismatch(frame, {end: each.sample for end, each in surveys.items()})
    return scale, replace(frame, supports=supports, mismatch=left)


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _holding(frame: Frame, spaces: dict[str, Space], unit: float) -> Frame:
    return replace(frame, source=spaces.get("source", PLAIN), target=spaces["target"], unit=unit)


def _ranked(frame: Frame, ends: dict[str, Columns]) -> Frame:
    """Ranks would close the gaps between conditions, so a tame column that has them is straight."""
    spaces = {}
    for end, each in ends.items():
        tame = ~each.piled & (each.deviations < LOPSIDED * each.bulks)
        straight = tame & (each.unexplained < GROUPED)
        columns = enumerate(each.every)
        curves = {j: Curve.fit(x, each.knots, straight[j]).eased() for j, x in columns}
        spaces[end] = each.linked(Space(np.zeros(each.shape), np.ones(each.shape), curves))
    finest = _finest([each.unexplained for each in ends.values()])
    return replace(_holding(frame, spaces, 1.0), finest=finest)


def _finest(widths: list[np.ndarray]) -> float:
    """Noise blurs a column by the product of its spreads at the two ends."""
    return float(np.prod(widths, 0).min(initial=1) ** (1 / len(widths)))


def _euclidean(frame: Frame, ends: dict[str, Columns]) -> Frame:
    """One scale for all columns. One with strays or heavy tails enters through a curve."""
    widest = max(each.bulks.max() for each in ends.values())
    heavy = {end: each.heavy(widest) for end, each in ends.items()}
    spoiled = [each.spoiled(widest) for each in ends.values()]
    repaired = np.any([*heavy.values(), *spoiled], 0)
    curves: dict[str, dict[int, Curve]] = {end: {} for end in ends}
    variances = {}
    for end, each in ends.items():
        variances[end] = each.survey.values.variance.flatten()
        for j in np.flatnonzero(repaired).tolist():
            curves[end][j] = Curve.fit(each.every[j], each.knots, straight=not heavy[end][j])
            variances[end][j] = (each.bulks if heavy[end][j] else each.deviations)[j] ** 2
    unit, spaces = _rms(np.sqrt(np.mean(list(variances.values()), 0))) or 1.0, {}
    for end, each in ends.items():
        mean, scale = np.asarray(each.survey.values.mean), np.array(unit)
        if repaired.any():
            widths = np.where(repaired, np.maximum(np.sqrt(variances[end]), 1e-6 * unit), 1)
            mean = np.where(repaired.reshape(each.shape), 0, mean)
            scale = (unit / widths).reshape(each.shape)
        spaces[end] = Space(mean, scale, curves[end])
    busy = np.all([each.busy for each in ends.values()], 0)
    finest = _finest([(each.widths * each.unexplained)[busy] / unit for each in ends.values()])
    return replace(_holding(frame, spaces, unit), finest=finest)


def _unlike(frame: Frame, ends: dict[str, Columns], named: bool, sigma: float | None) -> bool:
    """Whether one scale would erase a column. With a sigma, only named columns are in doubt."""
    if sigma is not None and not named:
        return False
    widths = np.concatenate([each.sizes(named) for each in ends.values()])
    finest = widths.min(initial=np.inf, where=widths > 0)
    if sigma is None:
        return bool(finest < FAINT * frame.unit)
    pooled = np.max([each.widths for each in ends.values()], 0)
    narrowest = pooled.min(initial=np.inf, where=pooled > 0)
    drowned = pooled.max() > UNLIKE * narrowest and sigma > narrowest
    return bool(drowned or finest < FAINT**2 * frame.unit or narrowest < FAINT * frame.unit)
