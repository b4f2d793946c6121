"""AnnData objects and .h5ad files. The features are X, raw, a layer or an embedding in obsm."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sbridge.data import columns
from sbridge.data.annotated import Annotated, quietly, require_anndata
from sbridge.data.dataset import Dataset
from sbridge.data.frames import convertible
from sbridge.data.matrices import all_finite
from sbridge.data.names import Labels, expand, listing, locate, without
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Index, Result, Source, float_type, lengthen
from sbridge.errors import InputError

log = logging.getLogger(__name__)


def write_annotated(
    path: Path, data: Dataset, table: pa.Table, ids: int, made: Mapping[str, Any]
) -> None:
    """Write rows as AnnData with a table in obs, whose first `ids` columns only name the rows."""
    anndata, obs = require_anndata(f"Writing {path.name}"), table.to_pandas()
    if isinstance(data.source, Cells):
        held = data.source.held
        cells = held.outline(data.indices())
        for name in obs.columns[ids:]:
            cells.obs[name] = obs[name].to_numpy()
    else:
        with quietly():
            held = Annotated(cells := anndata.AnnData(obs=obs))
    record = {key: value for key, value in made.items() if value is not None}
    cells.uns["sbridge_fates"] = {**record, "columns": list(obs.columns[ids:])}
    cells.strings_to_categoricals()
    held.write(path, ".h5ad", cells, data.indices(), {})


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


class Cells(Source):
    """A sparse matrix is made dense one chunk at a time."""

    formats = (".h5ad", ".zarr")
    options = ("rep",)

    def __init__(
        self, name: str, held: Annotated, selection: Selection, suffix: str = ".h5ad"
    ) -> None:
        self.held, self.cells = held, (cells := held.cells)
        self.name, self.rows, self.suffix = name, cells.n_obs, suffix
        self.offers = [*["X"] * (cells.X is not None), *cells.obsm, *filter(None, cells.layers)]
        self.offers += ["raw"] * (cells.raw is not None and "raw" not in self.offers)
        asked, self.first = selection.rep or "X", None
        if asked not in self.offers and (cut := re.fullmatch(r"(.+):(\d+)", asked)):
            asked, self.first = cut[1], int(cut[2])
        self.rep = rep = self.offers[locate([asked], self.offers, name, "matrix")[0]]
        self.named = rep not in cells.obsm
        holder = cells.raw if rep == "raw" and self.named and rep not in cells.layers else cells
        self.slot = "obsm" if not self.named else "layers" if rep in cells.layers else rep
        self.path = {"X": "X", "raw": "raw/X"}.get(self.slot, f"{self.slot}/{rep}")
        self.matrix = held.matrix(self.path)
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
        self.gapless = all_finite(self.matrix)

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
        return self.held.filled(*self._translated(result))

    def write(self, path: Path, suffix: str, result: Result) -> None:
        self.held.write(path, suffix, *self._translated(result))

    def _translated(self, result: Result) -> tuple[Any, np.ndarray, dict[str, Iterator[Any]]]:
        """The outline of the result, the input's row behind each of its cells, and its matrix."""
        rows = np.repeat(result.indices, len(result.axis.values) if result.axis else 1)
        cells = self.held.outline(rows)
        if result.axis:
            name, column = result.axis.column(list(cells.obs.columns), len(rows))
            cells.obs[name] = column
            cells.obs_names = [f"{a}-{b:g}" for a, b in zip(cells.obs_names, column, strict=True)]
        if result.provenance is not None:
            self._mark(cells, result.provenance)
        return cells, rows, {self.path: (self._merged(*lengthen(*x)) for x in result.blocks)}

    def _merged(self, rows: np.ndarray, values: np.ndarray) -> Any:
        """These rows of the matrix with new features. Sparse rows stay sparse."""
        positions = np.arange(self.matrix.shape[1])[self.features]
        old = self.matrix[rows].astype(self.dtype)
        if not sparse.issparse(old):
            old[:, positions] = values
            return old
        old.data[np.isin(old.indices, positions)] = 0
        new = sparse.coo_array(values)
        return old + type(old)((new.data, (new.row, positions[new.col])), old.shape)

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
