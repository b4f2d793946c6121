"""A lesson's pairs, fetched by row number in the drift's own coordinates."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sbridge.core.direction import Direction
from sbridge.core.drift import Drift
from sbridge.engine.gpu import upload

Shard = Mapping[str, np.ndarray]
Entered = tuple[Tensor, Tensor, Tensor | None]  # starts, finishes and contexts


class Pairs:
    """Rows that must be rotated are entered once, and kept on the device.

    Larger ones stay where they were read, so a device holds a batch and never a generation.
    `home` is where the row numbers must be.
    """

    def __init__(
        self, drift: Drift, direction: Direction, shards: Sequence[Shard], flip: bool
    ) -> None:
        self._drift, self._direction, self._flip = drift, direction, flip
        self._shards, self._firsts = shards, np.cumsum([0, *(len(s["x0"]) for s in shards)])
        self.device, self.home = drift.schedule.device, torch.device("cpu")
        self._kept: list[Tensor | None] = []
        if drift.base.basis is not None:
            entered = (self._entered(shard, np.arange(len(shard["x0"]))) for shard in shards)
            parts = zip(*entered, strict=True)
            self._kept = [None if each[0] is None else torch.cat(each) for each in parts]
            self.home = self.device

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, rows: Tensor) -> list[Tensor | None]:
        """The starts, finishes and contexts, each (*rows.shape, ...)."""
        found: Sequence[Tensor | None]
        if self._kept:
            flat = rows.flatten()
            found = [None if x is None else x.index_select(0, flat) for x in self._kept]
        else:
            numbers = rows.flatten().numpy()
            shards = np.searchsorted(self._firsts, numbers, "right") - 1
            within = numbers - self._firsts[shards]
            picked = {
                name: [self._shards[s][name][i] for s, i in zip(shards, within, strict=True)]
                for name in self._shards[0]
            }
            found = self._entered(picked, within)
        return [None if x is None else x.view(*rows.shape, -1) for x in found]

    @torch.no_grad()
    def _entered(
        self, arrays: Mapping[str, np.ndarray | list[np.ndarray]], places: np.ndarray
    ) -> Entered:
        """With `flip`, the rows at odd places in their shards are mirrored."""
        rows = {name: upload(array, self.device) for name, array in arrays.items()}
        ends = list(self._direction.order(rows["x0"], rows["x1"]))
        if self._flip:
            odd = upload(places % 2, self.device)[:, None, None, None] > 0
            ends = [torch.where(odd, x.flip(-1), x) for x in ends]
        start, finish = (x.reshape(len(x), -1) for x in ends)
        given = self._drift.given(rows.get("condition"), start)
        return given.enter(start, 0), given.enter(finish, 1), given.context
