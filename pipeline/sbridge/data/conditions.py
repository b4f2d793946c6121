"""A condition for each row: any mix of labels and numbers from columns, or an array of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.files import reading
from sbridge.data.names import Labels, as_number, is_group, words
from sbridge.data.npy import open_npy
from sbridge.data.selection import Covariate, qualified
from sbridge.errors import InputError

FEW = 12  # whole numbers with no more values than this may as well be labels
QUANTITY = re.compile(
    r"\b(ages?|doses?|dosage|conc|concentration|weight|height|bmi|temp|temperature|duration"
    r"|years|months|weeks|days|hours|minutes|mg|ug|ng|kg|ml|um|nm|mm|cm)\b"
)

Column = Labels | np.ndarray  # labels, or numbers (rows, width), for every row of a source


def is_label(name: str, columns: Sequence[Labels]) -> bool:
    """Whether a column holds labels or numbers: as `name` says after a colon, else as it shows."""
    name, said = qualified(name)
    values = np.unique([as_number(value) for column in columns for value in column.values])
    if said or not len(values):
        return said != "number"
    quantity = QUANTITY.search(words(name))
    if not np.isfinite(values).all():
        return not (quantity and np.isfinite(values).sum() > FEW)  # numbers and a code: refused
    if quantity or (values % 1).any():
        return not quantity and columns[0].categorical
    if columns[0].categorical or len(values) <= FEW or is_group(name):
        return True
    if values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values):
        raise InputError(
            f"{name} holds the whole numbers {values[0]:g} to {values[-1]:g}, which may be codes "
            f"or amounts. Say which: {name}:label or {name}:number."
        )
    return False


def read_column(data: Dataset, labels: Labels, name: str, labelled: bool) -> Column:
    """Labels as they are, or as numbers. Text among numbers is refused."""
    if labelled:
        return labels
    numbers, rows = labels.numbers(), data.indices()
    for row in rows[~np.isfinite(numbers[rows]) & (labels.codes[rows] >= 0)][:1]:
        raise InputError(
            f"{data.source.name}: {name} holds {labels.values[labels.codes[row]]!r} in "
            f"{data.source.place(row)}, which is no number. Correct it, or fit with {name}:label."
        )
    return numbers[:, None]


def read_within(datasets: Sequence[Dataset], within: Sequence[str]) -> list[list[Column]]:
    """Each dataset's columns, with one choice for all between labels and numbers."""
    columns: list[list[Column]] = [[] for _ in datasets]
    for spelled in within:
        name = qualified(spelled)[0]
        found = [data.source.column(name) for data in datasets]
        labelled = is_label(spelled, found)
        for own, data, labels in zip(columns, datasets, found, strict=True):
            own.append(read_column(data, labels, name, labelled))
    return columns


def read_given(data: Dataset, given: Any, labelled: bool | None) -> Column:
    """A condition that came as an array. Unless `labelled` says, whole numbers are labels."""
    array = load_array(given, data, "condition")
    if array.ndim == 2 and not (labelled and array.shape[1] == 1):
        with reading(f"The condition of {data.name}", "numbers"):
            return array.astype(np.float64)
    labels = Labels.of(array.ravel())
    if labelled is None:
        numbers = np.array([as_number(value) for value in labels.values])
        labelled = not (np.isfinite(numbers).all() and (numbers % 1).any())
    return read_column(data, labels, "the condition", labelled)


def read_asked(data: Dataset, given: Any, covariates: Sequence[Covariate]) -> list[Column]:
    """The condition asked of a model: an array, or a value for each of its columns, as "f,40"."""
    if len(covariates) < 2:
        labelled = covariates[0].classes if covariates else data.schema.classes
        return [read_given(data, given, labelled is not None)]
    if isinstance(given, str) and not given.lower().endswith(".npy"):
        given = tuple(given.split(","))
    elif isinstance(given, Mapping):
        given = tuple(given[x.name] for x in covariates if x.name in given)
    elif not isinstance(given, tuple):
        flat = isinstance(given, list) and not np.ndim(given[0])
        given = (
            given if flat else load_array(given, data, "condition").reshape(data.source.rows, -1).T
        )
    if len(given) != len(covariates):
        names = ",".join(each.name for each in covariates)
        raise InputError(f"The condition needs a value for each of {names}, in that order.")
    pairs = zip(given, covariates, strict=True)
    return [read_given(data, value, each.classes is not None) for value, each in pairs]


def load_array(given: Any, data: Dataset, noun: str) -> np.ndarray:
    """An array or a .npy file with an entry for each row of the source, or one value for all."""
    rows = data.source.rows
    if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".npy"):
        given = open_npy(os.fspath(given))[:].copy()
    with reading(f"The {noun} of {data.name}", "an array"):
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    if array.ndim == 0:
        return np.full(rows, array)
    if array.ndim > 2 or len(array) != rows or array.size == 0:
        raise InputError(
            f"The {noun} of {data.name} has shape {array.shape}. "
            f"Give one for each of its {rows} rows."
        )
    return array


def missing(column: Column) -> np.ndarray:
    """Which rows have no entry."""
    if isinstance(column, Labels):
        return column.codes < 0
    return np.asarray(~np.isfinite(column).all(axis=1))


def positions(labels: Labels, classes: Sequence[str]) -> np.ndarray:
    """Each row's position in `classes`, or -1."""
    known = {name: position for position, name in enumerate(classes)}
    return np.array([*(known.get(value, -1) for value in labels.values), -1])[labels.codes]


def combined(columns: Sequence[Column], rows: int) -> Labels:
    """One label for each combination of the columns that hold labels."""
    labels = [column for column in columns if isinstance(column, Labels)]
    if len(labels) < 2:
        return labels[0] if labels else Labels(np.zeros(rows, np.int32), ["all"])
    found, codes = np.unique([each.codes for each in labels], axis=1, return_inverse=True)
    texts = [np.array([*each.values, ""])[c] for each, c in zip(labels, found, strict=True)]
    return Labels(codes.ravel(), [" & ".join(parts) for parts in zip(*texts, strict=True)])


def taken(column: Column, rows: Any) -> Column:
    return column._replace(codes=column.codes[rows]) if isinstance(column, Labels) else column[rows]
