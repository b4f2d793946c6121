"""Gradient descent on the matching loss: the optimiser's state, the EMA weights, and the steps."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from sbridge.core.direction import Direction
from sbridge.core.drift import Drift
from sbridge.core.loss import matching_loss
from sbridge.core.muon import orthogonalised
from sbridge.engine.batches import Batches, Piece
from sbridge.engine.graphs import Graphed
from sbridge.engine.model import Model
from sbridge.engine.ranks import GradientSum
from sbridge.errors import RunError
from sbridge.plan.rounds import Round

OPTIMISER = "optimiser/"
MOMENTS = ("exp_avg", "exp_avg_sq", "step")
WARM_STEPS = {"adamw": 30, "muon": 10}
SMALL = 64  # up to this side, products are quicker in float32
MOMENTUM, MUON_SIZE = 0.9, 0.4

Batch = Sequence[Sequence[Piece]]  # each direction's pieces
Map = Callable[..., Iterable[None]]
Number = float | Tensor  # a tensor in a CUDA graph


class Descent:
    """Trains `model`, and keeps `average` following it.

    AdamW is called as a function. Its class would import the compiler, which takes seconds, and
    could not step two directions from two threads.
    """

    def __init__(
        self, model: Model, average: Model, rank: int = 0, world: int = 1, graphs: bool = False
    ) -> None:
        self._model, self._rank, self._world, self._graphs = model, rank, world, graphs
        self._averages = dict[Tensor, Tensor](
            zip(model.parameters(), average.parameters(), strict=True)
        )
        self._moments: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {
            p: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())) for p in self._averages
        }
        self._plain = {p for name, p in model.named_parameters() if not name.endswith(".weight")}
        self.stopping = threading.Event()  # set from another thread to abandon the round

    def run(
        self,
        round_: Round,
        done: int,
        batches: Mapping[Direction, Batches],
        each: Map = map,
        parts: int = 1,
    ) -> dict[str, float]:
        """The round's steps, after `done` earlier ones, and each direction's mean squared error.

        Only these directions are touched, so an idle one's moments and average do not tick.
        `each` takes a step's pieces of work, of which a direction's batch makes `parts`.
        """
        train = self._model.problem.recipe.train
        drifts = [self._model.drift(direction) for direction in batches for _ in range(parts)]
        totals = drifts[0].schedule.new_zeros(len(drifts))
        owed: dict[int, Callable[[], None]] = {}
        take: Callable[..., None] = partial(
            self._step, each, drifts, totals, _parameters(drifts), round_.decay
        )
        if self._world > 1:
            take = partial(self._shared_step, drifts, totals, owed, round_.decay)
        elif self._graphs:
            take = Graphed(take, torch.nn.ModuleList(drifts).zero_grad)
        steps = (
            way.steps(round_, self._rank * parts + part, self._world * parts)
            for way in batches.values()
            for part in range(parts)
        )
        for step, batch in enumerate(zip(*steps, strict=True)):
            if self.stopping.is_set():
                raise RunError(f"Round {round_.version} was abandoned.")
            count, (first, last) = done + step + 1, round_.rates
            warmth = min(count / WARM_STEPS[train.optimiser], 1)
            rate = (first + (last - first) * step / round_.steps) * warmth
            take(batch, rate, max(1 - train.average, 4 / (3 + count)))
        for update in owed.values():
            update()
        if self._world > 1:
            torch.distributed.all_reduce(totals)
        losses = (2 * totals.view(-1, parts).sum(1) / round_.steps).tolist()
        return {f"loss/{direction}": loss for direction, loss in zip(batches, losses, strict=True)}

    def _step(
        self,
        each: Map,
        drifts: list[Drift],
        totals: Tensor,
        parameters: list[torch.nn.Parameter],
        decay: float,
        batch: Batch,
        *numbers: Number,
    ) -> None:
        def learn(drift: Drift, pieces: Sequence[Piece], total: Tensor) -> None:
            for piece in pieces:
                _loss(drift, piece, total).backward()

        list(each(learn, drifts, batch, totals))
        self._update(each, parameters, decay, *numbers)

    def _shared_step(
        self,
        drifts: list[Drift],
        totals: Tensor,
        owed: dict[int, Callable[[], None]],
        decay: float,
        batch: Batch,
        *numbers: float,
    ) -> None:
        """A step of several ranks. A network's update is `owed` until it is next needed.

        So one direction's gradients are summed while the other computes, even when compiling has
        made each backward pass a single operation.
        """
        ways = range(len(drifts))
        for team in [ways] if self._model.problem.recipe.network.shared else [[i] for i in ways]:
            if team[0] in owed:
                owed[team[0]]()
            *early, last = ((drifts[i], piece, totals[i]) for i in team for piece in batch[i])
            for each in early:
                _loss(*each).backward()
            parameters = _parameters([drifts[i] for i in team])
            summing = GradientSum(parameters)
            summing.last_backward(_loss(*last))
            owed[team[0]] = partial(self._update_once_summed, summing, parameters, decay, *numbers)

    def _update_once_summed(
        self, summing: GradientSum, parameters: list[torch.nn.Parameter], *numbers: float
    ) -> None:
        summing.wait()
        self._update(map, parameters, *numbers)

    def _update(
        self,
        each: Map,
        parameters: list[torch.nn.Parameter],
        decay: float,
        rate: Number,
        pull: Number,
    ) -> None:
        train = self._model.problem.recipe.train
        groups: dict[tuple[int, ...] | None, list[Tensor]] = defaultdict(list)
        for p in (p for p in parameters if p.grad is not None):
            is_matrix = train.optimiser == "muon" and p.ndim >= 2 and p not in self._plain
            groups[tuple(sorted((len(p), p[0].numel()))) if is_matrix else None].append(p)

        @torch.no_grad()
        def update(shape: tuple[int, ...] | None, group: list[Tensor]) -> None:
            (self._adamw if shape is None else self._muon)(group, rate, decay)
            averages = [self._averages[p] for p in group]
            if isinstance(pull, Tensor):
                gaps = torch._foreach_sub(group, averages)
                torch._foreach_add_(averages, torch._foreach_mul(gaps, pull))
            else:
                torch._foreach_lerp_(averages, group, pull)
            for parameter in group:
                parameter.grad = None

        list(each(update, groups, groups.values()))

    def _muon(self, weights: list[Tensor], rate: Number, decay: float) -> None:
        """For matrices of one shape, but for transposing. Steps are about as long as AdamW's."""
        gradients, means = (
            [cast(Tensor, p.grad) for p in weights],
            [self._moments[p][0] for p in weights],
        )
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, means, MOMENTUM)
        # Columns may come in any order, and with channels last a kernel's need no copy.
        ahead = [x.movedim(1, -1) for x in gradients]
        flat = [x.flatten(1) for x in ahead]
        side = max(flat[0].shape)
        precision = self._model.drift(Direction.FORWARD).precision if side > SMALL else torch.float
        wide = torch.stack([(x if x.shape[1] == side else x.T).to(precision) for x in flat])
        found = orthogonalised(wide).float().mul_(-MUON_SIZE * side**0.5 * rate)
        steps = [
            (step if x.shape == step.shape else step.T).reshape(kernel.shape).movedim(-1, 1)
            for kernel, x, step in zip(ahead, flat, found, strict=True)
        ]
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, steps)

    def _adamw(self, weights: list[Tensor], rate: Number, decay: float) -> None:
        gradients = [cast(Tensor, p.grad) for p in weights]
        means, squares, counts = map(list, zip(*(self._moments[p] for p in weights), strict=True))
        adamw(
            *(weights, gradients, means, squares, [], counts),
            lr=rate,
            weight_decay=decay,
            beta1=0.9,
            beta2=0.99,
            eps=1e-8,
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """An untrained version has no moments stored."""
        for name, value in self.state().items():
            value.copy_(torch.tensor(arrays.get(name, 0.0)))
        self._model.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{OPTIMISER}{index}/{name}": value
            for index, moments in enumerate(self._moments.values())
            for name, value in zip(MOMENTS, moments, strict=True)
        }


def _parameters(drifts: Sequence[Drift]) -> list[torch.nn.Parameter]:
    return [*dict.fromkeys(p for drift in drifts for p in drift.parameters())]


def _loss(drift: Drift, piece: Piece, total: Tensor) -> Tensor:
    """The piece's loss, which is also added to `total`."""
    residual = drift.residual(piece.y, piece.at, piece.context)
    loss = matching_loss(residual, piece.target, piece.weight)
    total += loss.detach()
    return loss
