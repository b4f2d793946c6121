"""Put new values into a table, and write tables as Parquet or delimited text."""

import codecs
import gzip
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sbridge.data.columns import is_text
from sbridge.data.files import TEXT
from sbridge.data.selection import Schema
from sbridge.data.sheets import by_column, fewest_rows
from sbridge.data.source import Axis, Result, lengthen
from sbridge.errors import InputError


@dataclass(frozen=True)
class Dialect:
    """How a text table is written. `skipped` counts the rows above it."""

    delimiter: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    newline: str = "\n"
    header: bool = True
    skipped: int = 0

    def notes(self) -> list[str]:
        """What was assumed, where it is not the usual."""
        unusual = {
            f"encoding {self.encoding}": not self.encoding.startswith("utf-8"),
            "decimal commas": self.decimal == ",",
            "no header (--header says there is one)": not self.header,
            f"{self.skipped} lines above the table skipped": self.skipped > 0,
        }
        found = [note for note, holds in unusual.items() if holds]
        return [f"read with {', '.join(found)}"] if found else []


def replaced(
    schema: pa.Schema,
    features: list[int],
    wide: bool,
    others: list[pa.ChunkedArray],
    flat: np.ndarray,
    axis: Axis | None,
) -> pa.Table:
    """Rows of a table, from the columns that are no features and new values (n, width)."""
    fields, used = list(schema), {position: i for i, position in enumerate(features)}
    arrays, rest = [], iter(others)
    flat = np.asfortranarray(flat) if wide else flat
    for position, field in enumerate(fields):
        if position not in used:
            arrays.append(next(rest))
            continue
        if wide:
            array = _floats(flat[:, used[position]], field.type)
        else:
            array = _floats(flat.ravel(), field.type.value_type)
            array = pa.FixedSizeListArray.from_arrays(array, flat.shape[1])
            if not pa.types.is_fixed_size_list(field.type):
                same = pa.large_list if pa.types.is_large_list(field.type) else pa.list_
                array = array.cast(same(array.type.value_type))
        arrays.append(array)
        fields[position] = field.with_type(array.type)
    metadata = dict(schema.metadata or {})
    if described := schema.pandas_metadata:
        # pandas would turn these columns back into the integers that they were.
        floats = [fields[i] for i in features] if wide else []
        kinds = {each.name: np.dtype(each.type.to_pandas_dtype()).name for each in floats}
        for entry in described["columns"]:
            if kind := kinds.get(entry.get("field_name")):
                entry.update(pandas_type=kind, numpy_type=kind, metadata=None)
        if axis:  # or it would read the new column's name as a number, if the others are
            described["column_indexes"] = []
        metadata[b"pandas"] = json.dumps(described)
    out = pa.Table.from_arrays(arrays, schema=pa.schema(fields, metadata or None))
    return out.append_column(*_column(axis, out.column_names, len(out))) if axis else out


def _column(axis: Axis, names: list[str], rows: int) -> tuple[str, pa.Array]:
    name, values = axis.column(names, rows)
    return name, pa.array(values)


def _floats(values: np.ndarray, before: pa.DataType | None) -> pa.Array:
    narrowed = values.astype(np.float32) if before == pa.float32() else values
    return pa.array(narrowed, from_pandas=True)  # NaN is an empty cell


def write_values(path: Path, suffix: str, result: Result, schema: Schema) -> None:
    """Write the values alone, one column for each feature."""
    names = list(schema.columns or (f"x{i}" for i in range(schema.width)))

    def tables() -> Iterator[pa.Table]:
        for block in result.regrouped(fewest_rows(len(names))):
            table = pa.table([_floats(x, None) for x in lengthen(*block)[1].T], names=names)
            axis = result.axis
            yield table.append_column(*_column(axis, names, len(table))) if axis else table

    write_tables(path, suffix, tables(), None, suffix)


def write_tables(
    path: Path, suffix: str, tables: Iterable[pa.Table], dialect: Dialect | None, came_as: str
) -> None:
    """Write tables one after another. `dialect` and `came_as` describe the input."""
    tables = iter(tables)
    first = next(tables)
    tables = chain([first], tables)
    if suffix in TEXT:
        if dialect and suffix[:4] == came_as[:4]:
            _write_text(path, suffix, tables, dialect, guard=False)
        else:
            plain = Dialect(delimiter="\t" if suffix.startswith(".tsv") else ",")
            _write_text(path, suffix, tables, plain, guard=not dialect)
        return
    if not suffix:
        path.mkdir()
        path = path / "part-0.parquet"
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, first.schema, use_dictionary=repeating) as writer:
        for table in tables:
            writer.write_table(table)


def _write_text(
    path: Path, suffix: str, tables: Iterable[pa.Table], dialect: Dialect, guard: bool
) -> None:
    """With `guard`, text that was never in a spreadsheet's format is kept from being a formula."""
    raw = gzip.GzipFile(path, "wb", 6, mtime=0) if suffix.endswith(".gz") else path.open("wb")
    cells = partial(_cells, dialect=dialect, guard=guard)
    encode = codecs.getincrementalencoder(dialect.encoding)().encode

    def put(columns: list[pa.ChunkedArray]) -> None:
        lines = _lines(columns, dialect)
        raw.write(lines.as_buffer() if dialect.encoding == "utf-8" else encode(lines.as_py()))
        raw.write(encode(dialect.newline))

    with raw, ThreadPoolExecutor(1) as writer:  # it writes one table while the next is made
        written = None
        for table in tables:
            names = table.column_names
            columns = by_column(cells, names, table.columns)
            if written:
                written.result()
            elif dialect.header:
                header = cells("", pa.chunked_array([names])).to_pylist()
                raw.write(encode((dialect.delimiter.join(header) or '""') + dialect.newline))
            written = writer.submit(put, columns)
        if written:
            written.result()


def _lines(columns: list[pa.ChunkedArray], dialect: Dialect) -> pa.LargeStringScalar:
    between, end = (pa.scalar(x, pa.large_string()) for x in (dialect.delimiter, dialect.newline))
    lines = pc.binary_join_element_wise(*columns, between).combine_chunks()
    if len(columns) == 1:  # an empty line would be no row
        lines = pc.replace_substring_regex(lines, r"^\z", '""')
    every = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(every, end)[0]


def _cells(name: str, column: pa.ChunkedArray, dialect: Dialect, guard: bool) -> pa.ChunkedArray:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    try:
        text = column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException as error:
        raise InputError(
            f"Column {name!r} holds {kind}, which a text file cannot. End --out in .parquet."
        ) from error
    if pa.types.is_floating(kind):
        if dialect.decimal != ".":
            text = pc.replace_substring(text, ".", dialect.decimal)
        if dialect.delimiter not in f"{dialect.decimal}+-e0123456789":
            return text
    elif guard and is_text(kind):
        text = pc.replace_substring_regex(text, r"^([=+@\t\r-].)", r"'\1")
    special = rf'(?s)^.*["\r\n\x{{{ord(dialect.delimiter):x}}}].*$'
    if pc.any(pc.match_substring_regex(text, special)).as_py():
        text = pc.replace_substring_regex(pc.replace_substring(text, '"', '""'), special, r'"\0"')
    return text
