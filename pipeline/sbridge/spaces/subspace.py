"""For rows far wider than their number supports: bridge the directions that they do show."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.pools import one_thread
from sbridge.spaces.frame import Frame
from sbridge.spaces.responses import distinct, widened

NARROWEST, FEWEST_GENES = 200, 50  # values a row
WIDE, WIDE_ROWS = 1024, 10  # past this width the base is diagonal, and a value needs so many rows
ZEROS, SKEWED = 0.3, 8.0  # a share of all values; and a row's largest over the mean of the others
SATURATED = 0.25  # of the columns, that reach one top
FEWEST, MOST = 2, 48  # directions


def is_too_wide(shape: tuple[int, ...], rows: int) -> bool:
    enough = shape[0] * (WIDE_ROWS if shape[0] > WIDE else 1)
    return len(shape) == 1 and shape[0] >= NARROWEST and rows < enough


def is_counted(schema: Schema, samples: Mapping[str, np.ndarray]) -> bool:
    """Whether rows are many amounts of one kind, as genes' are: often zero, or skewed counts.

    However many there are, each is mostly chance. Pixels and flags differ, in that they saturate.
    """
    if len(schema.shape) > 1 or schema.width < (FEWEST_GENES if schema.rep else NARROWEST):
        return False
    return all(
        x.min() >= 0
        and np.mean(x.max(0) >= 0.98 * x.max()) < SATURATED
        and (np.mean(x == 0) > ZEROS or (_is_skewed(x) and _is_whole(x)))
        for x in samples.values()
    )


def knees_of(samples: Mapping[str, np.ndarray]) -> list[float]:
    """About one count in each end's unit, or 0 if amounts seem to be logarithms already."""
    raw = any(_is_skewed(x) or _is_whole(x) for x in samples.values())
    return [raw * float(np.quantile(x[x > 0], 0.1)) for x in samples.values()]


def of_counts(frame: Frame, samples: Mapping[str, np.ndarray]) -> Frame:
    """One scale for the logarithms of all columns."""
    spaces = [replace(frame.source, knee=knee) for knee in knees_of(samples)]
    values = (space.straightened(x) for space, x in zip(spaces, samples.values(), strict=True))
    means, variances = zip(*((z.mean(0, float), z.var(0, float)) for z in values), strict=True)
    unit = math.sqrt(np.mean(variances)) or 1.0
    source, target = (
        replace(s, mean=m, scale=np.array(unit)) for s, m in zip(spaces, means, strict=True)
    )
    return replace(frame, source=source, target=target, unit=unit)


def _is_skewed(x: np.ndarray) -> bool:
    return bool(np.median(x.max(1)) > SKEWED * x[x > 0].mean())


def _is_whole(x: np.ndarray) -> bool:
    return bool((x == np.rint(x)).all())


def narrowed(frame: Frame, samples: Mapping[str, Rows]) -> Frame:
    """The frame with the leading principal components of both ends that stand out of the noise,
    and the directions in which conditions respond."""
    from sklearn.utils.extmath import randomized_svd

    ends = {end: distinct(rows) for end, rows in samples.items()}
    parts = {
        end: frame.enter(end, Rows(rows.values), numpy_stream("subspace", end)).values
        for end, rows in ends.items()
    }
    # At one size, so that the noisier end's noise does not pass for structure.
    both = np.concatenate([y / (y.std() or 1) for y in parts.values()])
    n, d = both.shape
    k = min(MOST, n // 4)
    with one_thread():
        _, sizes, directions = randomized_svd(both, k, n_iter=4, random_state=0)
        left = max(np.square(both).sum(dtype=float) - np.square(sizes).sum(dtype=float), 0)
        # The largest singular value of pure noise (Marchenko and Pastur).
        edge = math.sqrt(left / ((n - k) * (d - k))) * (math.sqrt(n) + math.sqrt(d))
        k = max(int((sizes > max(1.1 * edge, 1e-4 * sizes[0])).sum()), FEWEST)
        basis = np.ascontiguousarray(directions[:k].T)
        if (first := ends["source"].condition) is not None:
            designs = first, np.asarray(ends["target"].condition)
            basis = widened(basis, np.split(both, [len(first)]), designs, MOST)
        rests = [float(np.std(y - y @ basis @ basis.T, dtype=float)) for y in parts.values()]
        spreads = np.concatenate([y @ basis for y in parts.values()]).std(0, dtype=float)
    size = math.sqrt(np.mean(spreads**2))
    source, target = (replace(s, scale=s.scale * size) for s in (frame.source, frame.target))
    return replace(
        frame,
        source=source,
        target=target,
        unit=frame.unit * size,
        finest=float(spreads.min() / size),
        basis=basis,
        remainders=(max(rests[0], 1e-3), max(rests[1], 1e-3)),
    )
