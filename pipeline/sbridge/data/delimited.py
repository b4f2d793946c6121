"""CSV and TSV. Every cell is read as text, so that what is no feature passes through as it is.

Arrow does all the parsing: the delimiter is the one under which it finds the longest table.
"""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from sbridge.data.files import fetch, reading
from sbridge.data.headers import decimal_mark, is_header, titles
from sbridge.data.selection import Selection
from sbridge.data.sheets import spooled
from sbridge.data.spool import ahead
from sbridge.data.table_output import Dialect
from sbridge.data.tables import Table
from sbridge.errors import InputError

DELIMITERS = "\t;|,"  # the comma comes last, since it may be a decimal one
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEAD_BYTES, HEAD_ROWS, MAX_ROW_BYTES = 2**16, 100, 2**22
TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(location: str, suffix: str, selection: Selection) -> Table:
    """A delimited text file, which may be compressed."""
    compression = "gzip" if suffix.endswith(".gz") else None
    with reading(location, "a table"):
        data = fetch(location)
        with pa.input_stream(data, compression) as stream:
            head = _head(stream)
        encoding = _encoding(location, head, selection)
        text = head.decode(encoding, "replace").removeprefix("\ufeff")
        if not text.strip(f' \r\n"{DELIMITERS}'):
            raise InputError(f"{location} has no rows. Give it one line for each row of numbers.")
        found = {each: _rows(text, each) for each in selection.delimiter or DELIMITERS}
        delimiter = max(found, key=lambda each: _longest(found[each])[0])
        rows, width = found[delimiter], _longest(found[delimiter])[1]
        top = next((i for i, row in enumerate(rows) if row[1] == width and row[2][0] != "#"), 0)
        top -= top and rows[top - 1][1] == width  # a header may be written as a comment
        above = _cells(rows[top - 1], delimiter) if top else []
        with pa.input_stream(data, compression) as stream:
            rest = _body(location, stream, delimiter, width, rows[top][0], encoding)
            first: list[pa.RecordBatch] = []
            for batch in rest:
                first.append(batch)
                if sum(map(len, first)) > 2 * HEAD_ROWS:
                    break
            table = pa.Table.from_batches(first)
            table, header, skipped = _named(location, table, above, delimiter, selection)
            with closing(ahead(rest)) as later:
                sheet = spooled(table.schema, chain(table.to_batches(), later))
    last = sheet.cursor([0])(np.array([sheet.rows - 1]))[0][0].as_py() if sheet.rows > 1 else ""
    if last.strip(" :").lower() in TOTALS:
        raise InputError(f"{location} ends in a row of totals, which is no sample. Remove it.")
    dialect = Dialect(
        delimiter=delimiter,
        decimal=selection.decimal or decimal_mark(table, delimiter),
        encoding="utf-8-sig" if head.startswith(codecs.BOM_UTF8) else encoding,
        newline="\r\n" if text.partition("\n")[0].endswith("\r") else "\n",
        header=header,
        skipped=top + skipped,
    )
    return Table(location, sheet, suffix, dialect)


def _head(stream: pa.NativeFile) -> bytes:
    """The first lines, ending between characters in UTF-8 and UTF-16 alike."""
    head = b""
    while not head or (head.count(b"\n") < 20 and len(head) < MAX_ROW_BYTES):
        head += (more := stream.read(HEAD_BYTES))
        if len(more) < HEAD_BYTES:
            return head
    if not (end := max(head.rfind(b"\n"), head.rfind(b"\r")) + 1):
        raise ValueError("it has a row of over 4 MB")
    return head[:end] + b"\0" * (end % 2 and b"\0" in head)


def _encoding(location: str, head: bytes, selection: Selection) -> str:
    """The first of the encodings in which the bytes are valid. A sample of one byte leaves
    nothing to guess from, so how the text looks cannot count against UTF-8."""
    from charset_normalizer import from_bytes

    name = selection.encoding
    if name is None:
        valid = from_bytes(head, 1, 1, np.inf, ENCODINGS, preemptive_behaviour=False).best()
        if valid is None:
            raise InputError(f"{location} is not UTF-8, UTF-16 or Windows-1252. Set --encoding.")
        name = valid.encoding
    return codecs.lookup(name).name.removesuffix("-sig")


def _parse(
    text: str, delimiter: str, width: int, misfit: Callable[[Any], str] | None, skip: int = 0
) -> pa.Table:
    """In this thread, and from Arrow's own memory: one of its threads that holds a Python object
    can abort the process as it ends."""
    names, copy = [f"column{i}" for i in range(width)], pa.BufferOutputStream()
    size = copy.write(text.encode()) + 1
    return csv.read_csv(
        copy.getvalue(),
        csv.ReadOptions(
            column_names=names, block_size=size, skip_rows_after_names=skip, use_threads=False
        ),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=misfit,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )


Row = tuple[int, int, str]  # its number from 0, how many cells it has, and its text


def _rows(text: str, delimiter: str) -> list[Row]:
    """The first rows that are not blank."""
    wide: dict[int, Row] = {}

    def note(row: csv.InvalidRow) -> str:
        wide[row.number - 1] = (row.number - 1, row.actual_columns, row.text)
        return "skip"

    first = "".join(text.splitlines(keepends=True)[: 2 * HEAD_ROWS]) + "\n"
    single = _parse(first, delimiter, 1, note)
    cells = iter(single[0].to_pylist())
    rows = (wide.get(i) or (i, 1, next(cells)) for i in range(len(wide) + len(single)))
    return [row for row in rows if row[2].strip(f' \t\r\n"{delimiter}')]


def _longest(rows: list[Row]) -> tuple[int, int]:
    """The length and width of the longest run of rows of one width. One column has length 0."""
    runs = [(len(list(run)), width) for width, run in groupby(rows, itemgetter(1))]
    tables = [runs[-1], *(run for run in runs[::-1] if run[1] > 1)]
    length, width = max(tables, key=itemgetter(0))
    return length * (width > 1), width


def _cells(row: Row, delimiter: str) -> list[str]:
    if row[1] == 1:
        return [row[2]]
    table = _parse(f"{row[2]}\n", delimiter, row[1], None)
    return [column[0].as_py() for column in table.columns]


def _body(
    location: str, stream: Any, delimiter: str, width: int, skip: int, encoding: str
) -> Iterator[pa.RecordBatch]:
    """Every row from number `skip` on, but for blank ones, a block of lines at a time.

    A block may end inside quotes. It gets a last line that closes them and has too many cells,
    so Arrow hands back that line together with any row that is unfinished.
    """
    misfits: list[csv.InvalidRow] = []
    closing, unfinished = 'x"' + delimiter * width, ""

    def misfit(row: csv.InvalidRow) -> str:
        if row.text.strip(f" \t\x1a{delimiter}"):
            misfits.append(row)
        return "error" if len(misfits) > 1 else "skip"

    file = io.TextIOWrapper(stream, encoding, newline="")
    try:
        while len(unfinished) < MAX_ROW_BYTES and (text := file.read(MAX_ROW_BYTES)):
            text += (end := file.readline(MAX_ROW_BYTES))
            if len(end) == MAX_ROW_BYTES:
                raise ValueError("it has a row of over 4 MB")
            text = unfinished + text + "\n" * (text[-1] not in "\r\n") + closing + "\n"
            table = _parse(text, delimiter, width, misfit, skip)
            unfinished, skip = misfits.pop().text.removesuffix(closing), 0
            yield from map(_filled, table.to_batches())
    except UnicodeError as error:
        raise InputError(
            f"{location} is not all {encoding} text. Set --encoding, say to cp1252."
        ) from error
    except pa.ArrowInvalid as error:
        if not misfits:
            raise
        raise InputError(
            f"{location}: the row {misfits[0].text[:60]!r} has {misfits[0].actual_columns} cells, "
            f"not {width}. Correct or remove it, or set --delimiter if that is not {delimiter!r}."
        ) from error
    if unfinished:
        raise InputError(
            f"{location}: a quotation mark in the row {unfinished[:60]!r} is never closed, which "
            "hides the rows after it. Close or remove it."
        )


def _filled(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), bool)
    for column in batch.columns:
        blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not blank.any():
            return batch
    return batch.filter(~blank)


def _named(
    location: str, table: pa.Table, above: list[str], delimiter: str, selection: Selection
) -> tuple[pa.Table, bool, int]:
    """The table under its titles and header, whether it has one, and how many titles it had."""
    rows = [list(row) for row in zip(*table[:HEAD_ROWS].to_pydict().values(), strict=True)]
    top, header = titles(rows), selection.header
    named = is_header(location, rows[top:]) if header is None else header
    beside = above and not top and not above[0].startswith("#") and header is not False
    if beside and len(above) == len(rows[0]) - 1 > 1 and not is_header(location, rows):
        # R writes no name for its row names; other programs end each row with a delimiter.
        names = ["", *above] if any(row[-1] for row in rows) else [*above, ""]
        return table.rename_columns(names), True, -1
    if beside and not named and header is None:
        split = delimiter == "," and len(rows[0]) == 2 and "".join(rows[0]).lstrip("-").isdigit()
        if split or len(above) > len(rows[0]):
            raise InputError(
                f"{location} has {len(above)} cells above rows of {len(rows[0])}. They may be "
                "names for one column with decimal commas, or a title. "
                "Say which with --delimiter ';' or --no-header."
            )
    if not named:
        top = titles(rows, worded=True)
        return table[top:], False, top
    return table[top + 1 :].rename_columns(rows[top]), True, top
