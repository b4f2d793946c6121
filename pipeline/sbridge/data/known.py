"""The few pairs that are known between two ends whose other rows are unpaired."""

from dataclasses import replace
from typing import Any

import numpy as np

from sbridge.data.containers import open_source
from sbridge.data.dataset import Dataset
from sbridge.data.inputs import open_one
from sbridge.data.names import without
from sbridge.data.pairs import require_same_condition, unique_keys
from sbridge.data.rows import Rows
from sbridge.data.selection import Selection
from sbridge.errors import InputError

MOST_VALUES = 2**26  # at each end of the known pairs, which every simulator holds in memory


def unkeyed(selection: Selection, source: Any) -> Selection:
    """The selection with a key that pairs nothing, and is still no feature."""
    key = () if selection.key is None else (selection.key,)
    if key and without(key, open_source(source, "the source", selection).names):
        key = ()  # it is an annotation, which could not be a feature
    return selection.model_copy(update={"key": None, "ignore": (*selection.ignore, *key)})


def known_pairs(source: Dataset, target: Dataset, key: str | None, pairs: Any) -> tuple[Rows, Rows]:
    """The rows that share a key, or that `pairs` lists as (source row, target row), from 0."""
    if (key is None) == (pairs is None):
        raise InputError(
            "feedback needs a few known pairs, from one place: name the column that matches them "
            "with --key, or list their row numbers with --pairs."
        )
    rows = _listed(source, target, pairs) if key is None else _keyed(source, target, key)
    if len(rows[0]) * source.schema.width > MOST_VALUES:
        raise InputError(
            f"{len(rows[0])} pairs are known, and the limit for rows this long is "
            f"{MOST_VALUES // source.schema.width}. Give fewer, or fit those alone with --paired."
        )
    first, second = (
        replace(data, keep=keep, weight=None)
        for data, keep in zip((source, target), rows, strict=True)
    )
    require_same_condition(first, second)
    return first.whole(), second.whole()


def _keyed(source: Dataset, target: Dataset, key: str) -> list[np.ndarray]:
    keys = unique_keys(source, key), unique_keys(target, key)
    shared, first, second = np.intersect1d(*keys, return_indices=True)
    named = shared != ""
    if not named.any():
        raise InputError(
            f"No value of {key} is in both {source.name} and {target.name}, so no pair is known. "
            "Give the rows of each known pair the same value, or use bm2."
        )
    return [source.indices()[first[named]], target.indices()[second[named]]]


def _listed(source: Dataset, target: Dataset, pairs: Any) -> list[np.ndarray]:
    named = open_source(pairs, "the list of pairs", Selection()).names
    listed = open_one(pairs, Selection(columns=("*",) if named else ()))  # ids too
    if listed.schema.shape != (2,):
        raise InputError(
            f"Each row of the pairs has shape {listed.schema.shape}. Give two numbers a row: a "
            "row of the source and a row of the target."
        )
    columns = listed.whole().values.T
    for data, rows in zip((source, target), columns, strict=True):
        if (strangers := rows[~np.isin(rows, data.indices())]).size:
            raise InputError(
                f"The pairs name row {strangers[0]:.12g}, which is not among the {data.rows} rows "
                f"used of {data.name}. Rows count from 0, as they stand in the input."
            )
    return list(columns.astype(np.int64))
