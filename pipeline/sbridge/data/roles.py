"""What a column is for. Its name and the set of its cells decide, and never their order."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data.columns import MISSING, NUMERIC, is_list, is_number, is_text, matches, numbers
from sbridge.data.names import is_group, words
from sbridge.data.sheets import Numbers, Sheet, by_column

WITH_UNIT = r"^\s*[+-]?\d+([.,]\d+\s*|\s+)[\pL°/²³]{1,6}\s*$"
FEW = 12  # more different values than this are measurements, and no set of labels
ID_NAME = re.compile(
    r"^(|unnamed \d+|(row |level )?(index|idx)( level)?( \d+)?|level \d+|row|no|key|order)$"
    r"|^([pu]|pt|pat|subj|patient|subject|sample|person|user|case|record|row|obs)?id\b"
    r"|\b(barcode|zip|zipcode|postcode|date|timestamp)$"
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


def roles_of(
    sheet: Sheet, names: Sequence[str], decimal: str, typed: bool
) -> tuple[list[Role], Numbers]:
    """Each column's role, and the numbers that were parsed to tell.

    `typed` says that the container tells text from numbers.
    """
    kinds = sheet.schema.types
    roles = list(map(_declared, names, kinds, strict=True))
    undecided = [at for at, role in enumerate(roles) if role == "number"]
    text = [at for at in undecided if is_text(kinds[at])]
    # The first cells only choose which test comes first, as each is slow where the other is quick.
    wordy = _wordy(sheet, text)
    other = _no_measures(sheet, sorted(wordy))
    held = Numbers(sheet, [at for at in undecided if at not in other], decimal)
    text = [at for at in text if at not in other]
    sparse = [at for at in text if 2 * held.finite[held.places[at]] < sheet.rows]
    other |= _no_measures(sheet, [at for at in sparse if at not in wordy])
    whole = [at for at in text if at not in other and held.whole[held.places[at]]]
    for at, zeros in _summed(sheet, whole, _leading_zeros).items():
        if (zeros or typed) and _is_digits(map(_plain, sheet.parts(at)), zeros, decimal):
            other.add(at)
    for at in undecided:
        if at in other or not (is_text(kinds[at]) or held.finite[held.places[at]]):
            roles[at] = "other"
        elif _identifies(words(names[at]), held, held.places[at]):
            roles[at] = "identifier"
    return roles, held


def _declared(name: str, kind: pa.DataType) -> Role:
    """What a column's name and type say. It is "number" if they leave that open."""
    if not (is_text(kind) or is_number(kind)):
        return "list" if is_list(kind) else "other"
    dating = words(name).split()[-1:] == ["id"] or CLOCK_NAME.fullmatch(words(name))
    return "identifier" if dating else "number"


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def _wordy(sheet: Sheet, positions: list[int]) -> set[int]:
    if not positions:
        return set()
    heads = [x.cast(pa.large_string()) for x in next(sheet.pieces(positions))[:20].columns]
    cells = pa.concat_arrays([chunk for head in heads for chunk in head.chunks])
    shares = matches(cells, NUMERIC).reshape(len(positions), -1).mean(1)
    return {at for at, share in zip(positions, shares, strict=True) if share < 0.5}


def _summed(
    sheet: Sheet, positions: list[int], count: Callable[[pa.ChunkedArray], Any]
) -> dict[int, Any]:
    """What `count` finds in each of these columns of text, in one pass for all."""
    total: Any = np.zeros(0)
    for index, piece in enumerate(sheet.pieces(positions) if positions else ()):
        total = np.array(by_column(count, map(_plain, piece.columns))) + (total if index else 0)
    return dict(zip(positions, total, strict=True))


def _no_measures(sheet: Sheet, positions: list[int]) -> set[int]:
    """The text that is not mostly numbers. Numbers among codes, or with units, will be refused."""
    found = set()
    for at, (numeric, present, measured) in _summed(sheet, positions, _kinds).items():
        if numeric and 2 * numeric >= present:
            continue
        if measured > FEW:
            different = pa.chunked_array([pc.unique(_plain(x)) for x in sheet.parts(at)]).unique()
            _, present, measured = _kinds(different)
        # A few values such as "24 h", or "3" among words, are labels. Many are measurements.
        if not (measured > FEW and 2 * measured > present):
            found.add(at)
    return found


def _kinds(column: pa.ChunkedArray) -> list[int]:
    """How many cells are numbers, are present, and are numbers with or without a unit."""
    counted = pc.value_counts(column.drop_null())
    cells, counts = counted.field("values"), counted.field("counts").to_numpy()
    numeric = measured = np.zeros(len(cells), bool)
    if not all(re.match("[A-Za-z]", end or "") for end in pc.min_max(cells).as_py().values()):
        numeric = matches(cells, NUMERIC)
        measured = numeric | matches(cells, WITH_UNIT)
    return [counts[each].sum() for each in (numeric, ~matches(cells, MISSING), measured)]


def _leading_zeros(column: pa.ChunkedArray) -> int:
    zeros = column.filter(pc.and_(pc.starts_with(column, "0"), pc.not_equal(column, "0")))
    return int(matches(zeros, r"^0\d+$").sum()) if len(zeros) else 0


def _is_digits(parts: Iterable[pa.ChunkedArray], zeros: bool, decimal: str) -> bool:
    """Whether whole numbers are meant as text: some have leading zeros, or all were typed so."""
    if zeros:
        return not any(matches(part, r"\d[.,]\d").any() for part in parts)
    return not any(
        matches(part, r"[.,]").any()
        or matches(part.filter(~np.isfinite(numbers(part, decimal).to_numpy())), r"\S").any()
        for part in parts
    )


def _identifies(name: str, held: Numbers, place: int) -> bool:
    """Whether numbers name or date their rows, and measure nothing."""
    whole = held.whole[place] and held.finite[place] > 0
    low, high = held.low[place], held.high[place]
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
    counts = held.finite[place] >= 8 and held.counts_rows(place)
    return bool(counts or ID_NAME.search(name) or is_group(name))
