"""A table in memory. Its features are numeric columns, or one column of lists."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data import columns
from sbridge.data.files import TABLES, reading
from sbridge.data.names import Labels, expand, fold, listing, locate, without
from sbridge.data.roles import Role, role
from sbridge.data.selection import TEXT_OPTIONS, Schema, Selection
from sbridge.data.source import Index, Result, Source
from sbridge.data.table_output import Dialect, replaced, write_tables
from sbridge.errors import InputError


class Table(Source):
    """An Arrow table. With a `dialect` it came from a text file, and every cell is text."""

    first_row = 1

    def __init__(
        self, name: str, table: pa.Table, suffix: str, dialect: Dialect | None = None
    ) -> None:
        if not table.num_rows:
            raise InputError(f"{name} has no rows. Give it at least one row of numbers.")
        self.name, self.table, self.suffix, self.dialect = name, table, suffix, dialect
        self.rows, self.names = table.num_rows, [name.strip() for name in table.column_names]
        self.formats = (*TABLES, suffix)
        self.decimal = dialect.decimal if dialect else "."
        self.named = dialect.header if dialect else True
        self.index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        self.options = ("rep", *(TEXT_OPTIONS if dialect else ()))
        self._parsed: dict[int, pa.ChunkedArray | None] = {}

    @cached_property
    def roles(self) -> list[Role]:
        def judged(position: int) -> Role:
            name, column = self.names[position], self.table.column(position)
            if name in self.index:
                return "other"
            found, self._parsed[position] = role(name, column, self.decimal, not self.dialect)
            return found

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(judged, range(len(self.names))))

    def _having(self, wanted: Role) -> list[str]:
        return [name for name, own in zip(self.names, self.roles, strict=True) if own == wanted]

    def identifiers(self) -> list[str]:
        return self._having("identifier")

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        unwanted = [*expand(selection.ignore, self.names), *selection.annotations()]
        wanted = [selection.rep] if selection.rep else expand(selection.columns, self.names)
        chosen = without((self.names[i] for i in locate(wanted, self.names, self.name)), unwanted)
        if not wanted:
            chosen = without(self._having("list"), unwanted)
            chosen = chosen or without(self._having("number"), unwanted + ids)
        if not chosen:
            raise InputError(
                f"{self.name} has no column of measurements among: {listing(self.names)}. "
                "Name the features with --columns"
                + (", or the separator with --delimiter." if self.dialect else ".")
            )
        held = [self.table.column(i) for i in locate(chosen, self.names, self.name)]
        if not any(columns.is_list(column.type) for column in held):
            series = len({re.sub(r"\d+", "#", fold(name)) for name in chosen}) == 1 < len(chosen)
            kind: Any = "embedding" if series else "table"
            return Schema(kind=kind, shape=(len(chosen),), columns=tuple(chosen))
        if len(chosen) > 1:
            raise InputError(
                f"{self.name} offers {listing(chosen)}, but a column of lists must be the only "
                "feature. Pick one with --rep."
            )
        lengths = pc.mode(pc.list_value_length(held[0]))
        if not len(lengths) or not (width := lengths[0]["mode"].as_py()):
            raise InputError(f"{self.name}: the lists in {chosen[0]!r} are empty. Use --ignore.")
        return Schema(kind="embedding", shape=(width,), rep=chosen[0])

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        own, order = schema, ""
        if not schema.columns or (not self.named and without(schema.columns, self.names)):
            if selection.rep and without([selection.rep], self.names):
                selection = selection.model_copy(update={"rep": None})
            own = self.describe(selection, self.identifiers())
            self.require_shape(own.shape, schema)
            order = ", taken in order" if own.columns else ""
        self.schema = own
        self.features = locate(own.columns or [str(own.rep)], self.names, self.name)
        if own.columns:
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                held = list(pool.map(self._numbers, self.features))
        else:
            held = [self._lists(self.table.column(self.features[0]))]
        self.values = pa.table(held, names=list(map(str, self.features)))
        self.gapless = bool(own.columns) and all(
            not column.null_count and np.isfinite(pc.sum(column).as_py()) for column in held
        )
        kinds = {getattr(column.type, "value_type", column.type) for column in held}
        self.dtype = np.dtype(np.float32 if kinds == {pa.float32()} else np.float64)
        used = set(self.features)
        rest = [name or "(unnamed)" for i, name in enumerate(self.names) if i not in used]
        shown = listing(own.columns or [own.rep], 12 if own.kind == "embedding" else 40)
        notes = [f"{schema.width} features{order}: {shown}"]
        dated = self.identifiers() if "roles" in vars(self) else []
        if numeric := without(dated, [*(own.columns or dated), *selection.annotations()]):
            notes += [f"ids or dates: {listing(numeric)} (--columns makes one a feature)"]
        notes += [f"passed through: {listing(rest, 30)}"] * bool(rest)
        return (self.dialect.notes() if self.dialect else []) + notes

    def _numbers(self, position: int) -> pa.ChunkedArray:
        parsed = self._parsed.pop(position, None)
        return parsed or columns.numbers(self.table.column(position), self.decimal)

    def widen(self) -> None:
        super().widen()
        for position in self.features:
            field, wide = self.table.field(position), pa.float64()
            if pa.types.is_fixed_size_list(field.type):
                wide = pa.list_(wide, field.type.list_size)
            elif columns.is_list(field.type):
                wide = pa.large_list(wide) if pa.types.is_large_list(field.type) else pa.list_(wide)
            if getattr(field.type, "value_type", field.type) == pa.float32():
                column = self.table.column(position).cast(wide)
                self.table = self.table.set_column(position, field.with_type(wide), column)

    def _lists(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Lists of floats, with null for each list of another length."""
        sound = pc.equal(pc.list_value_length(column), self.schema.width)
        if not pc.all(sound, skip_nulls=False).as_py():
            column = pc.if_else(sound, column, None)
        kind = columns.numbers(pc.list_flatten(column[:0]), ".").type
        return column.cast(pa.large_list(kind), safe=False)

    def read(self, rows: Index) -> np.ndarray:
        if isinstance(rows, slice):
            part = self.values[rows]
        else:
            # Arrow joins a column's pieces on every take, so join them once.
            self.values = self.values.combine_chunks()
            part = self.values.take(rows)
        values = np.empty((len(part), self.schema.width), self.dtype)
        if self.schema.columns:
            start = 0
            for batch in part.to_batches():
                values[start : start + len(batch)] = batch.to_tensor(True, False).to_numpy()
                start += len(batch)
        else:
            sound = part.column(0).is_valid().to_numpy()
            absent = self.table.column(self.features[0]).is_null().to_numpy()[rows]
            values[~sound] = np.where(absent[~sound], np.nan, np.inf)[:, None]
            values[sound] = pc.list_flatten(part.column(0)).to_numpy().reshape(-1, values.shape[1])
        return values

    def fault(self, row: int, feature: int, value: float) -> str:
        position = self.features[feature if self.schema.columns else 0]
        cell = self.table.column(position)[int(row)].as_py()
        if isinstance(cell, list) and len(cell) != self.schema.width:
            what = f"holds {len(cell)} numbers, not {self.schema.width},"
        else:
            shown = value if isinstance(cell, list) else str(cell)[:40]
            what = f"holds {shown!r}, which is not a plain finite number,".replace("np.", "")
        hint = ""
        if self.dialect and re.search(r"\d[.,]\d", cell):
            hint = f" (the decimal mark is taken to be {self.decimal!r}; --decimal sets it)"
        return f"column {self.names[position]!r} {what} in {self.place(row)}{hint}"

    def column(self, name: str) -> Labels:
        column = self.table.column(locate([name], self.names, self.name)[0])
        with reading(f"Column {name!r} of {self.name}", "labels"):
            return columns.labels(column, self.decimal, typed=not self.dialect)

    def _replaced(self, rows: np.ndarray, values: np.ndarray, result: Result) -> pa.Table:
        wide = bool(self.schema.columns)
        return replaced(self.table, self.features, wide, rows, values, result.axis)

    def write(self, path: Path, suffix: str, result: Result) -> None:
        tables = (self._replaced(rows, values, result) for rows, values in result.blocks)
        write_tables(path, suffix, tables, self.dialect, self.suffix)

    def rebuild(self, result: Result) -> Any:
        return self._replaced(*result.gather(), result)
