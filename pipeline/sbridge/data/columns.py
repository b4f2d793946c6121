"""One Arrow column at a time: what numbers or labels does it hold?"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data.names import Labels

MISSING = r"(?i)^\s*(|na|n/a|nan|null|none|<na>|#[a-z/0]+[!?]?|[-.?\x{2013}\x{2014}]+)\s*$"
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# Anything that a person would call a number, though with a unit sign or grouped digits it is
# refused. Such a column must not be mistaken for text and left out.
NUMERIC = (
    r"^[\s\p{Sc}(<>'+\x{2212}-]*"
    r"(\d*[.,]?\d+|\d+\.|\d{1,3}([.,'\x{2019}\p{Zs}]\d{2,3})*[.,'\x{2019}\p{Zs}]\d{3}([.,]\d+)?)"
    r"([eE][+-]?\d+)?[\s\p{Sc}%)-]*$"
)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    """Whether each cell is a list of numbers."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists) and is_number(kind.value_type)


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def matches(cells: Any, pattern: str) -> np.ndarray:
    """Which cells match one of this module's patterns, whose syntax is Arrow's."""
    cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False), bool)


def numbers(column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """A column as floats that keep its digits, with NaN where missing and inf for other text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return numbers(column.cast(kind.value_type), decimal)
    if is_number(kind) or pa.types.is_boolean(kind):
        narrow = kind == pa.float32() or kind.bit_width <= 16
        return column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    if not is_text(kind):
        return pa.chunked_array([np.full(len(column), np.inf)])
    if kind == pa.string_view():
        column = column.cast(pa.large_string())
    given = column
    if decimal == ",":
        # A point would be a thousands separator here, so it must not be read as a decimal one.
        column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.replace_substring(pc.utf8_trim_whitespace(column), "\N{MINUS SIGN}", "-")
        plain = matches(cells, NUMBER)
        values = np.full(len(cells), np.inf)
        values[plain] = cells.filter(plain).cast(pa.float64())
        values[~plain] = np.where(
            matches(given.filter(~plain).fill_null(""), MISSING), np.nan, np.inf
        )
        return pa.chunked_array([values])


def labels(column: pa.ChunkedArray, decimal: str, typed: bool) -> Labels:
    """A column as labels."""
    declared = pa.types.is_dictionary(column.type)
    coded = (column if declared else column.dictionary_encode()).combine_chunks()
    found = coded.dictionary
    values = found.to_pylist()
    if pa.types.is_floating(found.type):
        values = [None if np.isnan(x) else x for x in found.to_numpy(zero_copy_only=False)]
    elif not typed:
        values = [None if x.strip() in ("NA", "N/A", "#N/A", "NaN", "nan") else x for x in values]
        if decimal == ",":
            values = [x and re.sub(r"^(\s*-?\d+),(?=\d[\deE+\s-]*$)", r"\1.", x) for x in values]
    codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return Labels.coded(codes, values, categorical=declared, ordered=coded.type.ordered)
