"""How much of what a vector network has learnt holds for rows that it never saw.

The matching loss is a parabola in a factor on the network's output. On training rows its least is
at 1. On pairs that end on held-out rows it is lower, by as much as the network has memorised.
"""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch

from sbridge.core.direction import Direction
from sbridge.core.mlp import VectorDrift
from sbridge.core.randomness import normal_like, torch_stream
from sbridge.data.rows import Rows
from sbridge.engine.gpu import upload
from sbridge.engine.model import Model
from sbridge.engine.smoothed import SmoothedRows
from sbridge.engine.transport import transport
from sbridge.methods.samplers import Sampling
from sbridge.storage.run import Run

FEWEST_ROWS, PAIRS, TIMES = 8, 600, 6
# The loss's least leaves results too smooth. This multiple of it keeps five sixths of the gain.
BOLDNESS = math.sqrt(2)
LEAST, UNTRAINED = 0.4, 1e-12


def fade(run: Run, model: Model, held: Mapping[str, Rows]) -> dict[str, float]:
    """Scale each direction's network by its trust, which is returned as a metric."""
    problem, recipe = model.problem, model.problem.recipe
    guarded = recipe.smoothing and problem.method.schedule.coupled
    if not guarded or recipe.network.kind != "mlp" or recipe.network.shared:
        return {}
    # Doubt counts against a network between two ellipses, and for one that may have sharp shapes.
    laws = [
        each.smoothing for end in SmoothedRows(run, problem).laws.values() for each in end.values()
    ]
    lean = -1 if laws and all(law.is_plain for law in laws) else 1
    found = {way: _trust(model, way, held[way.ends[1]], lean) for way in Direction}
    for way, factor in found.items():
        cast(VectorDrift, model.drift(way)).fade(factor)
    return {f"trust/{way}": factor for way, factor in found.items()}


@torch.no_grad()
def _trust(model: Model, direction: Direction, held: Rows, lean: int) -> float:
    """The factor for a direction's network, `lean` standard errors from its estimate.

    `held` are rows of its finish, which never trained.
    """
    if len(held) < FEWEST_ROWS:
        return 1.0
    drift, recipe = cast(VectorDrift, model.drift(direction)), model.problem.recipe
    device, path, n = drift.schedule.device, drift.interpolant, min(len(held), PAIRS)
    stream = torch_stream(device, recipe.seed, "trust", direction)
    ends = held[np.tile(np.arange(n), PAIRS // n)]
    (starts,) = transport(model, direction.opposite, ends, Sampling(recipe.sampler.steps), stream)
    x0, x1 = (upload(x, device).flatten(1) for x in (starts, ends.values))
    given = drift.given(None if ends.condition is None else upload(ends.condition, device), x0)
    y0, y1 = given.enter(x0, 0)[None], given.enter(x1, 1)[None]
    context = None if given.context is None else given.context[None]
    times = path.training_times((torch.arange(TIMES, device=device) + 0.5) / TIMES)
    parts = []
    for t in times.view(-1, 1, 1, 1):
        at, z = drift.at(t), normal_like(y0, stream)
        for noise in (z, -z):  # whose effects mostly cancel
            y, target = path.point_and_target(y0, y1, t, noise)
            learnt = drift.learnt(y, at, context)
            wanted = target - drift.base.slope(t) * y - drift.branched(y, at)
            parts.append(path.weight(t) * learnt * torch.cat([wanted, learnt]))
    gains, sizes = sum(parts, y0.new_zeros(())).sum(2).view(2, -1, n).sum(1).double()
    if sizes.mean() < UNTRAINED:
        return 1.0
    best = gains.sum() / sizes.sum()
    error = (gains - best * sizes).std() * math.sqrt(n) / sizes.sum()
    return float((BOLDNESS * (best.clamp(max=1) + lean * error)).nan_to_num(1).clamp(LEAST, 1))
