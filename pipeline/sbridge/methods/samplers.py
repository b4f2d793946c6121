"""Samplers: how a method's drifts carry rows, in the bridged space and on the Brownian clock."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from torch import Generator, Tensor

from sbridge.core import samplers
from sbridge.core.drift import Given
from sbridge.core.mixture import MixtureDrift
from sbridge.core.randomness import normal_like
from sbridge.core.shaped import ShapedDrift
from sbridge.methods.recipe import Recipe

CHURN = 0.33  # DDBM's default
PURE_NOISE = 0.02  # the correlation with the data at which a diffusion starts

States = dict[float, Tensor]


@dataclass(frozen=True)
class Sampling:
    """`noise` multiplies the fit's noise: 0 is the probability flow.

    With `clean`, the last step goes to the predicted end with no noise. That suits display, but
    it narrows the marginal, so cached couplings never use it.
    """

    steps: int
    stops: tuple[float, ...] = (1.0,)
    noise: float = 1.0
    clean: bool = False


class Journey(NamedTuple):
    """Rows x (n, d) to move by `drift`. They are `generated` if they are noise and no data."""

    x: Tensor
    drift: Given
    opposite: Callable[[], Given]
    sampling: Sampling
    stream: Generator
    recipe: Recipe
    generated: bool

    @property
    def grid(self) -> list[float]:
        return self.drift.drift.interpolant.grid(self.sampling.steps, self.sampling.stops)

    def variance(self, t: float, later: float) -> float:
        return self.sampling.noise**2 * self.drift.drift.interpolant.variance(t, later)

    def kept(
        self, states: Iterable[Tensor], leave: Callable[[Tensor, float], Tensor] = lambda x, t: x
    ) -> States:
        """Of the states on the grid, those at the stops."""
        grid = self.grid
        clean = self.sampling.clean and grid[-1] == 1
        wanted, found = {*self.sampling.stops, *(grid[-2:] if clean else ())}, {0.0: self.x}
        walked = zip(grid[1 : len(grid) - clean], states, strict=not clean)
        found |= {t: leave(x, t) for t, x in walked if t in wanted}
        if clean:
            t = grid[-2]
            found[1.0] = found[t] + (1 - t) * self.drift(found[t], t)
        return found


Walk = Callable[[Journey], States]


@dataclass(frozen=True)
class Sampler:
    """`own` walks at the fit's noise, and `other` at another.

    One that `mixes` both drifts takes any level of noise, and the rest take only none. Without
    a path, there are no times between the ends. `effort` multiplies the default steps on vectors.
    `restoring` replaces `own` between pairs of pictures.
    """

    own: Walk
    other: Walk
    mixes: bool = False
    has_path: bool = True
    needs_rows: bool = False
    both_ways: bool = False
    effort: int = 1
    reads: tuple[str, ...] = ()
    restoring: Walk | None = None

    def __call__(self, journey: Journey) -> States:
        return (self.own if journey.sampling.noise == 1 else self.other)(journey)

    def in_basis(self, noise: float) -> bool:
        """Whether its noise is added in the base's basis."""
        return (self.own if noise == 1 else self.other) in (_heun, _mixed)


def _heun(j: Journey) -> States:
    """In the base's basis, where the Gaussian part of the drift is integrated exactly."""
    drift, y = j.drift, j.drift.enter(j.x, 0)
    states = samplers.heun(drift.residual, y, j.grid, j.variance, j.stream, drift.growth)
    return j.kept(states, drift.leave)


def _mixed(j: Journey) -> States:
    if j.recipe.sigma == 0:
        return _heun(j)
    drifts, level = (j.drift, j.opposite()), j.sampling.noise
    states = samplers.remixed(*drifts, level, j.x, j.grid, j.variance, j.stream)
    if not (j.recipe.sampler.flow and j.sampling.clean and level == 0 and j.grid[-1] == 1):
        return j.kept(states)
    # The flow's finest detail is part the picture's own grain, which a clean step would wipe off,
    # and part magnified noise, which its own last step would keep.
    found = j.kept(states)
    found[1.0] = (found[1.0] + next(states)) / 2
    return found


def _posterior(j: Journey) -> States:
    return j.kept(samplers.posterior(j.drift, j.x, j.grid, j.variance, j.stream))


def _hybrid(j: Journey) -> States:
    variance, churn = j.drift.drift.interpolant.variance, CHURN * j.sampling.noise
    drift, grid = j.drift, j.grid

    def ending_exactly() -> Iterator[Tensor]:
        """An image's faint frequencies make the base's drift too steep to ask for at the end."""
        x = j.x
        for x in samplers.hybrid(drift, j.x, grid[:-1], variance, j.stream, churn):
            yield x
        y = drift.enter(x, grid[-2])
        (y,) = samplers.heun(drift.residual, y, grid[-2:], j.variance, j.stream, drift.growth)
        yield drift.leave(y, grid[-1])

    if isinstance(drift.drift, ShapedDrift) and len(drift.drift.shape) == 3:
        return j.kept(ending_exactly())
    return j.kept(samplers.hybrid(drift, j.x, grid, variance, j.stream, churn))


def exact(j: Journey) -> States:
    """A potential draws the end in one step, and the path is the Brownian bridge to it."""
    potential = cast(MixtureDrift, j.drift.drift).potential
    end = j.drift.leave(potential.draw(j.drift.enter(j.x, 0), j.stream), 1)
    j = j._replace(sampling=Sampling(1, j.sampling.stops))
    return j.kept(samplers.pinned(j.x, end, j.grid, j.variance, j.stream))


# The drifts of the rest each lead from noise to one end of the data. Such a drift is the velocity
# of t x + (1 - t) z, which is any diffusion up to scale and clock.


def _ends(j: Journey, states: Iterator[Tensor]) -> States:
    return {0.0: j.x, 1.0: deque(states, maxlen=1)[0]}


def _flow(j: Journey, x: Tensor, grid: list[float]) -> States:
    return _ends(j, samplers.heun(j.drift, x, grid, samplers.silence, j.stream))


def _denoised(j: Journey, edit: bool) -> States:
    """From a noised copy of each row if `edit`, and else from almost pure noise."""
    grid = j.drift.drift.interpolant.grid(j.sampling.steps)
    if j.generated and not j.sampling.noise:
        return _flow(j, j.x, grid)
    keep, x = (j.recipe.sampler.keep, j.x) if edit else (PURE_NOISE, j.drift.mean1)
    t = keep / (keep + math.sqrt(1 - keep**2))
    x = t * x + (1 - t) * normal_like(j.x, j.stream)
    # The reverse SDE is stiff as 1/t, so its steps also grow geometrically.
    grid = ((np.geomspace(t, 1, len(grid)) + t + (1 - t) * np.array(grid)) / 2).tolist()
    if not j.sampling.noise:
        return _flow(j, x, grid)
    return _ends(j, samplers.denoise(j.drift, x, grid, j.stream))


def _ddib(j: Journey) -> States:
    encoder, grid = j.opposite(), j.drift.drift.interpolant.grid(j.sampling.steps)
    mirrored = [1 - t for t in reversed(grid)]
    noise = samplers.heun(
        lambda x, t: -encoder(x, 1 - t), j.x, mirrored, samplers.silence, j.stream
    )
    return _flow(j, _ends(j, noise)[1.0], grid)


_generate, _edit = (partial(_denoised, edit=edit) for edit in (False, True))
HEUN = Sampler(_heun, _mixed, mixes=True)
# A few of Heun's steps add the base's noise everywhere, and leave speckle on flat parts.
HEUN_GIVEN_ORIGIN = Sampler(_heun, _hybrid, restoring=_posterior)
# Its steps are of first order, and each leaves out some variance.
POSTERIOR = Sampler(_posterior, _mixed, mixes=True, effort=20)
HYBRID = Sampler(_hybrid, _hybrid)
DIFFUSION = Sampler(_generate, _generate, has_path=False)
SDEDIT = Sampler(_edit, _edit, has_path=False, needs_rows=True, reads=("sampler.keep",))
DDIB = Sampler(_ddib, _ddib, has_path=False, needs_rows=True, both_ways=True)
