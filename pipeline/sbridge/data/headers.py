"""What the first rows of a text table mean: titles, names or numbers, and with which mark."""

import re
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data.columns import MISSING, NUMERIC, matches
from sbridge.errors import InputError


def titles(rows: list[list[str]], worded: bool = False) -> int:
    """How many rows are titles or comments, which fill fewer cells than the table does.

    With `worded`, a row that holds a number is a sample whose last cells are empty.
    """
    reach = [max(i for i, cell in enumerate(row) if cell.strip()) for row in rows]
    width = Counter(reversed(reach)).most_common(1)[0][0]
    for i, row in enumerate(rows[:-1]):
        comment = row[0].startswith("#") and not rows[i + 1][0].startswith("#")
        comment = comment and not matches(rows[i + 1], NUMERIC).any()
        if not comment and (reach[i] >= width or (worded and matches(row, NUMERIC).any())):
            return i
    return len(rows) - 1


def is_header(name: str, rows: list[list[str]]) -> bool:
    """Whether the first row names the columns, judged by the columns of numbers under it."""
    first, body = rows[0], rows[1:9]
    if body:
        numeric = matches([cell for row in body for cell in row], NUMERIC)
        under = numeric.reshape(len(body), -1).mean(axis=0) >= 0.5
        first = [cell for cell, is_numeric in zip(first, under, strict=True) if is_numeric]
    numeric, absent = matches(first, NUMERIC), matches(first, MISSING)
    if not numeric.any():
        return not (any(first) and absent.all())
    # Columns may be named by rising whole numbers: 0, 1, 2, or years, or wavelengths.
    cells = [cell.strip() for cell, is_numeric in zip(first, numeric, strict=True) if is_numeric]
    rising = all(map(str.isdigit, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))
    counting = cells == [str(i) for i in range(len(cells))]
    fractions = any(re.search(r"\d[.,]\d", cell) for row in body for cell in row)
    worded = not (numeric | absent).all()
    if rising and (worded or (len(cells) > 1 and counting) or (len(cells) > 2 and fractions)):
        return True
    if worded:
        raise InputError(
            f"The first row of {name} mixes words and numbers, so it may be names or data. "
            "Say which with --header or --no-header."
        )
    return False


def decimal_mark(table: pa.Table, delimiter: str) -> str:
    """The mark that cannot be a thousands separator, else the one that goes with the delimiter."""
    cells = pa.chunked_array([c for x in table[:100].columns for c in x.chunks], pa.string())
    cells = cells.combine_chunks()  # a pattern is compiled for each chunk
    cells = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    sure = cells.filter(
        pc.invert(pc.match_substring_regex(cells, r"^\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*$"))
    )
    points, commas = (
        matches(sure, rf"^[^\d\pL]*\d*[{mark}]\d+([eE][+-]?\d+)?[^\d\pL]*$").sum() for mark in ".,"
    )
    return "," if commas > points or (commas == points and delimiter == ";") else "."
