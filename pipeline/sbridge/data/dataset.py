"""The chosen rows of one input: read in chunks, and written back with new values."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sbridge.data.arrays import write_array
from sbridge.data.files import ARRAYS, TABLES, publishing, suffix_of
from sbridge.data.names import listing
from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.data.source import Axis, Index, Result, Source
from sbridge.data.spool import chunk_rows
from sbridge.errors import InputError, RunError


@dataclass
class Dataset:
    """Rows of a source under a schema.

    `keep` lists the source's rows that are used, in order; None is all of them. `condition`
    has an entry for every row of the source: a position in `schema.classes`, or a vector.
    So has `weight`. Rows marked in `lacking` have no usable condition. They, and any with a
    missing value, are read as NaN throughout. A fit's rows have neither.
    """

    source: Source
    name: str
    schema: Schema
    keep: np.ndarray | None = None
    condition: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # the notes that are also warnings
    weight: np.ndarray | None = None
    lacking: np.ndarray | None = None
    provenance: dict[str, Any] | None = None

    @property
    def rows(self) -> int:
        return self.source.rows if self.keep is None else len(self.keep)

    def indices(self) -> np.ndarray:
        """The source's row behind each of these rows."""
        return np.arange(self.rows) if self.keep is None else self.keep

    def drop(self, unwanted: np.ndarray, reason: str) -> None:
        """Leave out the rows marked in `unwanted`, and note how many."""
        if unwanted.all():
            raise InputError(f"{self.name} has only rows {reason}. Check the columns in use.")
        if unwanted.any():
            self.caution(f"dropped {unwanted.sum()} of {self.rows} rows {reason}")
            self.keep = self.indices()[~unwanted]

    def caution(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")
        self.cautions.append(self.notes[-1])

    def spans(self) -> Iterator[Index]:
        """The source's rows behind each chunk."""
        step = 1 if self.source.ragged else chunk_rows(self.schema.shape)
        for start in range(0, self.rows, step):
            span = slice(start, min(start + step, self.rows))
            yield span if self.keep is None else self.keep[span]

    def chunks(self) -> Iterator[Rows]:
        """The rows in order, in chunks whose size depends only on the shape of a row."""
        for span in self.spans():
            values = self.source.read(span)
            if not np.isfinite(values).all():
                self.refuse_faults(span, values)
                values[np.isnan(values).reshape(len(values), -1).any(1)] = np.nan
            if self.lacking is not None:
                values[self.lacking[span]] = np.nan
            weight = None if self.weight is None else self.weight[span]
            yield Rows(values, self.conditions(span), weight)

    def refuse_faults(self, span: Index, values: np.ndarray) -> None:
        """Refuse a cell that holds something, but no finite number."""
        flat = values.reshape(len(values), -1)
        for row, feature in np.argwhere(np.isinf(flat))[:1]:
            fault = self.source.fault(_listed(span)[row], feature, flat[row, feature])
            column = ", or the column with --ignore" if self.source.names else ""
            raise InputError(
                f"{self.source.name}: {fault}. "
                f"Correct it, or leave such rows out with --drop-incomplete{column}."
            )

    def whole(self) -> Rows:
        return Rows.join(self.chunks())

    def conditions(self, span: Index) -> np.ndarray | None:
        if self.condition is None:
            return None
        if self.schema.classes is None:
            return self.condition[span].astype(np.float32)
        one_hot = self.condition[span][:, None] == np.arange(len(self.schema.classes))
        return one_hot.astype(np.float32)

    def labels(self, column: str) -> np.ndarray:
        """Each row's entry in a column, as text; empty where it is missing."""
        return self.source.column(column).text()[self.indices()]

    def write(
        self,
        out: str | os.PathLike[str],
        blocks: Iterable[np.ndarray],
        draws: int | None = None,
        times: Sequence[float] | None = None,
    ) -> None:
        """Write the input again with new values, to a place that must not exist.

        `blocks` has an array (n, *shape) for each chunk, or (K, n, *shape) with K draws or times.
        The format is the one that `out` ends in, else the input's.
        """
        location, source = os.fspath(out), self.source
        suffix = suffix_of(location) or source.suffix
        if source.suffix and not suffix_of(location) and Path(location).suffix[1:].isalpha():
            suffix = Path(location).suffix
        flat = TABLES if len(self.schema.shape) == 1 else ()
        formats = dict.fromkeys((*source.formats, *(() if source.ragged else ARRAYS), *flat))
        if suffix not in formats:
            raise InputError(
                f"Rows of {self.name} cannot be written as {suffix}. "
                f"End --out in one of: {listing(filter(None, formats), 20) or 'no suffix'}."
            )
        axis = _axis(draws, times)
        checked = self._checked(self.spans(), blocks, axis)
        result = Result(self.indices(), checked, axis, self.provenance)
        with publishing(location, folder=suffix in ("", ".zarr")) as path:
            if suffix in source.formats:
                source.write(path, suffix, result)
            elif suffix in ARRAYS:
                write_array(path, suffix, result, self.schema.shape, source.dtype)
            else:
                from sbridge.data.table_output import write_values

                write_values(path, suffix, result, self.schema)

    def collect(
        self,
        blocks: Iterable[np.ndarray],
        draws: int | None = None,
        times: Sequence[float] | None = None,
    ) -> Any:
        """The kind of object that came in, holding the blocks that `write` would take."""
        axis = _axis(draws, times)
        checked = self._checked(self.spans(), blocks, axis)
        return self.source.rebuild(Result(self.indices(), checked, axis, self.provenance))

    def rebuild(self, values: np.ndarray, times: Sequence[float] | None = None) -> Any:
        """The kind of object that came in, holding values (n, *shape) or (K, n, *shape)."""
        axis = _axis(len(values) if values.ndim > len(self.schema.shape) + 1 else None, times)
        blocks = self._checked([self.indices()], [values], axis)
        return self.source.rebuild(Result(self.indices(), blocks, axis))

    def _checked(
        self, spans: Iterable[Index], blocks: Iterable[np.ndarray], axis: Axis | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span, block in zip(spans, blocks, strict=True):
            rows = _listed(span)
            shape = (*([len(axis.values)] if axis else []), len(rows), *self.schema.shape)
            if block.shape != shape and not self.source.ragged:
                raise RunError(f"Values for {self.name} have shape {block.shape}, not {shape}.")
            block = np.asarray(block, self.source.dtype)
            yield rows, block if axis else block[None]


def _listed(span: Index) -> np.ndarray:
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span


def _axis(draws: int | None, times: Sequence[float] | None) -> Axis | None:
    if times is not None:
        return Axis("time", np.asarray(times, np.float64))
    return None if draws is None else Axis("draw", np.arange(draws))
