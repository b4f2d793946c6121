"""A weight for each row, from --weights: a column, or an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sbridge.data.conditions import load_array, read_column
from sbridge.data.dataset import Dataset
from sbridge.data.files import reading
from sbridge.data.selection import qualified
from sbridge.errors import InputError


def read_weights(
    datasets: Sequence[Dataset], name: str | None, given: Any = None
) -> list[np.ndarray | None]:
    """Each end's weights for every row of its source, NaN where missing, or None if it has none.

    `given` is the source's array, or a tuple with one or None for each end. A column counts at
    each end that has it, or with "NAME:source" at the first alone.
    """
    if name is not None and name.lower().endswith(".npy"):
        name, given = None, name
    if name is None:
        arrays = [*given, None] if isinstance(given, tuple) else [given, None]
        return [_array(data, x) for data, x in zip(datasets, arrays, strict=False)]
    name, only = qualified(name)
    holders = [data.source.has_column(name) for data in datasets]
    if only or not any(holders):
        holders = [True, *[False] * (len(datasets) - 1)]
    return [
        np.asarray(read_column(data, data.source.column(name), name, False))[:, 0]
        if holds
        else None
        for data, holds in zip(datasets, holders, strict=True)
    ]


def _array(data: Dataset, given: Any) -> np.ndarray | None:
    if given is None:
        return None
    with reading(f"The weights of {data.name}", "one number for each row"):
        return load_array(given, data, "weight").astype(np.float64).reshape(data.source.rows)


def of_pairs(ends: Sequence[Dataset], weights: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """One weight for both rows of a pair, from whichever end has it."""
    given = [x[data.indices()] for data, x in zip(ends, weights, strict=True) if x is not None]
    for row in np.flatnonzero(~np.isclose(given[0], given[-1], rtol=1e-5, atol=0))[:1]:
        raise InputError(
            f"{ends[0].source.name}: {ends[0].source.place(ends[0].indices()[row])} and its "
            "partner have different weights, but a pair has one. Use --weights NAME:source."
        )
    found = [np.ones(data.source.rows) for data in ends]
    for data, weight in zip(ends, found, strict=True):
        weight[data.indices()] = given[0]
    return found


def weigh(data: Dataset, weight: np.ndarray) -> None:
    """Give rows their weights, scaled to a mean of 1."""
    rows = data.indices()
    for row in rows[(weight[rows] < 0) | np.isinf(weight[rows])][:1]:
        raise InputError(
            f"{data.source.name}: the weight is {weight[row]:g} in {data.source.place(row)}. "
            "Give finite weights of 0 or more; for a growth rate r over a time t, exp(r t)."
        )
    data.weight = np.zeros(len(weight), np.float32)
    data.weight[rows] = (used := weight[rows] / weight[rows].max()) / used.mean()
    effective = used.sum() ** 2 / (used**2).sum()
    data.notes.append(f"{data.name}: weighted, and so worth {effective:.0f} rows")
