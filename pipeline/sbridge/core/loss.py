"""Bridge matching: the one loss that every method minimises, on its own pairs."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from sbridge.core.paths import Interpolant
from sbridge.core.randomness import normal_like

DriftFunction = Callable[[Tensor, Tensor], Tensor]  # (n, ...) and (n,) to (n, ...)


def matching_loss(predicted: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """½ Σ weight (predicted - target)², where the weight broadcasts against the others."""
    error = predicted - target
    return torch.dot((weight / 2 * error).flatten(), error.flatten())


def bridge_matching_loss(
    drift: DriftFunction,
    x0: Tensor,
    x1: Tensor,
    sigma: float,
    *,
    reverse: bool = False,
    t: Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """½ E[w(t) |drift(xt, t) - (x1 - xt)/(1 - t)|²] over d, for pairs x0 and x1 of shape (n, ...).

    xt = (1 - t) x0 + t x1 + σ √(t (1 - t)) z is a point on the pair's Brownian bridge. With
    `reverse` the target is (x0 - xt)/t, the backward drift's. The minimiser is the Markovian
    projection of the pairs, whatever the weight w, which here keeps the target's variance finite.
    Times t (n,) are drawn unless given. These are lines 5 to 9 of BM²'s loss (Peluchetti 2024).
    """
    if x0.shape != x1.shape:
        raise ValueError(f"Pairs need one shape, not {tuple(x0.shape)} and {tuple(x1.shape)}.")
    path, (start, finish) = Interpolant(sigma**2), (x1, x0) if reverse else (x0, x1)
    if t is None:
        clock = path.training_times(x0.new_empty(len(x0)).uniform_(generator=generator))
    else:
        clock = 1 - t if reverse else t
    each = clock.view(-1, *[1] * (x0.ndim - 1))
    xt, target = path.point_and_target(start, finish, each, normal_like(x0, generator))
    predicted = drift(xt, 1 - clock if reverse else clock)
    return matching_loss(predicted, target, path.weight(each) / x0.numel())
