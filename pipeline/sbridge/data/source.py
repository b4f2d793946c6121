"""What every container provides: rows of numbers, columns of labels, and a way back out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sbridge.data.names import Labels, listing, without
from sbridge.data.selection import Schema, Selection
from sbridge.data.spool import Index
from sbridge.errors import InputError

Block = tuple[np.ndarray, np.ndarray]


class Axis(NamedTuple):
    """The leading axis of a result with several values for each row: "draw" or "time"."""

    name: str
    values: np.ndarray

    def column(self, taken: list[str], rows: int) -> tuple[str, np.ndarray]:
        """The column that tells a row's copies apart in long form, under a name that is free."""
        name = self.name
        while not without([name], taken):
            name = f"bridge_{name}"
        return name, np.resize(self.values, rows)


class Result(NamedTuple):
    """New values for the input's rows at `indices`.

    A block pairs input rows with values (K, n, *shape), where K is 1 if there is no axis.
    """

    indices: np.ndarray
    blocks: Iterable[Block]
    axis: Axis | None
    provenance: Mapping[str, Any] | None = None  # how they were made, for formats that can say

    @property
    def rows(self) -> int:
        return len(self.indices)

    def shape(self, row: tuple[int, ...]) -> tuple[int, ...]:
        """Of an array that holds it."""
        return (*([len(self.axis.values)] if self.axis else []), self.rows, *row)

    def regrouped(self, rows: int) -> Iterator[Block]:
        """The blocks, joined until each has this many rows in long form."""
        held: list[Block] = []
        for block in self.blocks:
            held.append(block)
            if sum(len(each) * len(values) for each, values in held) >= rows:
                yield _joined(held)
                held = []
        if held:
            yield _joined(held)

    def gather(self) -> Block:
        """All the blocks as one."""
        return _joined(list(self.blocks))


def _joined(blocks: list[Block]) -> Block:
    rows, values = zip(*blocks, strict=True)
    return blocks[0] if len(blocks) == 1 else (np.concatenate(rows), np.concatenate(values, axis=1))


def lengthen(rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A block in long form: each input row K times running, beside values (n * K, width)."""
    return np.repeat(rows, len(values)), values.swapaxes(0, 1).reshape(len(rows) * len(values), -1)


def float_type(*dtypes: Any) -> np.dtype:
    """float32 if it holds every value of these types exactly, else float64."""
    exact = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if exact else np.float64)


class Source(ABC):
    """One input. `describe` proposes its features, and `adopt` fixes them before any `read`."""

    name: str
    rows: int
    suffix: str  # the format written when the output's name does not give one
    formats: tuple[str, ...] = ()  # what `write` can write
    first_row = 0  # how this container's users count rows
    names: Sequence[str] = ()  # the columns that --columns and --ignore choose among
    options: tuple[str, ...] = ()  # those of FORMAT_OPTIONS that it reads
    gapless = False  # whether no value can be missing
    ragged = False  # whether rows differ in shape, and so are read one at a time
    named = False  # whether the user named its features
    key: str | None = None  # the column that pairs rows unless another is named
    schema: Schema
    dtype: np.dtype

    def identifiers(self) -> list[str]:
        """The numeric columns that name rows and measure nothing."""
        return []

    def widen(self) -> None:
        """Read and write float64 from now on."""
        self.dtype = np.dtype(np.float64)

    def retain(self) -> None:  # noqa: B027
        """Rows will be read again, so keep any that were dear to read."""

    @abstractmethod
    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        """The features that this input offers. They include `ids` only if those are selected."""

    @abstractmethod
    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        """Line this input's features up with `schema`, and return lines that say how."""

    @abstractmethod
    def read(self, rows: Index) -> np.ndarray:
        """Values (n, *shape) of type `dtype`, with NaN where missing, and inf for other faults."""

    @abstractmethod
    def column(self, name: str) -> Labels:
        """A column that describes the rows."""

    @abstractmethod
    def write(self, path: Path, suffix: str, result: Result) -> None:
        """Write this input with its features replaced, in one of `formats`."""

    @abstractmethod
    def rebuild(self, result: Result) -> Any:
        """This input as a Python object, with its features replaced."""

    def has_column(self, name: str) -> bool:
        try:
            self.column(name)
        except InputError:
            return False
        return True

    def fault(self, row: int, feature: int, value: float) -> str:
        """Say which cell is not a finite number, and what it holds."""
        column = repr(self.schema.columns[feature]) if self.schema.columns else feature
        return f"column {column} holds {value} in {self.place(row)}"

    def place(self, row: int) -> str:
        """A row, for a message."""
        return f"row {row + self.first_row} (counting from {self.first_row})"

    def require_shape(self, shape: tuple[int, ...], schema: Schema) -> None:
        """Refuse rows of another shape than the schema's."""
        if shape != schema.shape:
            names = f" ({listing(schema.columns)})" if schema.columns else ""
            raise InputError(
                f"{self.name} has rows of shape {shape}, but {schema.shape} is needed{names}. "
                "Give every input the same features."
            )
