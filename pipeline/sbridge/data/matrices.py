"""AnnData's matrices in HDF5 or Zarr, dense or sparse, read and written a block at a time."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sbridge.data.spool import Index, Spool, chunk_rows, piece_rows

SPARSE = ("csr_matrix", "csc_matrix")
ENTRY_BYTES = 8
CHUNK_ENTRIES = 2**16  # of a sparse matrix that is written


class SparseSpool:
    """As `Spool`, for the rows of a CSR matrix."""

    def __init__(self, dtype: Any, width: int, blocks: Iterable[Any]) -> None:
        self.dtype, self.data = np.dtype(dtype), Spool(dtype)
        self._columns = Spool(np.int32 if width < 2**31 else np.int64)
        self._starts = Spool(np.int64, blocks=[[0]])
        for block in blocks:
            self._starts.append(block.indptr[1:].astype(np.int64) + self.data.shape[0])
            self.data.append(block.data)
            self._columns.append(block.indices)
        self.shape = (self._starts.shape[0] - 1, width)

    def __getitem__(self, rows: Index) -> sparse.csr_matrix:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        firsts, lasts = self._starts[rows], self._starts[rows + 1]
        starts = np.r_[0, np.cumsum(lasts - firsts)]
        at: Index = slice(firsts[0], lasts[-1])
        if (firsts[1:] != lasts[:-1]).any():
            at = np.repeat(firsts - starts[:-1], lasts - firsts) + np.arange(starts[-1])
        entries = np.array(self.data[at]), np.array(self._columns[at]), starts
        return sparse.csr_matrix(entries, (len(rows), self.shape[1]))


def described(node: Any) -> tuple[tuple[int, ...], np.dtype] | None:
    """The shape and type of a stored matrix of numbers, or None if it is anything else."""
    kind = node.attrs.get("encoding-type")
    if not (kind in SPARSE or hasattr(node, "dtype")):
        return None
    shape = tuple(map(int, node.attrs["shape"] if kind in SPARSE else node.shape))
    dtype = (node["data"] if kind in SPARSE else node).dtype
    return (shape, dtype) if len(shape) == 2 and all(shape) and dtype.kind in "biuf" else None


def spooled(node: Any) -> Spool | SparseSpool:
    """A copy of a stored matrix in the temporary folder, from which any rows are quick to read."""
    kind = node.attrs.get("encoding-type")
    if kind not in SPARSE:
        (rows, width), tall = node.shape, (node.chunks or [1])[0]
        step = piece_rows(width * node.dtype.itemsize)
        step = math.ceil(step / tall) * tall if tall < 8 * step else 8 * step  # of whole chunks
        return Spool(node.dtype, (width,), (node[i : i + step] for i in range(0, rows, step)))
    (rows, width), dtype = map(int, node.attrs["shape"]), node["data"].dtype
    if kind == "csr_matrix":
        return SparseSpool(dtype, width, (block for _, block in _stretches(node, rows, width)))

    def slab(first: int, block: Any) -> sparse.csr_matrix:
        block = block.T.tocsr()
        return sparse.csr_matrix((block.data, block.indices + first, block.indptr), (rows, width))

    # Slabs of columns are kept by rows, one under another, and then laid side by side.
    slabs = SparseSpool(dtype, width, (slab(*each) for each in _stretches(node, width, rows)))
    step = piece_rows(ENTRY_BYTES * (1 + slabs.data.shape[0] / rows))

    def joined(first: int) -> sparse.csr_matrix:
        tops, count = range(first, slabs.shape[0], rows), min(step, rows - first)
        every = sparse.vstack([slabs[top : top + count] for top in tops], "coo")
        return sparse.csr_matrix((every.data, (every.row % count, every.col)), (count, width))

    return SparseSpool(dtype, width, map(joined, range(0, rows, step)))


def _stretches(node: Any, lines: int, across: int) -> Iterator[tuple[int, sparse.csr_matrix]]:
    """Consecutive rows of a CSR matrix, or columns of a CSC one, after the number of the first."""
    starts = node["indptr"][:]
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], piece_rows(ENTRY_BYTES)))
    for first, last in pairwise(np.unique([0, *cuts, lines]).tolist()):
        at = slice(int(starts[first]), int(starts[last]))
        entries = node["data"][at], node["indices"][at], starts[first : last + 1] - at.start
        block = sparse.csr_matrix(entries, (last - first, across))
        block.check_format()
        yield first, block


def all_finite(matrix: Any) -> bool:
    values = matrix if isinstance(matrix, Spool | np.ndarray) else matrix.data
    step = chunk_rows(values.shape[1:])
    return all(np.isfinite(values[i : i + step]).all() for i in range(0, values.shape[0], step))


def blocks_of(matrix: Spool | SparseSpool, rows: np.ndarray) -> Iterator[Any]:
    held = matrix.data.shape[0] / matrix.shape[0] if isinstance(matrix, SparseSpool) else None
    step = piece_rows(ENTRY_BYTES * (matrix.shape[1] if held is None else 1 + held))
    return (matrix[rows[first : first + step]] for first in range(0, len(rows), step))


def write_matrix(group: Any, name: str, rows: int, blocks: Iterable[Any]) -> None:
    """Write blocks of rows in AnnData's layout, as an array or as CSR, over what is there."""
    del group[name]
    node, start = None, 0
    for block in blocks:
        if node is None:
            node = _created(group, name, (rows, block.shape[1]), block)
        stop = start + block.shape[0]
        if sparse.issparse(block):
            held = node["data"].shape[0]
            node["indptr"][start + 1 : stop + 1] = block.indptr[1:].astype(np.int64) + held
            for array, values in ((node["data"], block.data), (node["indices"], block.indices)):
                array.resize((held + len(values),))
                array[held:] = values
        else:
            node[start:stop] = block
        start = stop


def _created(group: Any, name: str, shape: tuple[int, int], like: Any) -> Any:
    def array(path: str, shape: tuple[int, ...], dtype: Any, chunks: tuple[int, ...]) -> Any:
        if hasattr(group, "create_array"):
            return group.create_array(path, shape=shape, dtype=dtype, chunks=chunks)
        growing = {} if all(shape) else {"maxshape": (None,), "chunks": chunks}
        return group.create_dataset(path, shape, dtype, **growing)

    if not sparse.issparse(like):
        node = array(name, shape, like.dtype, (min(chunk_rows(shape[1:]), shape[0]), shape[1]))
        node.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        return node
    node = group.create_group(name)
    node.attrs.update({"encoding-type": SPARSE[0], "encoding-version": "0.1.0", "shape": shape})
    index = np.int32 if math.prod(shape) < 2**31 else np.int64
    array(f"{name}/indptr", (shape[0] + 1,), index, (CHUNK_ENTRIES,))
    array(f"{name}/indices", (0,), index, (CHUNK_ENTRIES,))
    array(f"{name}/data", (0,), like.dtype, (CHUNK_ENTRIES,))
    return node
