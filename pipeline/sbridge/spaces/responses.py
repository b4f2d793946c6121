"""Directions outside a subspace in which the change between the ends depends on the condition.

A few genes that respond to one drug of many are lost in the noise of principal components. Their
slopes on the condition show them much sooner.
"""

from collections.abc import Sequence

import numpy as np

from sbridge.data.rows import Rows
from sbridge.spaces.sparse import chance

CLEAR = 25.0  # a squared z-score that noise alone all but never reaches
FLAT = 1e-4  # of the largest variance among conditions, under which a direction has none


def distinct(rows: Rows) -> Rows:
    """Each conditioned row once, since the noise of a shared control would pass for structure.

    Its condition becomes its part in a covariance: the sum of its copies' centred ones, over n.
    """
    if rows.condition is None:
        return rows
    keys = np.einsum("nd,d->n", rows.values, np.random.default_rng(0).random(rows.values.shape[1]))
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    parts = np.zeros((len(firsts), rows.condition.shape[1]))
    np.add.at(parts, which, rows.condition - rows.condition.mean(0, float))
    return Rows(rows.values[firsts], parts / len(rows))


def widened(
    basis: np.ndarray, ends: Sequence[np.ndarray], designs: Sequence[np.ndarray], most: int
) -> np.ndarray:
    """`basis` (d, k) and up to `most` more columns, from both ends' `distinct` rows."""
    if 4 * designs[1].shape[1] > len(designs[1]):
        return basis
    spreads = np.linalg.norm(designs[1], axis=0)
    designs = [x / np.where(spreads > 0, spreads, np.inf) for x in designs]
    sizes, axes = np.linalg.eigh(designs[1].T @ designs[1])
    sizes, axes = (x[..., sizes > FLAT * sizes[-1]] for x in (sizes, axes))
    white = axes / np.sqrt(sizes) @ axes.T  # symmetric, so that each class keeps its own row
    change, noise = np.zeros(()), np.full((), 1e-30)
    for sign, y, design in zip((-1, 1), ends, designs, strict=True):
        x, rest = design @ white, y - y @ basis @ basis.T
        rest -= rest.mean(0)
        change, noise = change + sign * x.T @ rest, noise + np.square(x).T @ np.square(rest)
    tenths = np.rint(10 * abs(change) / np.sqrt(noise)).clip(max=1000).astype(int)
    counts = np.bincount(tenths.ravel())
    change *= 1 - chance(np.square(np.arange(len(counts)) / 10), counts)[tenths]
    left, sizes, found = np.linalg.svd(change - change @ basis @ basis.T, full_matrices=False)
    clear = sizes**2 > CLEAR * (np.square(left).T @ noise * np.square(found)).sum(1)
    return np.hstack([basis, found[clear][:most].T], dtype=basis.dtype)
