"""A SciPy sparse matrix, which is made dense a chunk at a time and comes back sparse."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sbridge.data.arrays import Arrays
from sbridge.data.files import fetch, reading
from sbridge.data.selection import Selection
from sbridge.data.source import Index, Result


class Sparse(Arrays):
    def __init__(self, name: str, matrix: Any, selection: Selection, suffix: str = ".npy") -> None:
        super().__init__(name, {"": matrix.tocsr()}, suffix, selection)
        self.gapless = bool(np.isfinite(self.array.data).all())

    def read(self, rows: Index) -> np.ndarray:
        return np.asarray(self.array[rows].toarray(), self.dtype).reshape(-1, *self.schema.shape)

    def rebuild(self, result: Result) -> Any:
        """Several draws or times have a third axis, and so are dense."""
        if result.axis:
            return super().rebuild(result)
        return sparse.vstack([type(self.array)(values[0]) for _, values in result.blocks], "csr")

    def write(self, path: Path, suffix: str, result: Result) -> None:
        if result.axis or not suffix == self.suffix == ".npz":
            return super().write(path, suffix, result)
        with path.open("wb") as file:  # given a name, SciPy would add to it
            sparse.save_npz(file, self.rebuild(result))


def read_sparse(location: str, selection: Selection) -> Sparse:
    """What `scipy.sparse.save_npz` wrote."""
    with reading(location, "a sparse matrix"):
        return Sparse(location, sparse.load_npz(fetch(location)), selection, ".npz")
