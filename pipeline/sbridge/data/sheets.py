"""A table's cells a piece at a time, wherever they are kept, and their numbers row by row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sbridge.data.columns import numbers
from sbridge.data.spool import Spool, ahead, piece_rows

PLAIN = (pa.float32(), pa.float64(), pa.int32(), pa.int64())  # which need no conversion


class Sheet(NamedTuple):
    """`pieces` reads the columns at some positions, from the first row to the last."""

    schema: pa.Schema
    rows: int
    pieces: Callable[[Sequence[int]], Iterator[pa.Table]]

    def parts(self, position: int) -> Iterator[pa.ChunkedArray]:
        return (piece.column(0) for piece in self.pieces([position]))

    def column(self, position: int) -> pa.ChunkedArray:
        """A copy, which keeps no piece alive."""
        return pa.chunked_array([pa.concat_arrays(part.chunks) for part in self.parts(position)])

    def cursor(self, positions: Sequence[int]) -> Callable[[np.ndarray], list[pa.ChunkedArray]]:
        """What takes rows of these columns. Rows that are asked for in order cost one pass."""
        pieces: Iterator[pa.Table] = iter(())
        piece, start = pa.table({}), self.rows

        def take(rows: np.ndarray) -> list[pa.ChunkedArray]:
            nonlocal pieces, piece, start
            left, back = np.unique(rows, return_inverse=True)
            if left[0] < start:
                pieces, piece, start = self.pieces(positions), pa.table({}), 0
            found = []
            while len(left):
                while left[0] >= start + len(piece):
                    start, piece = start + len(piece), next(pieces)
                here, left = np.split(left, [np.searchsorted(left, start + len(piece))])
                found.append([_take(column, here - start).chunks for column in piece.columns])
            joined = ([*chain(*chunks)] for chunks in zip(*found, strict=True))
            return [_take(pa.chunked_array(chunks), back) for chunks in joined]

        return take if positions else lambda rows: []


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    if column.type == pa.string_view():  # Arrow cannot take from this type.
        return column.cast(pa.large_string()).take(rows).cast(column.type)
    return column.take(rows)


def fewest_rows(columns: int) -> int:
    """Each column of a piece costs a few calls, so a wide table's pieces are larger."""
    return min(columns // 4, 1024)


def rows_at_once(columns: int, row_bytes: float) -> int:
    return max(piece_rows(max(row_bytes, 8 * columns, 64)), fewest_rows(columns))


def in_memory(table: pa.Table) -> Sheet:
    step = rows_at_once(table.num_columns, table.nbytes / max(len(table), 1))

    def pieces(positions: Sequence[int]) -> Iterator[pa.Table]:
        chosen = table.select(positions)
        return (chosen.slice(start, step) for start in range(0, len(table), step))

    return Sheet(table.schema, len(table), pieces)


def spooled(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Sheet:
    """Batches of text, which can be read only once, kept in a temporary file."""
    spool, groups, rows, room = Spool(np.uint8), list[list[slice]](), 0, 0
    for batch in filter(len, batches):
        if room <= 0:
            groups.append([])
            room = rows_at_once(len(schema), batch.nbytes / len(batch))
        groups[-1].append(spool.append(np.frombuffer(batch.serialize(), np.uint8)))
        rows, room = rows + len(batch), room - len(batch)

    def pieces(positions: Sequence[int]) -> Iterator[pa.Table]:
        for group in groups:
            found = (pa.ipc.read_record_batch(pa.py_buffer(spool[at]), schema) for at in group)
            yield pa.Table.from_batches([batch.select(positions) for batch in found])

    return Sheet(schema, rows, pieces)


def by_column(work: Callable, *columns: Iterable) -> list:
    """`work` on each column, on every core."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, *columns))


class Numbers:
    """Some columns as floats, parsed once, with NaN where missing and inf for other text.

    For each: how many values are `finite`, whether those are `whole`, and if so `low` and `high`.
    """

    def __init__(self, sheet: Sheet, positions: Sequence[int], decimal: str) -> None:
        width, self.places = len(positions), {at: i for i, at in enumerate(positions)}
        kinds = [sheet.schema.field(at).type for at in positions]
        floats = {kind: numbers(pa.chunked_array([], kind), decimal).type for kind in set(kinds)}
        self.narrow = np.array([floats[kind] == pa.float32() for kind in kinds], bool)
        self.values = Spool(np.float32 if self.narrow.all() else np.float64, (width,))
        self.finite, self.whole = np.zeros(width, int), np.ones(width, bool)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        others = [i for i, kind in enumerate(kinds) if kind not in PLAIN]

        def parsed(piece: pa.Table) -> pa.Table:
            held = piece.columns
            found = by_column(partial(numbers, decimal=decimal), [held[i] for i in others])
            for i, column in zip(others, found, strict=True):
                held[i] = column
            return pa.table(held, names=piece.column_names)

        pieces = sheet.pieces(positions) if width else iter(())
        for piece in ahead(map(parsed, pieces) if others else pieces):
            for batch in filter(len, piece.to_batches()):
                self._add(batch.to_tensor(null_to_nan=True).to_numpy())

    def _add(self, x: np.ndarray) -> None:
        self.values.append(x)
        finite = np.isfinite(x)
        self.finite += len(x) if finite.all() else finite.sum(0)
        for rows in (slice(8), slice(None)):  # most columns fail on the first few
            at = np.flatnonzero(self.whole)
            some, sound = x[rows, at], finite[rows, at]
            self.whole[at] = (some == np.rint(some)).all(0, where=sound)
        self.low[at] = np.minimum(self.low[at], some.min(0, initial=np.inf, where=sound))
        self.high[at] = np.maximum(self.high[at], some.max(0, initial=-np.inf, where=sound))

    def counts_rows(self, place: int) -> bool:
        """Whether a column's whole numbers are consecutive, each in one row."""
        rows, low = self.values.shape[0], self.low[place]
        if not self.high[place] - low + 1 == self.finite[place] == rows:
            return False
        seen, step = np.zeros(rows, bool), piece_rows(8 * len(self.places))
        for start in range(0, rows, step):
            seen[(self.values[start : start + step][:, place] - low).astype(int)] = True
        return bool(seen.all())
