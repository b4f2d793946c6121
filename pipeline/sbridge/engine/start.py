"""Version 0: each drift is the Gaussian bridge between the ends' moments."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from sbridge.core.base import GaussianBase, Moments, Pool, centred, covariance
from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.engine.model import LARGEST_ROTATED, Model
from sbridge.engine.rows import RealRows
from sbridge.engine.smoothed import SmoothedRows
from sbridge.methods.drifts import End
from sbridge.methods.networks import Hints
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

DRAWS = 30  # from a law, for each row that it was fitted to
MOST_VALUES = 2**24  # of each end go into its moments


def initial_model(run: Run, problem: Problem) -> Model:
    model, real = Model(problem), SmoothedRows(run, problem)
    rng, size = numpy_stream(problem.recipe.seed, "moments"), problem.bridged.width
    most = max(MOST_VALUES // size, 64)
    if problem.recipe.paired:
        pairs = real.paired(min(real.count("source"), most), rng)
        rows = dict(zip(("source", "target"), pairs, strict=True))
    else:
        rows = {}
        for end in problem.inputs:
            smoothed = any(each.share for each in real.laws[end].values())
            rows[end] = real.draw(end, min(real.count(end) * DRAWS**smoothed, most), rng)
    # Large images are too few here to give each pixel its own moments, so a channel shares them.
    pooled = problem.recipe.network.kind == "unet" and size > LARGEST_ROTATED
    pool = partial(_by_channel, channels=problem.bridged.shape[0] if pooled else size)
    ends = {end: centred(*_tensors(each), pool) for end, each in rows.items()}
    found = [law.directions for laws in real.laws.values() for law, _ in laws.values()]
    directions = torch.cat([torch.empty(0, size), *found])
    for direction in model.directions:
        drift, paired = model.drift(direction), problem.recipe.paired
        start, finish = map(ends.get, direction.ends)
        start, finish, carry = problem.method.drift.base(start, finish, paired, pool)
        moments = (_moments(end, drift.base, pool) for end in (start, finish))
        drift.base.fit(next(moments), next(moments), problem.interpolant.eps, carry)
        problem.network.place(drift, Hints(partial(_draws, real, direction, rng), directions), rng)
    return model


def _tensors(rows: Rows) -> tuple[Tensor, Tensor | None]:
    condition = None if rows.condition is None else torch.from_numpy(rows.condition)
    return torch.from_numpy(rows.values).flatten(1), condition


def _draws(real: RealRows, direction: Direction, rng: np.random.Generator, n: int) -> list[Tensor]:
    return [_tensors(real.draw(end, n, rng))[0] for end in direction.ends]


def _moments(end: End, base: GaussianBase, pool: Pool) -> Moments:
    full, unit = base.basis is not None, torch.ones_like(base.gain).double()
    if end is None:
        return Moments(torch.zeros_like(base.mean0), unit.diag() if full else unit)
    return Moments(end[0], pool(covariance(end[1], full)))


def _by_channel(values: Tensor, channels: int) -> Tensor:
    """Values (..., d), each replaced by the mean of its channel."""
    grouped = values.unflatten(-1, (channels, -1))
    return grouped.mean(-1, keepdim=True).expand_as(grouped).flatten(-2)
