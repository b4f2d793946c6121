"""AnnData in a .h5ad file or in Zarr, whose matrices stay there until their rows are needed."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sbridge.data.files import fetch, reading
from sbridge.data.matrices import blocks_of, described, spooled, write_matrix
from sbridge.errors import InputError

SLOTS = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")
BY_CELL = re.compile(r"X|raw/X|(layers|obsm|obsp)/[^/]+")


def require_anndata(doing: str) -> Any:
    try:
        import anndata
    except ImportError as error:
        raise InputError(
            f"{doing} needs anndata. Install it with: pip install 'sbridge[anndata]'"
        ) from error
    return anndata


def quietly() -> AbstractContextManager[Any]:
    """Without anndata's warnings about repeated names and its coming defaults."""
    return warnings.catch_warnings(action="ignore")


class Annotated:
    """An AnnData object, `cells`, that holds all its matrices."""

    def __init__(self, cells: Any) -> None:
        self.cells = cells.to_memory() if cells.isbacked else cells
        self.absent: list[str] = []  # the matrices that have a stand-in, by their paths in a file

    def matrix(self, path: str) -> Any:
        """Something whose rows can be read, from "X", "raw/X", "layers/NAME" and the like."""
        slot, _, key = path.partition("/")
        held = self.cells.raw.X if slot == "raw" else getattr(self.cells, slot)
        held = held[key] if slot not in ("X", "raw") else held
        return held.tocsr() if hasattr(held, "tocsr") else np.asarray(held)

    def outline(self, rows: np.ndarray) -> Any:
        """These cells, with the stand-ins, for `filled` or `write` to complete."""
        with quietly():
            return self.cells[rows].copy()

    def filled(self, cells: Any, rows: np.ndarray, new: Mapping[str, Iterable[Any]]) -> Any:
        """An outline with its matrices. `new` has blocks of rows for some, by path."""
        return _placed(cells, {path: self._rows(path, rows) for path in self.absent} | dict(new))

    def write(
        self, out: Path, suffix: str, cells: Any, rows: np.ndarray, new: Mapping[str, Iterable[Any]]
    ) -> None:
        """As `filled`, but to a file."""
        _save(self.filled(cells, rows, new), out, suffix)

    def _rows(self, path: str, rows: np.ndarray) -> Iterator[Any]:
        for block in blocks_of(self.matrix(path), rows):
            yield block[:, rows] if path.startswith("obsp/") else block


class Stored(Annotated):
    """A .h5ad file, or else a Zarr `group`. Each matrix by cell has an empty one standing in."""

    def __init__(self, location: str, group: Any) -> None:
        anndata, absent = require_anndata(f"Reading {location}"), list[str]()

        def element(read: Any, name: str, elem: Any, *, iospec: Any) -> Any:
            if not (path := name.removeprefix(root.name).lstrip("/")):  # unmarked before 0.8
                return anndata.AnnData(**{x: dispatched(elem[x]) for x in SLOTS if x in elem})
            if not (BY_CELL.fullmatch(path) and (found := described(elem))):
                return read(elem)
            absent.append(path)
            return sparse.csr_matrix(found[0], dtype=np.int8)

        dispatched = partial(anndata.experimental.read_dispatched, callback=element)
        with reading(location, "AnnData"):
            self._location, self._group = location, group
            self._file = fetch(location) if group is None else None
        with self._opened() as root, quietly():
            before_0_7 = hasattr(root["obs"], "dtype") or "raw.X" in root  # another layout
            super().__init__(anndata.read_h5ad(self._file) if before_0_7 else dispatched(root))
        self.absent = absent

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import h5py

        with (
            reading(self._location, "AnnData"),
            h5py.File(self._file) if self._file else nullcontext(self._group) as root,
        ):
            yield root

    def matrix(self, path: str) -> Any:
        if path not in self.absent:
            return super().matrix(path)
        with self._opened() as root:
            return spooled(root[path])

    def write(
        self, out: Path, suffix: str, cells: Any, rows: np.ndarray, new: Mapping[str, Iterable[Any]]
    ) -> None:
        import h5py
        import zarr

        if not new.keys() <= set(self.absent):  # such as a DataFrame in obsm
            cells, new = _placed(cells, new), {}
        _save(cells, out, suffix)
        as_file, every = suffix == ".h5ad", np.array_equal(rows, range(self.cells.n_obs))
        opened: Any = h5py.File if as_file else partial(zarr.open_group, use_consolidated=False)
        with (closing if as_file else nullcontext)(opened(out, mode="r+")) as root:
            for path in self.absent:
                if as_file and self._file and every and path not in new:
                    del root[path]
                    with h5py.File(self._file) as old:
                        root.copy(old[path], path)
                else:
                    write_matrix(root, path, len(rows), new.get(path) or self._rows(path, rows))
        if not as_file:
            with quietly():
                zarr.consolidate_metadata(out)


def _placed(cells: Any, matrices: Mapping[str, Iterable[Any]]) -> Any:
    for path, blocks in matrices.items():
        parts = list(blocks)
        values = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)
        del parts
        slot, _, key = path.partition("/")
        if slot == "X":
            cells.X = None
            cells.X = values
        elif slot == "raw":
            cells.raw = type(cells)(values, cells.obs[[]], cells.raw.var, varm=dict(cells.raw.varm))
        elif hasattr(before := getattr(cells, slot)[key], "iloc"):
            cells.obsm[key] = type(before)(values, cells.obs_names, before.columns)
        else:
            getattr(cells, slot)[key] = values
    return cells


def _save(cells: Any, out: Path, suffix: str) -> None:
    write = cells.write_h5ad if suffix == ".h5ad" else cells.write_zarr
    with quietly():
        write(out, convert_strings_to_categoricals=False)
