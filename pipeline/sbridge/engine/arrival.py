"""Whether an untrained drift's branches already end on the finish's rows."""

import numpy as np
import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream, torch_stream
from sbridge.engine import verdict
from sbridge.engine.model import Model
from sbridge.engine.smoothed import SmoothedRows
from sbridge.engine.transport import transport
from sbridge.laws.clusters import Clusters
from sbridge.methods.samplers import Sampling

FEWEST_DRAWS, MOST_DRAWS = 4000, 20_000


def arrives(real: SmoothedRows, model: Model, direction: Direction) -> bool:
    """Branches have the moments of the finish's clusters, so it is their shapes that are tested.

    They go wrong towards each other, and along whatever is not Gaussian at either end.
    """
    (start, finish), recipe = direction.ends, model.problem.recipe
    if getattr(model.drift(direction), "branches", None) is None:
        return False
    found = real.laws[finish][()].smoothing
    if not found.is_whole or not isinstance(law := found.law, Clusters):
        return False
    rng, n = numpy_stream(recipe.seed, "arrival", direction), min(real.count(finish), MOST_DRAWS)
    stream = torch_stream(torch.device("cpu"), recipe.seed, "arrival", direction)
    rows = real.draw(start, max(n, FEWEST_DRAWS), rng)
    (moved,) = transport(model, direction, rows, Sampling(2 * recipe.sampler.steps), stream)
    lines = torch.cat([law.means - law.shares @ law.means, real.directions()])
    sides = []
    for x in (moved, real.stored(finish, n, rng).resampled(rng).values):
        rows_ = torch.from_numpy(x).flatten(1)
        radii = law.squares(rows_)
        features = torch.hstack([rows_, rows_ @ lines.T, radii.amin(0)[:, None]]).numpy()
        homes = law.log_joint(rows_).argmax(1).numpy()
        sides.append([features[homes == k] for k in range(len(radii))])
    tests = len(sides[0]) * features.shape[1]
    return all(
        min(len(ours), len(theirs)) > 0
        and np.max(verdict.column_gaps(ours, theirs))
        < verdict.gap_by_chance(len(ours), len(theirs), tests)
        for ours, theirs in zip(*sides, strict=True)
    )
