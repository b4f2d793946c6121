"""For rows far wider than their number supports: bridge the directions that they do show."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.spaces.frame import Frame

NARROWEST = 200  # values a row
WIDE, WIDE_ROWS = 1024, 10  # past this width the base is diagonal, and a value needs so many rows
FEWEST, MOST = 2, 48  # directions


def is_too_wide(shape: tuple[int, ...], rows: int) -> bool:
    enough = shape[0] * (WIDE_ROWS if shape[0] > WIDE else 1)
    return len(shape) == 1 and shape[0] >= NARROWEST and rows < enough


def narrowed(frame: Frame, samples: Mapping[str, np.ndarray]) -> Frame:
    """The frame with the leading principal components of both ends that stand out of the noise."""
    from sklearn.utils.extmath import randomized_svd

    parts = {
        end: frame.enter(end, Rows(x), numpy_stream("subspace", end)).values
        for end, x in samples.items()
    }
    # At one size, so that the noisier end's noise does not pass for structure.
    both = np.concatenate([y / (y.std() or 1) for y in parts.values()])
    n, d = both.shape
    k = min(MOST, n // 4)
    with threadpool_limits(1):  # so that the core count cannot change a bit
        _, sizes, directions = randomized_svd(both, k, n_iter=4, random_state=0)
        left = max(np.square(both).sum(dtype=float) - np.square(sizes).sum(dtype=float), 0)
        # The largest singular value of pure noise (Marchenko and Pastur).
        edge = math.sqrt(left / ((n - k) * (d - k))) * (math.sqrt(n) + math.sqrt(d))
        k = max(int((sizes > max(1.1 * edge, 1e-4 * sizes[0])).sum()), FEWEST)
        basis = np.ascontiguousarray(directions[:k].T)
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
