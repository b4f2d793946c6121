"""Version 0: each drift is the Gaussian bridge between the ends' moments."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from sbridge.core.base import Moments, centred, covariance
from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.core.spectral import SpectralBase
from sbridge.data.rows import Rows
from sbridge.engine.model import Model
from sbridge.engine.rows import RealRows
from sbridge.engine.smoothed import MOST_ROWS, SmoothedRows
from sbridge.laws.clusters import Clusters
from sbridge.laws.linear import ridge
from sbridge.methods.drifts import End
from sbridge.methods.networks import Hints
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

DRAWS = 30  # from a law, for each row that it was fitted to, unless those are many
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
        for end in Direction.FORWARD.ends:
            count, shares = real.count(end), (each.share for each in real.laws[end].values())
            copies = round(DRAWS * max(shares, default=0)) * (count <= MOST_ROWS)
            drawn = real if copies else RealRows(run, problem)
            rows[end] = drawn.draw(end, min(count * max(copies, 1), most), rng)
    ends = {end: _tensors(each) for end, each in rows.items()}
    spectral = problem.recipe.network.spectral
    split = {
        end: _steadily_centred(*each, problem.bridged.shape[0]) if spectral else centred(*each)
        for end, each in ends.items()
        if end in problem.inputs
    }
    moments = cache(_moments)  # both directions often ask for the same
    for direction in model.directions:
        drift, seen = model.drift(direction), split
        if isinstance(base := drift.base, SpectralBase):
            base.orient(*(x for _, x in split.values()))
            seen = {end: (mean, base.rotate(x)) for end, (mean, x) in split.items()}
        start, finish = map(seen.get, direction.ends)
        start, finish, carry = problem.method.drift.base(start, finish, problem.recipe.paired)
        if start and finish and carry is not None and carry.ndim and base.basis is not None:
            base.cross, errors = ridge(start[1], finish[1])
            finish = finish[0], errors
        form = base.mean0.shape, base.basis is not None
        base.fit(moments(start, *form), moments(finish, *form), problem.interpolant.eps, carry)
        hinted = [ends[end][0] for end in direction.ends]
        islands = _islands(real, problem, direction.ends[1])
        problem.network.place(drift, Hints(hinted, islands, real.directions()), rng)
    return model


def _tensors(rows: Rows) -> tuple[Tensor, Tensor | None]:
    condition = None if rows.condition is None else torch.from_numpy(rows.condition)
    return torch.from_numpy(rows.values).flatten(1), condition


def _islands(real: SmoothedRows, problem: Problem, end: str) -> Callable[[Tensor], Tensor] | None:
    """Only a method that seeks the Schrödinger bridge can start from a part of it."""
    found = real.laws[end].get(()) if problem.method.schedule.coupled else None
    law = found and found.smoothing.law
    return law.islands if isinstance(law, Clusters) else None


def _moments(end: End, means: torch.Size, full: bool) -> Moments:
    if end is None:
        unit = torch.ones(means[1]).double()
        return Moments(torch.zeros(means), unit.diag() if full else unit)
    return Moments(end[0], covariance(end[1], full))


def _steadily_centred(x: Tensor, condition: Tensor | None, channels: int) -> tuple[Tensor, Tensor]:
    """As `centred`, but the mean keeps its pattern only as far as two halves of the rows agree."""

    def parts(rows: slice) -> tuple[Tensor, Tensor]:
        mean = centred(x[rows], None if condition is None else condition[rows])[0]
        level = mean.unflatten(1, (channels, -1)).mean(2).repeat_interleave(size, 1)
        return level, mean - level

    size = x.shape[1] // channels
    level, pattern = parts(slice(None))
    chance = (parts(slice(0, None, 2))[1] - parts(slice(1, None, 2))[1]).square().sum() / 4
    mean = level + pattern * (1 - 3 * chance / (pattern.square().sum() + 1e-30)).clamp(0)
    shift = mean[0] if condition is None else mean[0] + condition.double() @ mean[1:]
    return mean, x - shift.float()
