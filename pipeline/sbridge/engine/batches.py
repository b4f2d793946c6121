"""A lesson's batches, drawn from memory. A batch depends only on the seed, round and step."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sbridge.core.direction import Direction
from sbridge.core.drift import Drift, Instant
from sbridge.core.randomness import torch_stream
from sbridge.engine.gpu import upload
from sbridge.engine.pairs import Pairs, Shard
from sbridge.methods.lessons import Generation
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round

DRAWN_VALUES = {"cpu": 2**18, "cuda": 2**23}


class Piece(NamedTuple):
    """Points y and the residual's target (groups, rows, d). A group shares one time."""

    y: Tensor
    at: Instant
    context: Tensor | None
    target: Tensor
    weight: Tensor


def _our_groups(problem: Problem, rank: int, world: int) -> tuple[int, int]:
    """The first of a batch's groups that is this rank's, and the first that is the next rank's."""
    total = problem.recipe.train.accumulate * problem.groups
    return total * rank // world, total * (rank + 1) // world


def shards_needed(problem: Problem, generation: Generation, rank: int, world: int) -> range:
    """Piece p of a batch draws on the p-th part of the pairs, so a rank loads only its parts."""
    (first, last), pieces = _our_groups(problem, rank, world), problem.recipe.train.accumulate
    start, stop = first // problem.groups, math.ceil(last / problem.groups)
    return range(generation.shards * start // pieces, math.ceil(generation.shards * stop / pieces))


class Batches:
    """The batches of one lesson.

    `shards` are those at `indices` of a generation of `count`.
    """

    def __init__(
        self,
        problem: Problem,
        drift: Drift,
        direction: Direction,
        shards: Sequence[Shard],
        indices: range,
        count: int,
        pool: Sequence[Shard],
        share: float,
    ) -> None:
        self._problem, self._drift, self._direction = problem, drift, direction
        self._width = problem.bridged.width
        self._fresh = sum(len(shard["x0"]) for shard in shards)
        rows = self._fresh // len(shards)
        self._skipped, self._whole = indices.start * rows, count * rows
        self._share = share if pool else 0.0
        self._pairs = Pairs(drift, direction, [*shards, *pool], problem.recipe.train.flip)

    def steps(self, round_: Round, rank: int, world: int) -> Iterator[tuple[Piece, ...]]:
        """This rank's part of each batch: an even share of its groups. Rank enters no seed."""
        groups, (first, last) = self._problem.groups, _our_groups(self._problem, rank, world)
        pieces = (
            self._pieces(
                round_, piece, slice(max(first - piece * groups, 0), last - piece * groups)
            )
            for piece in range(first // groups, math.ceil(last / groups))
        )
        return zip(*pieces, strict=True)

    def _pieces(self, round_: Round, piece: int, ours: slice) -> Iterator[Piece]:
        """One piece of every batch. Small ones are drawn many steps at once, which is cheaper."""
        values = DRAWN_VALUES[self._pairs.device.type]
        together = max(values // (self._problem.recipe.train.batch * self._width), 1)
        for first in range(0, round_.steps, together):
            count = min(together, round_.steps - first)
            y, t, context, target, weight = self._draw((round_.version, first, piece), count, ours)
            instants = map(Instant._make, zip(*self._drift.at(t), strict=True))
            contexts = [None] * count if context is None else context
            yield from map(Piece, y, instants, contexts, target, weight, strict=True)

    @torch.no_grad()
    def _draw(
        self, position: tuple[int, ...], count: int, ours: slice
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor]:
        recipe, path, pairs = self._problem.recipe, self._problem.interpolant, self._pairs
        seed: tuple[int | str, ...] = (recipe.seed, "batch", self._direction, *position)
        device, stream = pairs.home, torch_stream(pairs.home, *seed)
        size, groups = recipe.train.batch // recipe.train.accumulate, self._problem.groups
        uniform = torch.rand(
            count, 2 * size + groups, generator=stream, device=device, dtype=torch.float64
        )
        which, where, jitter = uniform.split([size, size, groups], 1)
        pooled = len(pairs) - self._fresh
        fresh = (position[-1] + where) * (self._whole / recipe.train.accumulate) - self._skipped
        fresh.clamp_(0, self._fresh - 1)  # against rounding at the ends
        rows = torch.where(which < self._share, self._fresh + where * pooled, fresh).long()
        t = path.training_times((torch.arange(groups, device=device) + jitter) / groups).float()

        if device != pairs.device:
            t, stream = upload(t.numpy(), pairs.device), torch_stream(pairs.device, *seed)
        start, finish, context = pairs[rows.view(count, groups, -1)[:, ours]]
        assert start is not None and finish is not None
        t, whole = t[:, ours, None, None], (count, groups, *start.shape[2:])
        z = torch.randn(whole, generator=stream, device=pairs.device)[:, ours]
        y, target = path.point_and_target(start, finish, t, z)
        target.addcmul_(y, self._drift.base.slope(t), value=-1)
        weight, shade = path.weight(t) / (recipe.train.batch * self._width), self._drift.shade()
        return y, t, context, target, weight if shade is None else weight / shade**2
