"""A SciPy sparse matrix, which is made dense a chunk at a time and comes back sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from sbridge.data.arrays import Arrays
from sbridge.data.selection import Selection
from sbridge.data.source import Index, Result


class Sparse(Arrays):
    def __init__(self, name: str, matrix: Any, selection: Selection) -> None:
        super().__init__(name, {"": matrix.tocsr()}, ".npy", selection)
        self.gapless = bool(np.isfinite(self.array.data).all())

    def read(self, rows: Index) -> np.ndarray:
        return np.asarray(self.array[rows].toarray(), self.dtype).reshape(-1, *self.schema.shape)

    def rebuild(self, result: Result) -> Any:
        """Several draws or times have a third axis, and so are dense."""
        if result.axis:
            return super().rebuild(result)
        return sparse.vstack([type(self.array)(values[0]) for _, values in result.blocks], "csr")
