"""Column names and labels: finding, ordering and listing them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from sbridge.errors import InputError

GROUPS = re.compile(
    r"(label|class|cluster|leiden|louvain|batch|plate|donor|site|station|replicate|group|sample"
    r"|subject|patient|participant)( (no|nr|num|number))?|(.* )?id"
)


def listing(names: Iterable[Any], limit: int = 12) -> str:
    """Names for a message, with the middle left out when there are many."""
    shown = [str(name)[:60] for name in names]
    if len(shown) > limit:
        return f"{', '.join(shown[: limit - 2])}, ..., {shown[-1]} ({len(shown)} in all)"
    return ", ".join(shown) or "none"


def fold(name: str) -> str:
    """A name without its letter case, spacing and underscores."""
    return " ".join(name.replace("_", " ").split()).casefold()


def words(name: str) -> str:
    """A name as words in lower case: "patientID" and "Patient_id" are both "patient id"."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def is_group(name: str) -> bool:
    """Whether a column's name says that its values are groups, though they be numbers."""
    return bool(GROUPS.fullmatch(words(name)))


def locate(
    wanted: Iterable[str], names: Sequence[str], owner: str, noun: str = "column"
) -> list[int]:
    """The position of each wanted name: its exact spelling, else its spelling in any case."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        folded.setdefault(fold(name), []).append(position)
    positions: dict[int, str] = {}
    for name in wanted:
        found = exact.get(name) or folded.get(fold(name))
        if not found:
            raise InputError(f"{owner} has no {noun} {name!r}. It has: {listing(names)}.")
        if len(found) > 1:
            raise InputError(f"{owner} has {len(found)} {noun}s named {name!r}. Rename them.")
        if found[0] in positions:
            raise InputError(
                f"{positions[found[0]]!r} and {name!r} are one {noun} of {owner}. Name it once."
            )
        positions[found[0]] = name
    return list(positions)


def expand(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Replace each pattern such as "PC*" by the names that it matches, if there are any."""
    found = []
    for pattern in patterns:
        wild = "*" in pattern and pattern not in names
        matched = [name for name in names if fnmatchcase(fold(name), fold(pattern))] if wild else []
        found += matched or [pattern]
    return found


def without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    """The names that are not unwanted. As in `locate`, an exact spelling comes first."""
    names, exact = list(names), set(unwanted)
    folded = {fold(name) for name in exact.difference(names)}
    return [name for name in names if name not in exact and fold(name) not in folded]


def as_label(value: Any) -> str:
    """One spelling for a label, so that 2, 2.0 and "2.0" agree whatever file they came from."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip())


def as_number(label: str) -> float:
    """The number that a label spells, else NaN."""
    try:
        return float(label)
    except ValueError:
        return np.nan


class Labels(NamedTuple):
    """A column of labels: row i holds `values[codes[i]]`, or nothing where the code is -1."""

    codes: np.ndarray
    values: list[str]
    categorical: bool = False
    ordered: bool = False

    @classmethod
    def of(cls, cells: np.ndarray) -> Labels:
        """The labels in a one-dimensional array, where None and NaN are missing."""
        if cells.dtype == object:
            cells = np.array(["" if cell is None or cell != cell else str(cell) for cell in cells])
        values, codes = np.unique(cells, return_inverse=True)
        return cls.coded(codes, [None if value != value else value for value in values])

    @classmethod
    def coded(cls, codes: np.ndarray, values: Iterable[Any], **declared: bool) -> Labels:
        """Labels from codes into raw values, merging the values that are spelled alike."""
        seen = {"": -1}
        merged = [
            -1 if value is None else seen.setdefault(as_label(value), len(seen) - 1)
            for value in values
        ]
        return cls(np.array([*merged, -1], np.int32)[codes], list(seen)[1:], **declared)

    def text(self) -> np.ndarray:
        """Each row's label, empty where it is missing."""
        return np.array([*self.values, ""])[self.codes]

    def numbers(self) -> np.ndarray:
        """Each row's label as a number, NaN where it is none."""
        return np.array([*map(as_number, self.values), np.nan])[self.codes]

    def present(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        """The labels that occur: by size, else in their declared order, else "d2" before "d10"."""
        values = [self.values[code] for code in np.unique(self.codes[rows]) if code >= 0]
        if all(np.isfinite(as_number(value)) for value in values):
            return sorted(values, key=float)
        return values if self.ordered else sorted(values, key=_natural)


def _natural(label: str) -> list[Any]:
    parts = re.split(r"(\d+(?:\.\d+)?)", label)
    return [float(part) if i % 2 else part.casefold() for i, part in enumerate(parts)]
