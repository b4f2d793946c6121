"""Whether an untrained drift's branches already end on the finish's rows."""

import numpy as np
import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream, torch_stream
from sbridge.engine.model import Model
from sbridge.engine.smoothed import SmoothedRows
from sbridge.engine.transport import transport
from sbridge.engine.verdict import column_gaps, gap_by_chance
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
    goals = real.stored(finish, n, rng).resampled(rng).values
    clusters = list(zip(*(_by_cluster(x, law, lines) for x in (moved, goals)), strict=True))
    return all(_alike(ours, theirs, len(clusters)) for ours, theirs in clusters)


def _by_cluster(rows: np.ndarray, law: Clusters, lines: torch.Tensor) -> list[np.ndarray]:
    """Each cluster's rows, beside their places on the lines and their distance from a centre."""
    x = torch.from_numpy(rows).flatten(1)
    features = torch.hstack([x, x @ lines.T, law.squares(x).amin(0)[:, None]])
    homes = law.log_joint(x).argmax(1)
    return [features[homes == k].numpy() for k in range(len(law.means))]


def _alike(ours: np.ndarray, theirs: np.ndarray, clusters: int) -> bool:
    n, m, tests = len(ours), len(theirs), clusters * ours.shape[1]
    return min(n, m) > 0 and column_gaps(ours, theirs).max() < gap_by_chance(n, m, tests)
