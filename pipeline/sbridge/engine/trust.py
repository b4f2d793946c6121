"""How much of what a network has learnt holds for rows that it never saw.

The matching loss is a parabola in a factor on the network's output. On training rows its least is
at 1. On pairs that end on held-out rows it is lower, by as much as the network has memorised.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import normal_like, torch_stream
from sbridge.data.rows import Rows
from sbridge.engine.gpu import upload
from sbridge.engine.model import Model
from sbridge.engine.smoothed import SmoothedRows
from sbridge.engine.transport import piece_rows, transport
from sbridge.methods.samplers import Sampling
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

PAIRS, TIMES = 600, 6
FEWEST_ROWS = 8  # of a smoothed fit. Known pairs are memorised at once, so there any will do
# The loss's least leaves results too smooth. This multiple of it keeps five sixths of the gain.
BOLDNESS = math.sqrt(2)
DOUBTED_ROWS = 1000  # from more, even a correction too faint to prove is more likely real
LEAST, LEAST_IN_DOUBT, UNTRAINED = 0.01, 0.4, 1e-12


def regresses(problem: Problem) -> bool:
    """Whether the network learns from known pairs alone."""
    return problem.recipe.paired and problem.method.schedule.lessons is None


def fade(run: Run, model: Model, held: Mapping[str, Rows]) -> dict[str, float]:
    """Scale each direction's network by its trust, which is returned as a metric."""
    problem, network = model.problem, model.problem.recipe.network
    iterates = problem.method.schedule.coupled and (network.kind == "mlp" or network.spectral)
    guarded = regresses(problem) or (iterates and run.header["asked"].get("smoothing") != 0)
    if not guarded or (network.shared and network.kind == "mlp"):
        return {}
    real = SmoothedRows(run, problem)
    laws = [law for end in real.laws.values() for law, _ in end.values()]
    few = min(map(real.count, problem.inputs)) < DOUBTED_ROWS
    plain = few and bool(laws) and all(law.is_plain for law in laws)
    factors = [_trust(*_best_factor(model, way, held), plain) for way in model.directions]
    if network.shared:  # or the errors that the directions share would not cancel in their flow
        factors = [min(factors)] * len(factors)
    for way, factor in zip(model.directions, factors, strict=True):
        model.drift(way).fade(factor)
    return {f"trust/{way}": x for way, x in zip(model.directions, factors, strict=True)}


def _trust(best: float, error: float, plain: bool) -> float:
    """Doubt counts for a network that may draw shapes, and against one between two ellipses."""
    factor = min(max(BOLDNESS * (best + error), LEAST), 1)
    return min(factor, max(BOLDNESS * (best - 2 * error), LEAST_IN_DOUBT)) if plain else factor


@torch.no_grad()
def _best_factor(
    model: Model, direction: Direction, held: Mapping[str, Rows]
) -> tuple[float, float]:
    """Up to 1, and its standard error. Without known pairs, the opposite drift makes them."""
    drift, recipe = model.drift(direction), model.problem.recipe
    device, path = drift.schedule.device, drift.interpolant
    most = min(PAIRS, piece_rows(device, len(drift.base.gain)))
    n = min(most, *map(len, held.values()))
    if n < (2 if regresses(model.problem) else FEWEST_ROWS):
        return 1, 0
    stream = torch_stream(device, recipe.seed, "trust", direction)
    start, finish = (held[end][np.tile(np.arange(n), most // n)] for end in direction.ends)
    if not regresses(model.problem):
        sampling = Sampling(recipe.sampler.steps)
        start = finish.holding(transport(model, direction.opposite, finish, sampling, stream)[0])
    x0, x1 = (upload(rows.values, device).flatten(1) for rows in (start, finish))
    given = drift.given(None if start.condition is None else upload(start.condition, device), x0)
    y0, y1 = given.enter(x0, 0)[None], given.enter(x1, 1)[None]
    context = None if given.context is None else given.context[None]
    times = path.training_times((torch.arange(TIMES, device=device) + 0.5) / TIMES)
    sums = y0.new_zeros(2, len(x0))
    for t in times.view(-1, 1, 1, 1):
        at, z = drift.at(t), normal_like(y0, stream)
        for noise in (z, -z):  # whose effects mostly cancel
            y, target = path.point_and_target(y0, y1, t, noise)
            learnt = drift.learnt(y, at, context)
            wanted = target - drift.base.slope(t) * y - drift.branched(y, at)
            sums += (path.weight(t) * learnt * torch.cat([wanted, learnt])).sum(2)
    gains, sizes = sums.view(2, -1, n).sum(1).double()
    if not UNTRAINED < sizes.mean() < math.inf:
        return 1, 0
    best = gains.sum() / sizes.sum()
    return min(float(best), 1), float((gains - best * sizes).std() * math.sqrt(n) / sizes.sum())
