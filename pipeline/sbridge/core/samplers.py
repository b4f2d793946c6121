"""`simulate`, and the samplers behind it and the pipeline.

A sampler takes rows x (n, ...) and a field of such rows and one time. It runs on a rising clock,
and yields the state at every time of its grid but the first.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Generator, Tensor

from sbridge.core.drift import Given
from sbridge.core.loss import DriftFunction
from sbridge.core.paths import Interpolant
from sbridge.core.randomness import normal_like

Field = Callable[[Tensor, float], Tensor]
Variance = Callable[[float, float], float]

THINNEST = 0.01  # of eps: the least variance from which a flow can start


@torch.no_grad()
def simulate(
    drift: DriftFunction,
    x0: Tensor,
    sigma: float,
    steps: int = 30,
    *,
    reverse: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """X(1) of dX = drift(X, t) dt + σ dW from X(0) = x0 (n, ...), with no gradient. t is (n,).

    With `reverse`, x0 stands at t = 1 and steps down: x(t - h) = x + h drift(x, t) + σ √h z.
    The steps are Heun's, finer near the ends. The last is Euler's, so that the drift is never
    asked at the far end, where a pinned one is infinite. This is `discretize` in BM²'s algorithm.
    """
    if steps < 1:
        raise ValueError(f"steps is {steps}, but must be 1 or more.")
    path, x = Interpolant(sigma**2), x0
    *grid, _ = path.grid(steps)

    def field(x: Tensor, t: float) -> Tensor:
        return drift(x, x.new_full((len(x),), 1 - t if reverse else t))

    for state in heun(field, x0, grid, path.variance, generator):
        x = state
    left = 1 - grid[-1]
    return x + left * field(x, grid[-1]) + sigma * math.sqrt(left) * normal_like(x, generator)


def heun(
    drift: Field,
    x: Tensor,
    grid: Sequence[float],
    variance: Variance,
    stream: Generator | None,
    growth: Callable[[float, float], Tensor] | None = None,
) -> Iterator[Tensor]:
    """Stochastic Heun, of weak order 2, where `variance(t, later)` is the noise of a step.

    A step's one evaluation, at the predicted state, also starts the next step. That keeps the
    order and nearly the same error, at half the cost of evaluating again at the corrected state.
    With no noise the drift changes smoothly, so the prediction also follows its trend.

    A linear part of the drift may be left out of `drift` and given as the factor by which it
    grows x over a step. That part is then integrated exactly, so a Gaussian bridge has no error.
    """
    slope, trend = drift(x, grid[0]), None
    for t, later in pairwise(grid):
        half, noise = (later - t) / 2, variance(t, later)
        x, spread = torch.add(x, slope, alpha=half), x.new_full((), math.sqrt(noise))
        if growth is not None:
            factor = growth(t, later)
            x, slope, spread = x.mul_(factor), slope * factor, spread * factor.sqrt()
        if noise > 0:
            x.addcmul_(normal_like(x, stream), spread)
        predicted = torch.add(x, slope, alpha=half)
        if trend is not None:
            predicted.add_(trend, alpha=2 * half**2)
        earlier, slope = slope, drift(predicted, later)
        trend = None if noise > 0 else (slope - earlier) / (later - t)
        yield x.add_(slope, alpha=half)


def posterior(
    drift: Field, x: Tensor, grid: Sequence[float], variance: Variance, stream: Generator
) -> Iterator[Tensor]:
    """I²SB's sampler (Liu et al. 2023): a step of the Brownian bridge to the predicted end.

    x(s) = x + (s - t) drift + √(variance (1 - s)/(1 - t)) z, so it ends with no noise.
    """
    for t, later in pairwise(grid):
        spread = math.sqrt(variance(t, later) * (1 - later) / (1 - t))
        x = x + (later - t) * drift(x, t) + spread * normal_like(x, stream)
        yield x


def pinned(
    x: Tensor, end: Tensor, grid: Sequence[float], variance: Variance, stream: Generator
) -> Iterator[Tensor]:
    """The Brownian bridge from x to a known end, which is exact on any grid."""
    return posterior(lambda x, t: (end - x) / (1 - t), x, grid, variance, stream)


def hybrid(
    drift: Field,
    x: Tensor,
    grid: Sequence[float],
    variance: Variance,
    stream: Generator,
    churn: float,
) -> Iterator[Tensor]:
    """DDBM's sampler (Zhou et al. 2024): the SDE over `churn` of a step, then the flow given x0.

    That flow, drift/2 + (x - x0)/2t, is singular at t = 0, so the first step is all SDE. In
    s = √t and y = (x - x0)/s it is dy/ds = drift, which stays accurate however small t is.
    """
    origin = x

    def flow(y: Tensor, s: float) -> Tensor:
        return drift(origin + s * y, s * s)

    for t, later in pairwise(grid):
        switch = later if t == 0 else t + churn * (later - t)
        if switch > t:
            (x,) = heun(drift, x, (t, switch), variance, stream)
        if switch < later:
            roots = math.sqrt(switch), math.sqrt(later)
            (y,) = heun(flow, (x - origin) / roots[0], roots, silence, stream)
            x = origin + roots[1] * y
        yield x


def denoise(
    velocity: Field, x: Tensor, grid: Sequence[float], stream: Generator
) -> Iterator[Tensor]:
    """The reverse SDE of a diffusion, for the marginals t x1 + (1 - t) z and times above 0.

    Its drift is 2 velocity - x/t and g² = 2 (1 - t)/t, the one noise level at which the start is
    forgotten. In y = t x the linear part drops out.
    """

    def variance(t: float, later: float) -> float:
        return later**2 - t**2 - 2 * (later**3 - t**3) / 3

    states = heun(lambda y, t: 2 * t * velocity(y / t, t), grid[0] * x, grid, variance, stream)
    return (y / t for y, t in zip(states, grid[1:], strict=True))


def remixed(
    drift: Given,
    opposite: Given,
    level: float,
    x: Tensor,
    grid: Sequence[float],
    variance: Variance,
    stream: Generator,
) -> Iterator[Tensor]:
    """The process with the same marginals and `level` times the noise, whose `variance` is given.

    Its drift is (1 + level²)/2 of `drift` less (1 - level²)/2 of `opposite`. Where an end is thin,
    their Gaussian parts have no bound, so each is integrated exactly in its own basis, and the
    residuals are taken at the middle of a step, never at an end (Strang splitting).
    """
    share, base, other = level**2, drift.drift.base, opposite.drift.base
    ours, theirs = (1 + share) / 2, (1 - share) / 2

    def along(x: Tensor, t: float, later: float) -> Tensor:
        factor = drift.growth(t, later)
        y = drift.enter(x, t) * factor**ours
        if level:
            log = factor.double().log() - 1e-30  # never zero
            gathered = torch.expm1(share * log) / (-share * torch.expm1(-log))
            y += normal_like(y, stream) * (variance(t, later) * gathered).sqrt().to(y)
        return drift.leave(y, later)

    def against(t: float, later: float) -> Tensor:
        first, last = (other.stretch(1 - each).clamp(min=THINNEST) for each in (t, later))
        return (last / first) ** theirs

    def residual(y: Tensor, t: float) -> Tensor:
        own = base.unrotate(drift.residual(drift.enter(opposite.leave(y, 1 - t), t), t))
        return ours * other.rotate(own) - theirs * opposite.residual(y, 1 - t)

    # No flow can fill a direction in which the start is flat. There, the drift's own process
    # stands in for the share of the flow that is `missing` at the very start.
    missing = (THINNEST - other.gain).clamp(min=0) * max(theirs, 0)
    push = other.rotate(base.unrotate(base.slope(0) * drift.enter(x, 0))) * missing
    push += normal_like(x, stream) * (2 * missing * drift.drift.interpolant.eps).sqrt()
    x, slope = x + other.unrotate(push), None
    for t, later in pairwise(grid):
        middle, half = (t + later) / 2, (later - t) / 2
        y = opposite.enter(along(x, t, middle), 1 - middle) * against(t, middle)
        slope = residual(y + half * (residual(y, middle) if slope is None else slope), middle)
        y = (y + 2 * half * slope) * against(middle, later)
        x = along(opposite.leave(y, 1 - middle), middle, later)
        yield x


def silence(t: float, later: float) -> float:
    """The variance of an ODE."""
    return 0.0
