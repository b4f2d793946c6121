"""A table, read a piece at a time. Its features are numeric columns, or one column of lists."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sbridge.data import columns
from sbridge.data.files import TABLES, reading
from sbridge.data.names import Labels, expand, fold, listing, locate, without
from sbridge.data.roles import Role, roles_of
from sbridge.data.selection import TEXT_OPTIONS, Schema, Selection
from sbridge.data.sheets import Numbers, Sheet, fewest_rows
from sbridge.data.source import Axis, Block, Index, Result, Source, lengthen
from sbridge.data.spool import Spool
from sbridge.data.table_output import Dialect, replaced, write_tables
from sbridge.errors import InputError


class Table(Source):
    """With a `dialect` it came from a text file, and every cell is text."""

    first_row = 1

    def __init__(
        self, name: str, sheet: Sheet, suffix: str, dialect: Dialect | None = None
    ) -> None:
        if not sheet.rows:
            raise InputError(f"{name} has no rows. Give it at least one row of numbers.")
        self.name, self.sheet, self.suffix, self.dialect = name, sheet, suffix, dialect
        self.rows, self.names = sheet.rows, [name.strip() for name in sheet.schema.names]
        self.formats = (*TABLES, suffix)
        self.decimal = dialect.decimal if dialect else "."
        self.named = dialect.header if dialect else True
        self.index = (sheet.schema.pandas_metadata or {}).get("index_columns", [])
        self.options = ("rep", *(TEXT_OPTIONS if dialect else ()))
        self._fields = sheet.schema  # of the output, before its features become floats
        self._numbers: Numbers | None = None
        self._labels: dict[int, Labels] = {}

    @cached_property
    def roles(self) -> list[Role]:
        found, self._numbers = roles_of(self.sheet, self.names, self.decimal, not self.dialect)
        pairs = zip(self.names, found, strict=True)
        return ["other" if name in self.index else role for name, role in pairs]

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
        positions = locate(chosen, self.names, self.name)
        if not any(columns.is_list(self._fields.field(i).type) for i in positions):
            series = len({re.sub(r"\d+", "#", fold(name)) for name in chosen}) == 1 < len(chosen)
            kind: Any = "embedding" if series else "table"
            return Schema(kind=kind, shape=(len(chosen),), columns=tuple(chosen))
        if len(chosen) > 1:
            raise InputError(
                f"{self.name} offers {listing(chosen)}, but a column of lists must be the only "
                "feature. Pick one with --rep."
            )
        parts = map(pc.list_value_length, self.sheet.parts(positions[0]))
        lengths = pc.mode(pa.chunked_array([x for part in parts for x in part.chunks]))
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
        self._values, self._places, narrow = self._parsed() if own.columns else self._lists()
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        used = set(self.features)
        rest = [name or "(unnamed)" for i, name in enumerate(self.names) if i not in used]
        shown = listing(own.columns or [own.rep], 12 if own.kind == "embedding" else 40)
        notes = [f"{schema.width} features{order}: {shown}"]
        dated = self.identifiers() if "roles" in vars(self) else []
        if numeric := without(dated, [*(own.columns or dated), *selection.annotations()]):
            notes += [f"ids or dates: {listing(numeric)} (--columns makes one a feature)"]
        notes += [f"passed through: {listing(rest, 30)}"] * bool(rest)
        return (self.dialect.notes() if self.dialect else []) + notes

    def _parsed(self) -> tuple[Spool, slice | list[int], bool]:
        """Rows that hold the features, their places in a row, and whether float32 holds them."""
        if self._numbers is None or not self._numbers.places.keys() >= set(self.features):
            self._numbers = Numbers(self.sheet, self.features, self.decimal)
        held = self._numbers
        places = [held.places[position] for position in self.features]
        self.gapless = bool((held.finite[places] == self.rows).all())
        running = places == list(range(places[0], places[-1] + 1))
        where = slice(places[0], places[-1] + 1) if running else places
        return held.values, where, bool(held.narrow[places].all())

    def _lists(self) -> tuple[Spool, slice, bool]:
        """As `_parsed`. A missing list is NaN, and one of another length is inf."""
        width, kind = self.schema.width, self._fields.field(self.features[0]).type.value_type
        narrow = columns.numbers(pa.chunked_array([], kind), ".").type == pa.float32()
        spool, self.gapless = Spool(np.float32 if narrow else np.float64, (width,)), True
        for part in self.sheet.parts(self.features[0]):
            sound = pc.equal(pc.list_value_length(part), width).fill_null(False).to_numpy()
            flat = pc.list_flatten(part if sound.all() else part.filter(sound))
            values = found = columns.numbers(flat, ".").to_numpy().reshape(-1, width)
            if not sound.all():
                absent = np.where(part.is_null().to_numpy(), np.nan, np.inf)
                values = np.repeat(absent[:, None], width, axis=1)
                values[sound] = found
            self.gapless &= bool(np.isfinite(values).all())
            spool.append(values)
        return spool, slice(None), narrow

    def widen(self) -> None:
        super().widen()
        fields = list(self._fields)
        for position in self.features:
            field, wide = fields[position], pa.float64()
            if pa.types.is_fixed_size_list(field.type):
                wide = pa.list_(wide, field.type.list_size)
            elif columns.is_list(field.type):
                wide = pa.large_list(wide) if pa.types.is_large_list(field.type) else pa.list_(wide)
            if getattr(field.type, "value_type", field.type) == pa.float32():
                fields[position] = field.with_type(wide)
        self._fields = pa.schema(fields, self._fields.metadata)

    def read(self, rows: Index) -> np.ndarray:
        return np.array(self._values[rows][:, self._places], self.dtype, order="C")

    def fault(self, row: int, feature: int, value: float) -> str:
        position = self.features[feature if self.schema.columns else 0]
        cell = self.sheet.cursor([position])(np.array([row]))[0][0].as_py()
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
        (position,) = locate([name], self.names, self.name)
        if position not in self._labels:
            with reading(f"Column {name!r} of {self.name}", "labels"):
                cells = self.sheet.column(position)
                self._labels[position] = columns.labels(cells, self.decimal, not self.dialect)
        return self._labels[position]

    def _replaced(self, blocks: Iterable[Block], axis: Axis | None) -> Iterator[pa.Table]:
        others = self.sheet.cursor(sorted({*range(len(self.names))} - {*self.features}))
        wide = bool(self.schema.columns)
        for rows, values in starmap(lengthen, blocks):
            yield replaced(self._fields, self.features, wide, others(rows), values, axis)

    def write(self, path: Path, suffix: str, result: Result) -> None:
        tables = self._replaced(result.regrouped(fewest_rows(len(self.names))), result.axis)
        write_tables(path, suffix, tables, self.dialect, self.suffix)

    def rebuild(self, result: Result) -> Any:
        return next(self._replaced([result.gather()], result.axis))
