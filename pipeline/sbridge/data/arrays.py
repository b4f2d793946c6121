"""Arrays and tensors, .npy, .npz and Zarr. Files are read a block at a time."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sbridge.data.files import ARRAYS, bucket_of, is_remote, reading
from sbridge.data.names import Labels, listing, locate
from sbridge.data.npy import open_npy, open_npz, write_npy, write_npz
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Index, Result, Source, float_type
from sbridge.data.spool import chunk_rows
from sbridge.errors import InputError

log = logging.getLogger(__name__)


class Arrays(Source):
    """An array of features, alone or among named arrays that can label its rows."""

    formats = ARRAYS

    def __init__(
        self, name: str, members: Mapping[str, Any], suffix: str, selection: Selection
    ) -> None:
        self.name, self.members, self.suffix = name, members, suffix
        self.member = self._choose(selection.rep)
        self.array = members[self.member]
        self.attributes: dict[str, Any] = {}
        self.tensor: Any = None
        if self.array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {self.array.dtype} values. Save real numbers instead.")
        if not self.array.shape or 0 in self.array.shape:
            raise InputError(f"{name} has shape {self.array.shape}. Give it rows of numbers.")
        self.rows, self.dtype = self.array.shape[0], float_type(self.array.dtype)
        self.options = ("rep",) if self.member else ()
        self.gapless = self.array.dtype.kind != "f"

    def widen(self) -> None:
        super().widen()
        self.tensor = None if self.tensor is None else self.tensor.double()

    def _choose(self, rep: str | None) -> str:
        names = list(self.members)
        if names == [""] or (len(names) == 1 and rep is None):
            return names[0]
        if rep is not None:
            return names[locate([rep], names, self.name, "array")[0]]
        matrices = [name for name in names if len(self.members[name].shape) > 1]
        if len(matrices) != 1:
            raise InputError(f"{self.name} holds the arrays {listing(names)}. Pick one with --rep.")
        return matrices[0]

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        rep = self.member if len(self.members) > 1 else None
        return Schema(kind="array", shape=self.array.shape[1:] or (1,), rep=rep)

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        self.require_shape(self.array.shape[1:] or (1,), schema)
        self.schema = schema
        return [f"values taken in order as {listing(schema.columns)}"] if schema.columns else []

    def read(self, rows: Index) -> np.ndarray:
        with reading(self.name, "an array"):
            values = self.array[rows]
        # A copy, so that nothing downstream can alter the caller's own array.
        return np.array(values, self.dtype, order="C").reshape(-1, *self.schema.shape)

    def column(self, name: str) -> Labels:
        names = [key for key, array in self.members.items() if key and array.shape == (self.rows,)]
        return Labels.of(self.members[names[locate([name], names, self.name)[0]]][:])

    def rebuild(self, result: Result) -> Any:
        values = result.gather()[1].reshape(result.shape(self.array.shape[1:]))
        if self.tensor is None:
            return values
        return self.tensor.new_tensor(values)

    def write(self, path: Path, suffix: str, result: Result) -> None:
        row, member = self.array.shape[1:], self.member
        if suffix == ".npy" or not member:
            write_array(path, suffix, result, row, self.dtype, self.attributes)
            return

        def sibling(name: str) -> np.ndarray:
            array = self.members[name]
            array = np.asarray(array[:] if array.shape else array[...])
            cut = result.rows < self.rows and array.shape[:1] == (self.rows,)
            return array[result.indices] if cut else array

        others = [name for name in self.members if name != member]
        if suffix == ".npz":
            siblings = ((name, sibling(name)) for name in others)
            write_npz(path, member, result, row, self.dtype, siblings)
            return
        import zarr

        group = zarr.create_group(path, attributes=self.attributes)
        if "/" in member:
            group.create_group(member.rpartition("/")[0])
        write_array(path / member, suffix, result, row, self.dtype, _attributes(self.array))
        for name in others:
            array, attributes = sibling(name), _attributes(self.members[name])
            group.create_array(name, data=array, attributes=attributes, **_unfilled(array.dtype))


def _unfilled(dtype: np.dtype) -> dict[str, Any]:
    """Zarr settings under which an absent chunk is always a lost one, and reads as NaN."""
    fill = {"fill_value": np.nan} if dtype.kind == "f" else {}
    return {"config": {"write_empty_chunks": True}, **fill}


def _attributes(node: Any) -> dict[str, Any]:
    return dict(getattr(node, "attrs", {}))


def write_array(
    path: Path,
    suffix: str,
    result: Result,
    row: tuple[int, ...],
    dtype: np.dtype,
    attributes: dict[str, Any] | None = None,
) -> None:
    """Write the values alone, as (n, *row) or (K, n, *row)."""
    shape, start = result.shape(row), 0
    if suffix == ".npz":
        write_npz(path, "x", result, row, dtype)
    elif suffix == ".npy":
        with path.open("wb") as file:
            write_npy(file, result, row, dtype)
    else:
        import zarr

        chunks = (*([1] if result.axis else []), min(chunk_rows(row), result.rows), *row)
        array = zarr.create_array(
            path, shape=shape, chunks=chunks, dtype=dtype, attributes=attributes, **_unfilled(dtype)
        )
        for rows, values in result.blocks:
            span, values = slice(start, start + len(rows)), values.reshape(-1, len(rows), *row)
            array[(slice(None), span) if result.axis else span] = (
                values if result.axis else values[0]
            )
            start += len(rows)


def from_memory(obj: Any, name: str, selection: Selection) -> Arrays:
    """An array, a tensor or nested lists."""
    tensor = None
    with reading(name, "an array"):
        if hasattr(obj, "detach"):
            tensor = obj.new_empty(0) if obj.is_floating_point() else obj.new_empty(0).float()
            obj = obj.detach().cpu()
            obj = (obj.float() if obj.element_size() < 4 else obj).numpy()
        if hasattr(obj, "tocsr"):
            from sbridge.data.sparse import Sparse

            return Sparse(name, obj, selection)
        if np.ma.is_masked(obj):
            obj = obj.astype(float_type(obj.dtype)).filled(np.nan)
        source = Arrays(name, {"": np.asarray(obj)}, ".npy", selection)
    source.tensor = tensor
    return source


def from_numpy(location: str, suffix: str, selection: Selection) -> Arrays:
    """A .npy or .npz file."""
    members = {"": open_npy(location)} if suffix == ".npy" else open_npz(location)
    if {"format", "shape", "data"} <= members.keys():
        from sbridge.data.sparse import read_sparse

        return read_sparse(location, selection)
    return Arrays(location, members, suffix, selection)


def open_zarr(location: str) -> Any:
    """A Zarr array or group, for reading."""
    import zarr
    from zarr.storage import ObjectStore

    with reading(location, "Zarr"):
        if not is_remote(location):
            return zarr.open(Path(location).absolute(), mode="r")
        store, key = bucket_of(location)
        return zarr.open(ObjectStore(store, read_only=True), path=key, mode="r")


def note_absent_chunks(location: str, array: Any) -> None:
    """Zarr leaves out a chunk that holds only the fill value, so a lost one looks the same."""
    with reading(location, "Zarr"):
        absent = array.nchunks - array.nchunks_initialized
    if absent > 0:
        log.warning(
            "%s lacks %d of its %d chunks, which are read as %s. That is right only if they held "
            "nothing else: check that it was written and copied whole.",
            *(location, absent, array.nchunks, array.fill_value or 0),
        )


def from_zarr(location: str, node: Any, selection: Selection) -> Arrays:
    """A Zarr array, or the arrays in a group."""
    with reading(location, "Zarr"):
        found = node.members(max_depth=8) if hasattr(node, "members") else [("", node)]
        members = {name: item for name, item in sorted(found) if hasattr(item, "shape")}
    source = Arrays(location, members, ".zarr", selection)
    source.attributes = _attributes(node)
    note_absent_chunks(location, source.array)
    return source
