"""Rows kept in temporary files, from which any can be read in bounded memory."""

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Index = slice | np.ndarray
PIECE_BYTES, CHUNK_VALUES = 2**24, 2**20


def chunk_rows(shape: tuple[int, ...]) -> int:
    """How many rows of this shape make a chunk, whatever holds them."""
    return max(1, min(2**16, CHUNK_VALUES // max(1, math.prod(shape))))


def piece_rows(row_bytes: float) -> int:
    """How many rows of this size are handled at once."""
    return max(1, int(PIECE_BYTES / max(row_bytes, 1)))


def ahead[T](items: Iterator[T]) -> Generator[T]:
    """The items, each made in another thread while the one before is used. None ends them."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def gathered(stretch: Callable[[slice], np.ndarray], rows: np.ndarray, step: int) -> np.ndarray:
    """Some rows of what can be read by the stretch, with no stretch longer than `step`."""
    order = np.argsort(rows // step, kind="stable")
    out = None
    for places in np.split(order, np.flatnonzero(np.diff(rows[order] // step)) + 1):
        wanted = rows[places]
        first, last = (int(wanted.min()), int(wanted.max())) if len(wanted) else (0, -1)
        part = stretch(slice(first, last + 1))[wanted - first]
        out = np.empty((len(rows), *part.shape[1:]), part.dtype) if out is None else out
        out[places] = part
    return np.asarray(out)


class Spool:
    """An array that grows by rows. A slice of it is mapped, and is resident only while held."""

    def __init__(self, dtype: Any, row: tuple[int, ...] = (), blocks: Iterable[Any] = ()) -> None:
        self.dtype, self.shape = np.dtype(dtype), (0, *row)
        self._size = math.prod(row) * self.dtype.itemsize
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # with no second try at a failed write
        for block in blocks:
            self.append(block)

    def append(self, block: Any) -> slice:
        first = self.shape[0]
        self._file.write(np.ascontiguousarray(block, self.dtype).data)
        self._file.flush()
        self.shape = (first + len(block), *self.shape[1:])
        return slice(first, self.shape[0])

    def __getitem__(self, rows: Index) -> np.ndarray:
        if not isinstance(rows, slice):
            return gathered(self.__getitem__, rows, piece_rows(self._size))
        start, stop, _ = rows.indices(self.shape[0])
        if stop <= start or not self._size:
            return np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        skip = start * self._size % mmap.ALLOCATIONGRANULARITY
        length, offset = skip + (stop - start) * self._size, start * self._size - skip
        mapped = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=offset)
        return np.frombuffer(mapped, self.dtype, offset=skip).reshape(-1, *self.shape[1:])
