"""What a column is for. Its name and the set of its cells decide, and never their order."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data.columns import MISSING, NUMERIC, is_list, is_number, is_text, matches, numbers
from sbridge.data.names import is_group, words

WITH_UNIT = r"^\s*[+-]?\d+([.,]\d+\s*|\s+)[\pL°/²³]{1,6}\s*$"
FEW = 12  # more different values than this are measurements, and no set of labels
ID_NAME = re.compile(
    r"^(|unnamed \d+|(row |level )?(index|idx)( level)?( \d+)?|level \d+|row|no|key|order)$"
    r"|^id\b|\b(barcode|zip|zipcode|postcode|date|timestamp)$"
)
CLOCK_NAME = re.compile(r"(date ?)?time( ?stamp)?( (s|sec|ms|min|h|utc|local))?|date|epoch")
CALENDAR = {
    "year|yr|yyyy": (1000, 2999),
    "quarter|season": (0, 4),
    "month|mon|mo": (0, 12),
    "week|week of year|weekofyear": (0, 53),
    "weekday|dow|day of week|dayofweek": (0, 7),
    "day|dd|day of month": (1, 31),
    "doy|yday|jday|julian day|day of year|dayofyear": (0, 366),
    "hour|hh|hour of day": (0, 24),
    "minute|second|mm|ss": (0, 60),
}
AMBIGUOUS = (
    "mm",
    "ss",
    "dd",
    "mo",
    "mon",
    "dow",
    "second",
)  # calendar names only if the values fit

Role = Literal["number", "identifier", "list", "other"]


def role(
    name: str, column: pa.ChunkedArray, decimal: str, typed: bool
) -> tuple[Role, pa.ChunkedArray | None]:
    """The role, and the column's numbers if they were needed to tell.

    `typed` says that its container tells text from numbers.
    """
    if is_list(column.type):
        return "list", None
    if not is_text(column.type) and not is_number(column.type):
        return "other", None
    if is_text(column.type):
        column = column.cast(pa.large_string()) if column.type != pa.string() else column
        if _all_words(column):
            return "other", None
    held = numbers(column, decimal)
    values = held.to_numpy()
    values = values[np.isfinite(values)]
    whole = bool((values == np.rint(values)).all())
    if is_text(column.type):
        doubtful = whole or 2 * len(values) < len(column)
        if doubtful and not _measures(column, len(values) == len(column), whole, typed):
            return "other", None
    elif not len(values):
        return "other", None
    return "identifier" if _identifies(words(name), values, whole, len(column)) else "number", held


def _all_words(column: pa.ChunkedArray) -> bool:
    """Whether every cell starts with an ASCII letter, which is quick to tell."""
    ends = pc.min_max(column).as_py().values()
    return all(re.match("[A-Za-z]", end or "") for end in ends)


def _measures(column: pa.ChunkedArray, sound: bool, whole: bool, typed: bool) -> bool:
    """Whether text is a column of numbers, perhaps with codes or units that will be refused."""
    if sound:
        padded = pc.filter(column, pc.starts_with(column, "0"))
        digits = typed and not matches(column, r"[.,]").any()
        return not digits and not matches(padded, r"^0\d+$").any()
    counted = pc.value_counts(column.drop_null())
    cells, counts = counted.field("values"), counted.field("counts").to_numpy()
    present, numeric = ~matches(cells, MISSING), matches(cells, NUMERIC)
    varied = numeric.sum() > FEW and 2 * numeric.sum() > present.sum()
    if not numeric.any() or (2 * counts[numeric].sum() < counts[present].sum() and not varied):
        # A few values such as "24 h" are labels. Many are measurements, to be refused.
        measured = matches(cells, WITH_UNIT)
        return bool(measured.sum() > FEW and 2 * counts[measured].sum() > counts[present].sum())
    if not whole or matches(cells.filter(numeric), r"[.,]").any():
        return True
    digits = typed and (numeric | matches(cells, r"^\s*$")).all()
    return not digits and not matches(cells, r"^0\d+$").any()


def _identifies(name: str, values: np.ndarray, whole: bool, rows: int) -> bool:
    """Whether numbers name or date their rows, and measure nothing."""
    if name.split()[-1:] == ["id"] or CLOCK_NAME.fullmatch(name):
        return True
    if not len(values):
        return False
    low, high = values.min(), values.max()
    for units, (first, last) in CALENDAR.items():
        if re.fullmatch(units, name) and name not in AMBIGUOUS:
            return True
        fits = whole and first <= low and high <= last and "per" not in name.split()
        if (
            fits
            and re.search(rf"\b({units})$", name)
            and (" " not in name or name.split()[-1] not in AMBIGUOUS)
        ):
            return True
    if not whole:
        return False
    counts = high - low + 1 == rows >= 8 and len(np.unique(values)) == rows
    return bool(counts or ID_NAME.search(name) or is_group(name))
