"""Tables whose columns have types: Parquet, Arrow and pandas."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sbridge.data.files import fetch, reading
from sbridge.data.sheets import Sheet, in_memory, rows_at_once
from sbridge.data.source import Result, lengthen
from sbridge.data.tables import Table
from sbridge.errors import InputError

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(location: str, parts: list[str]) -> Table:
    """One file, or a folder's `parts` in the order of their names."""
    with reading(location, "Parquet"):
        places = [f"{location.rstrip('/')}/{part}" for part in parts] or [location]
        sheets = [_file(*each) for each in zip(places, parts or [""], strict=True)]
        for part, sheet in zip(parts, sheets, strict=False):
            if set(sheet.schema.names) != set(sheets[0].schema.names):
                raise InputError(
                    f"{location}: {part} has other columns than {parts[0]}. "
                    "Keep the parts of one table in a folder."
                )
        if not parts:
            return Table(location, sheets[0], ".parquet")
        schema = pa.unify_schemas([each.schema for each in sheets], promote_options="permissive")

    def pieces(positions: Sequence[int]) -> Iterator[pa.Table]:
        wanted = pa.schema(map(schema.field, positions))
        with reading(location, "Parquet"):
            for sheet in sheets:
                for piece in sheet.pieces(list(map(sheet.schema.get_field_index, wanted.names))):
                    yield piece if piece.schema == wanted else piece.cast(wanted)

    return Table(location, Sheet(schema, sum(each.rows for each in sheets), pieces), "")


def _file(location: str, part: str) -> Sheet:
    """With a column for each folder in `part` that is named as "day=2" is."""
    path = fetch(location)
    with pq.ParquetFile(path) as file:
        schema, rows, stored = file.schema_arrow, file.metadata.num_rows, file.schema_arrow.names
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        group = max(groups, key=lambda each: each.num_rows) if rows else None
        values = sum(group.column(i).num_values for i in range(group.num_columns)) if group else 0
        size = max(8 * values, group.total_byte_size) / group.num_rows if group else 0
    folders = (folder.partition("=") for folder in Path(part).parts[:-1])
    keys = {
        name: pa.scalar(None if value == NULL_FOLDER else unquote(value), pa.string())
        for name, equals, value in folders
        if equals and name not in stored
    }
    schema = pa.schema([*schema, *(pa.field(name, pa.string()) for name in keys)], schema.metadata)

    def pieces(positions: Sequence[int]) -> Iterator[pa.Table]:
        # Columns are read by name, which gives all that share one, and for "a.b" a struct "a" too.
        names = {stored[at] for at in positions if at < len(stored)}
        read = sorted((at for at, x in enumerate(stored) if x in names), key=stored.__getitem__)
        places = {at: i for i, at in enumerate([*read, *range(len(stored), len(schema))])}
        streamed = {"buffer_size": 2**16, "pre_buffer": False}
        with reading(location, "Parquet"), pq.ParquetFile(path, **streamed) as file:
            for batch in file.iter_batches(rows_at_once(len(stored), size), columns=sorted(names)):
                batch = batch.select([i for i, x in enumerate(batch.schema.names) if x in names])
                for name, value in keys.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield pa.Table.from_batches([batch.select([places[at] for at in positions])])

    return Sheet(schema, rows, pieces)


def from_object(obj: Any, name: str) -> Table:
    """A pandas DataFrame, or anything that Arrow can take as a table."""
    with reading(name, "a table"):
        if hasattr(obj, "iloc"):
            return Frame(name, obj)
        return Table(name, in_memory(pa.table(obj)), ".parquet")


def convertible(series: Any) -> Any:
    """A pandas column that Arrow can hold: one that mixes types becomes text."""
    try:
        pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return series.astype(str).where(series.notna(), None)
    return series


class Frame(Table):
    """A pandas DataFrame. The levels of its index can label rows, but are never features."""

    first_row = 0

    def __init__(self, name: str, frame: Any) -> None:
        self.frame, plain = frame, frame.copy(deep=False)
        plain.columns = [str(label) for label in frame.columns]
        for position in np.flatnonzero(frame.dtypes == np.dtype(object)):
            plain.isetitem(position, convertible(frame.iloc[:, position]))
        counted = frame.index.names == [None] and np.array_equal(frame.index, range(len(frame)))
        table = pa.Table.from_pandas(plain, preserve_index=not counted)
        super().__init__(name, in_memory(table), ".parquet")
        self.named = list(frame.columns) != list(range(frame.shape[1]))

    def rebuild(self, result: Result) -> Any:
        rows, values = result.gather()
        table = next(self._replaced([(rows, values)], result.axis))
        frame = self.frame.iloc[lengthen(rows, values)[0]].copy()
        for position in self.features:
            frame.isetitem(position, table.column(position).to_numpy().copy())
        if result.axis:
            frame = frame.copy()  # joins the pieces, about which pandas would warn
            frame[table.column_names[-1]] = table.columns[-1].to_numpy().copy()
        return frame
