""".npy and .npz files, read and written a block at a time."""

import io
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from sbridge.data.files import bucket_of, fetch, is_remote, reading
from sbridge.data.source import Index, Result
from sbridge.data.spool import Spool, chunk_rows, gathered, piece_rows
from sbridge.errors import InputError

SPOOLED_BYTES = 2**24


class Mapped:
    """An array in a file, mapped afresh for each read so that its pages do not stay resident."""

    def __init__(self, whole: Callable[[], np.ndarray]) -> None:
        self._whole, array = whole, whole()
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, rows: Index) -> np.ndarray:
        if not isinstance(rows, slice):
            size = math.prod(self.shape[1:]) * self.dtype.itemsize
            return gathered(self.__getitem__, rows, piece_rows(size))
        return np.asarray(self._whole())[rows]


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """A .npy file's shape, whether it is in Fortran order, and its type."""
    old = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)


class NpyObject:
    """A .npy object on s3://, read by byte range."""

    def __init__(self, url: str) -> None:
        self.store, self.key = bucket_of(url)
        head = io.BytesIO(self.store.get_range(self.key, start=0, end=2**14))
        self.shape, by_column, self.dtype = _header(head)
        self.offset = head.tell()
        if by_column:
            raise InputError(f"{url} is in Fortran order. Save np.ascontiguousarray(x) instead.")

    def __getitem__(self, rows: Index) -> np.ndarray:
        if not isinstance(rows, slice):
            return gathered(self.__getitem__, rows, chunk_rows(self.shape[1:]))
        start, stop, _ = rows.indices(self.shape[0])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        data = self.store.get_range(
            self.key, start=self.offset + start * size, length=(stop - start) * size
        )
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])


def open_npy(location: str) -> Any:
    """A .npy file that can be indexed by rows."""
    with reading(location, "a .npy array"):
        if is_remote(location):
            return NpyObject(location)
        return Mapped(partial(npy.open_memmap, Path(location).expanduser().absolute(), "r"))


def open_npz(location: str) -> dict[str, Any]:
    """The arrays in a .npz file, by name."""
    with reading(location, "a .npz archive"), zipfile.ZipFile(fetch(location)) as archive:
        return {name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()}


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray | Mapped:
    """An array, in a temporary file if it is large."""
    with archive.open(name) as file:
        shape, by_column, dtype = _header(file)
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize <= SPOOLED_BYTES:
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)
        pieces = iter(partial(file.read, piece_rows(dtype.itemsize) * dtype.itemsize), b"")
        values = Spool(dtype, blocks=(np.frombuffer(piece, dtype) for piece in pieces))
    return Mapped(lambda: values[:].reshape(shape, order="F" if by_column else "C"))


def write_npz(
    path: Path,
    member: str,
    result: Result,
    row: tuple[int, ...],
    dtype: np.dtype,
    others: Iterable[tuple[str, np.ndarray]] = (),
) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(f"{member}.npy", "w", force_zip64=True) as file:
            if result.axis:  # which is not written in order
                with tempfile.TemporaryFile(dir=path.parent) as draft:
                    write_npy(draft, result, row, dtype)
                    draft.seek(0)
                    shutil.copyfileobj(draft, file)
            else:
                write_npy(file, result, row, dtype)
        for name, array in others:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)


def write_npy(file: IO[bytes], result: Result, row: tuple[int, ...], dtype: np.dtype) -> None:
    shape, size = result.shape(row), math.prod(row) * dtype.itemsize
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)
    place = file.tell() if result.axis else 0
    for rows, values in result.blocks:
        for k, layer in enumerate(values):
            if result.axis:
                file.seek(place + k * result.rows * size)
            file.write(np.ascontiguousarray(layer).data)
        place += len(rows) * size
