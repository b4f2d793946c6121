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
    if text := is_text(column.type):
        column = column.cast(pa.large_string()) if column.type != pa.string() else column
    elif not is_number(column.type):
        return "other", None
    if words(name).split()[-1:] == ["id"] or CLOCK_NAME.fullmatch(words(name)):
        return "identifier", None
    # The first cells only choose which test comes first, as each is slow where the other is quick.
    wordy = text and matches(column[:100], NUMERIC).mean() < 0.5
    if wordy and not _measures(column):
        return "other", None
    held = numbers(column, decimal)
    values = held.to_numpy()
    values = values if (finite := np.isfinite(values)).all() else values[finite]
    whole = not (values[:100] % 1).any() and bool((values == np.rint(values)).all())
    if not text and not len(values):
        return "other", None
    if text and not wordy and 2 * len(values) < len(column) and not _measures(column):
        return "other", None
    if text and whole and _is_digits(column, finite, typed):
        return "other", None
    return "identifier" if _identifies(words(name), values, whole, len(column)) else "number", held


def _measures(column: pa.ChunkedArray) -> bool:
    """Whether text is mostly numbers, perhaps among codes or with units, which will be refused."""
    if all(re.match("[A-Za-z]", end or "") for end in pc.min_max(column).as_py().values()):
        return False
    counted = pc.value_counts(column.drop_null())
    cells, counts = counted.field("values"), counted.field("counts").to_numpy()
    present, numeric = ~matches(cells, MISSING), matches(cells, NUMERIC)
    if numeric.any() and 2 * counts[numeric].sum() >= counts[present].sum():
        return True
    # A few values such as "24 h", or "3" among words, are labels. Many are measurements.
    measured = (numeric | matches(cells, WITH_UNIT)).sum()
    return bool(measured > FEW and 2 * measured > present.sum())


def _is_digits(column: pa.ChunkedArray, sound: np.ndarray, typed: bool) -> bool:
    """Whether whole numbers are meant as text: some have leading zeros, or all were typed so."""
    zeros = column.filter(pc.and_(pc.starts_with(column, "0"), pc.not_equal(column, "0")))
    if matches(zeros, r"^0\d+$").any():
        return not matches(column, r"\d[.,]\d").any()
    return (
        typed
        and not matches(column, r"[.,]").any()
        and not matches(column.filter(~sound), r"\S").any()
    )


def _identifies(name: str, values: np.ndarray, whole: bool, rows: int) -> bool:
    """Whether numbers name or date their rows, and measure nothing."""
    whole = whole and len(values) > 0
    low, high = (values.min(), values.max()) if whole else (0, 0)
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
