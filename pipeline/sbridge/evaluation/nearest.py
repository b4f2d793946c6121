"""The real rows nearest to translated ones, which lend them a label, a name or a place."""

from dataclasses import replace

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.spaces.frame import Frame

NEIGHBOURS = 5
APART = 1e4  # of the frame's units, between conditions


class Nearest:
    """Distances are in sigma's units, and inside the frame's subspace if it has one."""

    def __init__(self, frame: Frame, real: list[Dataset], end: str, alike: bool = False) -> None:
        """With `alike`, a row's neighbours are of its class."""
        from sklearn.neighbors import NearestNeighbors

        self._frame, self._end, self._alike = frame, end, alike
        points = np.concatenate([self._points(rows) for data in real for rows in data.chunks()])
        self._centre = points.mean(0)
        self._index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(points)))
        self._index.fit(points - self._centre)

    def __call__(self, rows: Rows) -> np.ndarray:
        """Positions (n, k) among the real rows."""
        points = self._points(rows) - self._centre
        return np.asarray(self._index.kneighbors(points, return_distance=False))

    def _points(self, rows: Rows) -> np.ndarray:
        frame = self._frame
        x = frame.projected(frame.scored(rows.values, self._end)).reshape(len(rows), -1)
        if self._alike and rows.condition is not None:
            x = np.column_stack([x, APART * frame.unit * rows.condition.argmax(1)])
        return x.astype(np.float64)


def some(data: Dataset, positions: np.ndarray) -> Dataset:
    return replace(data, keep=data.indices()[positions])


def weights_of(data: Dataset) -> np.ndarray:
    return np.ones(data.rows) if data.weight is None else data.weight[data.indices()].astype(float)
