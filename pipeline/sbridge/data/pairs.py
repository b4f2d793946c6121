"""Line two datasets up so that row i of one is paired with row i of the other."""

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.names import listing
from sbridge.data.selection import Selection
from sbridge.errors import InputError


def match_rows(source: Dataset, target: Dataset, selection: Selection) -> None:
    """Pair by key, images by name, or else by position. The source keeps its order."""
    key = selection.key
    if key is None and source.source.key == target.source.key:
        key = source.source.key
    if key is None:
        if source.rows != target.rows:
            raise InputError(
                f"{source.name} has {source.rows} rows and {target.name} has {target.rows}, so "
                "they cannot be paired in order. Name a column that matches them with --key."
            )
        return
    ends = source, target
    for data in ends:
        data.drop(data.labels(key) == "", f"that have no {key}")
    keys = [unique_keys(data, key) for data in ends]
    for data, own, other in zip(ends, keys, keys[::-1], strict=True):
        orphans = ~np.isin(own, other)
        if orphans.any() and not selection.drop_incomplete:
            raise InputError(
                f"{data.name} has rows with no partner, where {key} is: "
                f"{listing(own[orphans])}. "
                "Add their partners, or leave them out with --drop-incomplete."
            )
        data.drop(orphans, "that have no partner")
    wanted, held = source.labels(key), target.labels(key)
    order = np.argsort(held)
    target.keep = target.indices()[order[np.searchsorted(held[order], wanted)]]


def unique_keys(data: Dataset, key: str) -> np.ndarray:
    """Each row's key, empty where it is missing. A repeated key is refused."""
    keys = data.labels(key)
    values, counts = np.unique(keys[keys != ""], return_counts=True)
    if (counts > 1).any():
        raise InputError(
            f"{data.name} has several rows where {key} is {listing(values[counts > 1])}. "
            "Pairing needs a different key for every row."
        )
    return keys


def require_same_condition(source: Dataset, target: Dataset) -> None:
    """Refuse a pair that crosses classes."""
    if source.schema.classes is None or source.condition is None or target.condition is None:
        return
    rows = source.indices()
    crossed = source.condition[rows] != target.condition[target.indices()]
    if crossed.any():
        raise InputError(
            f"{source.name}: {source.source.place(rows[crossed.argmax()])} is paired with a row "
            f"of another class in {target.name}. Give both rows of a pair the same label."
        )
