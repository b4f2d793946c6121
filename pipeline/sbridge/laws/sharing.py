"""Whether groups of rows differ only in their means, so that all of them can show one law."""

import math
from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.core.base import covariance
from sbridge.core.gaussian import matrix_function

SHUFFLES, CHANCE = 60, 0.07  # that either statistic finds a difference where there is none
MOST_PRODUCTS, CLIP = 1200, 4.0


def alike(groups: Sequence[Tensor], rng: Generator) -> bool:
    """A permutation test on centred groups (n, d), of their spreads, correlations and shapes.

    The sum of the features' squared scores finds many small differences, and the largest a few.
    """
    features = _features(torch.cat(list(groups)), rng)
    sizes = torch.tensor([len(each) for each in groups])
    members = torch.eye(len(sizes)).repeat_interleave(sizes, 1) / sizes[:, None].sqrt()
    orders = [rng.permutation(len(features)) for _ in range(SHUFFLES)]
    squares = (torch.stack([members, *(members[:, order] for order in orders)]) @ features).square()
    found = torch.stack([squares.sum((1, 2)), squares.amax((1, 2))], 1)
    return bool((found[0] <= found[1:].quantile(1 - CHANCE, 0)).all())


def _features(x: Tensor, rng: Generator) -> Tensor:
    u, d = x / x.std(0).clamp(min=1e-6), x.shape[1]
    z = u @ matrix_function(covariance(u, full=True) + 1e-4 * torch.eye(d), torch.rsqrt).float()
    pairs = torch.triu_indices(d, d, 1)
    i, j = pairs[:, rng.permutation(pairs.shape[1])[:MOST_PRODUCTS]]
    lines = torch.hstack([u, z.norm(dim=1, keepdim=True) * math.sqrt(2)])
    waves = [wave(pace * lines) for pace in (1.5, 3) for wave in (torch.cos, torch.sin)]
    found = torch.hstack([z.square(), z[:, i] * z[:, j], lines[:, -1:], *waves])
    found = ((found - found.mean(0)) / found.std(0).clamp(min=1e-6)).clamp_(-CLIP, CLIP)
    return found - found.mean(0)
