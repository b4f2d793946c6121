"""Rows that cannot be used: they lack a cell, or the other end cannot match them."""

from collections.abc import Mapping, Sequence

import numpy as np

from sbridge.data.conditions import FEW, Column, combined, missing, positions
from sbridge.data.dataset import Dataset
from sbridge.data.names import Labels, listing
from sbridge.data.selection import Selection
from sbridge.data.weights import of_pairs, weigh
from sbridge.errors import InputError

MOST_UNMATCHED = 0.05  # the share of rows that may lie beyond the other end's numbers


def complete(
    datasets: Sequence[Dataset],
    selection: Selection,
    columns: Sequence[Sequence[Column]],
    names: Sequence[str],
    weights: Sequence[np.ndarray | None],
    paired: bool = False,
) -> None:
    """Leave out rows that lack a cell or weigh nothing, with their partners, and weigh the rest."""
    found = []
    for data, own, weight in zip(datasets, columns, weights, strict=True):
        absent = {name: missing(column) for name, column in zip(names, own, strict=False)}
        absent |= {} if weight is None else {"the weight": np.isnan(weight) | (weight == 0)}
        found.append(_incomplete(data, absent, selection.drop_incomplete))
    for data, (rows, counts) in zip(datasets, found, strict=True):
        reason = f"that are incomplete ({counts})" if rows.any() else "whose partner is incomplete"
        data.drop(np.any([each for each, _ in found], axis=0) if paired else rows, reason)
    if any(weight is not None for weight in weights):
        weights = of_pairs(datasets, weights) if paired else weights
        for data, weight in zip(datasets, weights, strict=True):
            weigh(data, np.ones(data.source.rows) if weight is None else weight)


def _incomplete(
    data: Dataset, absent: Mapping[str, np.ndarray], faulty: bool
) -> tuple[np.ndarray, str]:
    """Which rows lack a cell, and how many do by column. `absent` marks rows of the source.

    A cell that is no number counts as missing if `faulty` allows, and is otherwise refused.
    """
    rows, counts = np.zeros(data.rows, bool), np.zeros(data.schema.width, int)
    first = 0
    for span in () if data.source.gapless else data.spans():
        values = data.source.read(span)
        if (gaps := ~np.isfinite(values).reshape(len(values), -1)).any():
            if not faulty:
                data.refuse_faults(span, values)
            rows[first : first + len(gaps)] = gaps.any(1)
            counts += gaps.sum(0)
        first += len(values)
    names = data.source.schema.columns
    found = {names[i] if names else f"column {i}": counts[i] for i in np.flatnonzero(counts)}
    for name, marked in absent.items():
        rows |= (here := marked[data.indices()])
        found[name] = here.sum()
    return rows, listing(f"{name}: {count}" for name, count in found.items() if count)


def require_shared(
    ends: Sequence[Dataset], columns: Sequence[Sequence[Column]], names: Sequence[str], drop: bool
) -> None:
    """No pair crosses conditions, so refuse or drop rows whose condition is at one end only."""
    labels = [combined(own, data.source.rows) for data, own in zip(ends, columns, strict=True)]
    found = [each.present(data.indices()) for data, each in zip(ends, labels, strict=True)]
    shared = set(found[0]).intersection(*found)
    for data, each, classes in zip(ends, labels, found, strict=True):
        if (lone := [name for name in classes if name not in shared]) and not drop:
            raise InputError(
                f"Only {data.name} has rows of class {listing(lone)}, so they have nothing to be "
                "paired with. Merge classes, or leave those rows out with --drop-incomplete. For "
                "shared controls, or to predict a class that has only controls, use --by with "
                "--control."
            )
        data.drop(positions(each, [*shared])[data.indices()] < 0, "whose class is at one end only")
    for name, pair in zip(names, zip(*columns, strict=True), strict=True):
        if len(ends) == 2 and not isinstance(pair[0], Labels) and pair[0].shape[1] == 1:
            values = [np.ravel(x)[data.indices()] for data, x in zip(ends, pair, strict=True)]
            for data, own, other in zip(ends, values, values[::-1], strict=True):
                require_near(data, name, own, other, drop)


def require_near(data: Dataset, name: str, own: np.ndarray, other: np.ndarray, drop: bool) -> None:
    """A number is matched with the other end's nearest, which must be near beside their spread."""
    offered = np.unique(other)
    right = np.searchsorted(offered, own).clip(max=len(offered) - 1)
    gap = np.minimum(abs(offered[right] - own), abs(offered[(right - 1).clip(0)] - own))
    spread = np.ptp(np.quantile(np.concatenate([own, other]), [0.05, 0.95]))
    far = gap > spread * max(0.05, 4 / min(len(own), len(other)))
    if levels := max(len(offered), len(np.unique(own))) <= min(FEW, len(own) / 4, len(other) / 4):
        far = gap > 1e-6 * abs(own)  # a few repeated values are levels, which must be the same
    if far.mean() > (0 if levels else MOST_UNMATCHED) and not drop:
        raise InputError(
            f"{far.sum()} rows of {data.name} have a value of {name} that the other end has "
            f"nothing near, such as {own[(gap * far).argmax()]:g}. Leave them out with "
            "--drop-incomplete, or, if one end is shared controls, use --by with --control."
        )
    data.drop(far & drop, f"whose {name} is at one end only")
