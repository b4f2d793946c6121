"""AnnData objects and .h5ad files. The features are X, raw, a layer or an embedding in obsm."""

import io
import logging
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sbridge.data import columns
from sbridge.data.dataset import Dataset
from sbridge.data.files import fetch, is_remote, reading
from sbridge.data.frames import convertible
from sbridge.data.names import Labels, expand, listing, locate, without
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Index, Result, Source, float_type, lengthen
from sbridge.errors import InputError

log = logging.getLogger(__name__)


def require_anndata(doing: str) -> Any:
    try:
        import anndata
    except ImportError as error:
        raise InputError(
            f"{doing} needs anndata. Install it with: pip install 'sbridge[anndata]'"
        ) from error
    return anndata


def write_annotated(
    path: Path, data: Dataset, table: pa.Table, ids: int, made: Mapping[str, Any]
) -> None:
    """Write rows as AnnData with a table in obs, whose first `ids` columns only name the rows."""
    anndata, obs = require_anndata(f"Writing {path.name}"), table.to_pandas()
    with warnings.catch_warnings(action="ignore"):  # about anndata's coming defaults
        if isinstance(data.source, Cells):
            cells = data.source.cells[data.indices()].copy()
            for name in obs.columns[ids:]:
                cells.obs[name] = obs[name].to_numpy()
        else:
            cells = anndata.AnnData(obs=obs)
        record = {key: value for key, value in made.items() if value is not None}
        cells.uns["sbridge_fates"] = {**record, "columns": list(obs.columns[ids:])}
        cells.write_h5ad(path)


def read_cells(location: str, group: Any, selection: Selection) -> "Cells":
    """A .h5ad file, or else AnnData in a Zarr `group`, loaded whole."""
    anndata = require_anndata(f"Reading {location}")
    import h5py

    with reading(location, "AnnData"), warnings.catch_warnings(action="ignore"):
        if group is not None:
            return Cells(location, anndata.io.read_elem(group), selection, ".zarr")
        if not is_remote(location):
            return Cells(location, anndata.read_h5ad(location), selection)
        with h5py.File(io.BytesIO(fetch(location))) as file:
            return Cells(location, anndata.io.read_elem(file), selection)


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


class Cells(Source):
    """An AnnData object. A sparse matrix is made dense one chunk at a time."""

    formats = (".h5ad", ".zarr")
    options = ("rep",)

    def __init__(self, name: str, cells: Any, selection: Selection, suffix: str = ".h5ad") -> None:
        self.name, self.rows, self.suffix = name, cells.n_obs, suffix
        self.cells = cells = cells.to_memory() if cells.isbacked else cells
        self.offers = [*["X"] * (cells.X is not None), *cells.obsm, *filter(None, cells.layers)]
        self.offers += ["raw"] * (cells.raw is not None and "raw" not in self.offers)
        asked, self.first = selection.rep or "X", None
        if asked not in self.offers and (cut := re.fullmatch(r"(.+):(\d+)", asked)):
            asked, self.first = cut[1], int(cut[2])
        self.rep = rep = self.offers[locate([asked], self.offers, name, "matrix")[0]]
        self.named = rep not in cells.obsm
        holder = cells.raw if rep == "raw" and self.named and rep not in cells.layers else cells
        self.slot = "obsm" if not self.named else "layers" if rep in cells.layers else rep
        matrix = holder.X if self.slot == rep else getattr(cells, self.slot)[rep]
        self.matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else np.asarray(matrix)
        self.names = [str(gene) for gene in holder.var_names] if self.named else []
        shape, kind = self.matrix.shape, self.matrix.dtype
        if len(shape) != 2 or 0 in shape or kind.kind not in "biuf":
            raise InputError(
                f"{name}: {rep} holds {kind} values of shape {shape}, not rows of numbers. "
                f"Pick one of {listing(self.offers)} with --rep."
            )
        if self.first is not None and (self.named or not 1 <= self.first <= shape[1]):
            raise InputError(
                f"--rep {selection.rep} must name an embedding and how many of its components to "
                f"use, and {rep} has {shape[1]} {'genes' if self.named else 'components'}."
            )
        self.dtype = float_type(kind)
        self.gapless = sparse.issparse(self.matrix) and bool(np.isfinite(self.matrix.data).all())

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        if not self.named:
            rep = f"{self.rep}:{self.first}" if self.first else self.rep
            return Schema(kind="embedding", shape=(self.first or self.matrix.shape[1],), rep=rep)
        genes = self.names
        if selection.columns:
            genes = [genes[i] for i in locate(expand(selection.columns, genes), genes, self.name)]
        if not (genes := without(genes, expand(selection.ignore, genes))):
            raise InputError(f"--ignore leaves {self.name} with no features. Ignore fewer.")
        return Schema(kind="embedding", shape=(len(genes),), columns=tuple(genes), rep=self.rep)

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        if not (self.named and schema.columns):
            own = self.describe(selection, [])
            self.require_shape(own.shape, schema)
            schema = own
        self.schema = schema
        self.features: slice | list[int] = slice(self.first)
        if schema.columns and list(schema.columns) != self.names:
            self.features = locate(schema.columns, self.names, self.name)
        others = without(self.offers, [self.rep])
        hint = f" (--rep picks another: {listing(others)})" if others and not selection.rep else ""
        return [f"{schema.width} features from {self.rep}{hint}"]

    def read(self, rows: Index) -> np.ndarray:
        return np.array(_dense(self.matrix[rows][:, self.features]), self.dtype, order="C")

    def column(self, name: str) -> Labels:
        obs = self.cells.obs
        names = [*obs.columns, *{obs.index.name or "obs_names"} - {*obs.columns}]
        position = locate([name], names, self.name, "obs column")[0]
        series = obs.iloc[:, position] if position < obs.shape[1] else obs.index
        return columns.labels(pa.chunked_array([pa.array(convertible(series))]), ".", typed=True)

    def rebuild(self, result: Result) -> Any:
        pieces = [self._merged(*lengthen(*block)) for block in result.blocks]
        rows, parts = np.concatenate([rows for rows, _ in pieces]), [part for _, part in pieces]
        values = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
        del pieces, parts
        with warnings.catch_warnings(action="ignore"):  # about repeated names, mended below
            cells = self.cells[rows].copy()
        if result.axis:
            name, column = result.axis.column(list(cells.obs.columns), len(rows))
            cells.obs[name] = column
            cells.obs_names = [f"{a}-{b:g}" for a, b in zip(cells.obs_names, column, strict=True)]
        if self.slot == "X":
            cells.X = None
            cells.X = values
        elif self.slot == "raw":
            cells.raw = type(cells)(values, cells.obs[[]], cells.raw.var, varm=dict(cells.raw.varm))
        elif hasattr(before := getattr(cells, self.slot)[self.rep], "iloc"):
            cells.obsm[self.rep] = type(before)(values, cells.obs_names, before.columns)
        else:
            getattr(cells, self.slot)[self.rep] = values
        if result.provenance is not None:
            self._mark(cells, result.provenance)
        return cells

    def _merged(self, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, Any]:
        """These rows of the matrix with new features. Sparse rows stay sparse."""
        positions = np.arange(self.matrix.shape[1])[self.features]
        old = self.matrix[rows].astype(self.dtype)
        if not sparse.issparse(old):
            old[:, positions] = values
            return rows, old
        old.data[np.isin(old.indices, positions)] = 0
        new = sparse.coo_array(values)
        return rows, old + type(old)((new.data, (new.row, positions[new.col])), old.shape)

    def _mark(self, cells: Any, provenance: Mapping[str, Any]) -> None:
        """Record in uns what was translated and how, and what still describes the cells before."""
        new = self.slot if self.slot == self.rep else f"{self.slot}/{self.rep}"
        held = [*["X"] * (cells.X is not None), *["raw"] * (cells.raw is not None)]
        held += [
            f"{slot}/{key}"
            for slot in ("layers", "obsm", "obsp")
            for key in getattr(cells, slot)
            if key
        ]
        stale = [each for each in held if each != new]
        if self.schema.width < self.matrix.shape[1]:
            stale += [f"{new}, but for the {self.schema.width} features of the model"]
        stale += [f"obs/{name}" for name in self.cells.obs.columns]
        record = {key: value for key, value in provenance.items() if value is not None}
        cells.uns["sbridge"] = {**record, "translated": new, "stale": stale}
        log.warning(
            "Only %s is translated. What still describes the cells as they were is listed in "
            "uns['sbridge']['stale']: %s.",
            *(new, listing(stale)),
        )

    def write(self, path: Path, suffix: str, result: Result) -> None:
        cells = self.rebuild(result)
        write = cells.write_h5ad if suffix == ".h5ad" else cells.write_zarr
        with warnings.catch_warnings(action="ignore"):  # about anndata's coming defaults
            write(path, convert_strings_to_categoricals=False)
