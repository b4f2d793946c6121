"""Gradient descent on the matching loss: the optimiser's state, the EMA weights, and the steps."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from sbridge.core.direction import Direction
from sbridge.core.loss import matching_loss
from sbridge.core.muon import orthogonalised
from sbridge.engine.batches import Batches
from sbridge.engine.model import Arrays, Model
from sbridge.errors import RunError
from sbridge.plan.rounds import Round

OPTIMISER = "optimiser/"
MOMENTS = ("exp_avg", "exp_avg_sq", "step")
WARM_STEPS = {"adamw": 30, "muon": 10}
SMALL = 64  # up to this side, products are quicker in float32
MOMENTUM, MUON_SIZE = 0.9, 0.4


class Descent:
    """Trains `model`, and keeps `average` following it.

    AdamW is called as a function. Its class would import the compiler, which takes seconds, and
    could not step two directions from two threads.
    """

    def __init__(self, model: Model, average: Model, rank: int = 0, world: int = 1) -> None:
        self._model, self._rank, self._world = model, rank, world
        self._averages = dict(zip(model.parameters(), average.parameters(), strict=True))
        self._moments: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {
            p: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())) for p in self._averages
        }
        self._plain = {p for name, p in model.named_parameters() if not name.endswith(".weight")}
        self.stopping = threading.Event()  # set from another thread to abandon the round

    def run(
        self, round_: Round, done: int, batches: Mapping[Direction, Batches]
    ) -> dict[str, float]:
        """The round's steps, after `done` earlier ones, and each direction's mean squared error.

        Only these directions are touched, so an idle one's moments and average do not tick.
        """
        train = self._model.problem.recipe.train
        drifts = [self._model.drift(direction) for direction in batches]
        parameters = [*dict.fromkeys(p for drift in drifts for p in drift.parameters())]
        totals = parameters[0].new_zeros(len(batches))
        steps = (each.steps(round_, self._rank, self._world) for each in batches.values())
        for step, batch in enumerate(zip(*steps, strict=True)):
            if self.stopping.is_set():
                raise RunError(f"Round {round_.version} was abandoned.")
            for drift, pieces, total in zip(drifts, batch, totals, strict=True):
                for piece in pieces:
                    residual = drift.residual(piece.y, piece.at, piece.context)
                    loss = matching_loss(residual, piece.target, piece.weight)
                    loss.backward()
                    total += loss.detach()
            count, (first, last) = done + step + 1, round_.rates
            warmth = min(count / WARM_STEPS[train.optimiser], 1)
            rate = (first + (last - first) * step / round_.steps) * warmth
            self._update(parameters, rate, max(1 - train.average, 4 / (3 + count)))
        self._sum_over_ranks([totals])
        losses = (2 * totals / round_.steps).tolist()
        return {f"loss/{direction}": loss for direction, loss in zip(batches, losses, strict=True)}

    @torch.no_grad()
    def _update(self, parameters: list[torch.nn.Parameter], rate: float, pull: float) -> None:
        reached = {p: p.grad for p in parameters if p.grad is not None}
        weights, gradients = list[Tensor](reached), list(reached.values())
        self._sum_over_ranks(gradients)
        train = self._model.problem.recipe.train
        groups: dict[tuple[int, ...] | None, list[Tensor]] = defaultdict(list)
        for p in reached:
            is_matrix = train.optimiser == "muon" and p.ndim == 2 and p not in self._plain
            groups[tuple(sorted(p.shape)) if is_matrix else None].append(p)
        for shape, group in groups.items():
            (self._adamw if shape is None else self._muon)(group, rate, train.weight_decay)
        torch._foreach_lerp_([self._averages[p] for p in reached], weights, pull)
        for parameter in reached:
            parameter.grad = None

    def _muon(self, weights: list[Tensor], rate: float, decay: float) -> None:
        """For matrices of one shape, but for transposing. Steps are about as long as AdamW's."""
        gradients, means = (
            [cast(Tensor, p.grad) for p in weights],
            [self._moments[p][0] for p in weights],
        )
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        ahead = torch._foreach_lerp(gradients, means, MOMENTUM)
        wide = torch.stack([x if len(x) <= len(x.T) else x.T for x in ahead])
        precision = self._model.drift(Direction.FORWARD).precision
        found = orthogonalised(wide, precision if wide.shape[2] > SMALL else torch.float32)
        steps = [x if len(p) <= len(p.T) else x.T for p, x in zip(weights, found, strict=True)]
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, steps, alpha=-MUON_SIZE * rate * wide.shape[2] ** 0.5)

    def _adamw(self, weights: list[Tensor], rate: float, decay: float) -> None:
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

    def _sum_over_ranks(self, tensors: list[Tensor]) -> None:
        """One flat sum in a fixed order, so that a restart cannot change the rounding."""
        if self._world > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            torch.distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def state(self) -> Arrays:
        return {name: value.cpu().numpy() for name, value in self._named_moments().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """An untrained version has no moments stored."""
        for name, value in self._named_moments().items():
            value.copy_(torch.tensor(arrays.get(name, 0.0)))
        self._model.zero_grad()

    def _named_moments(self) -> dict[str, Tensor]:
        return {
            f"{OPTIMISER}{index}/{name}": value
            for index, moments in enumerate(self._moments.values())
            for name, value in zip(MOMENTS, moments, strict=True)
        }
