"""One direction's drift: a Gaussian base, plus a network's residual on normalised inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sbridge.core.base import GaussianBase
from sbridge.core.paths import Interpolant

CLOCK_SIZE = 10
Time = float | Tensor  # for all rows, or (n, 1)


class Instant(NamedTuple):
    """What a drift needs of its times, each (groups, 1, ...), and that no weight changes.

    These are many small operations, so training computes them for several steps at once.
    """

    t: Tensor
    clock: Tensor  # features of the time
    normaliser: Tensor  # brings each coordinate to a spread of 1
    stretch: Tensor  # undoes the difference between those scales
    size: Tensor  # of the residual
    urgency: Tensor  # of a gradient's part in it; zero where the data are constant


class Drift(nn.Module, ABC):
    """`body` is the network. A subclass says how it is called.

    A drift with `sees_origin` adds each row's start to the context, and `flag` adds a constant
    that tells a body shared by both directions which one is asking.
    """

    def __init__(
        self,
        base: GaussianBase,
        body: nn.Module,
        interpolant: Interpolant,
        sees_origin: bool = False,
        flag: float | None = None,
    ) -> None:
        super().__init__()
        self.base, self.body, self.interpolant = base, body, interpolant
        self.sees_origin, self.flag = sees_origin, flag
        self.precision = torch.float32
        # By time and coordinate: a linear term, and the log of the residual's size.
        self.schedule = nn.Parameter(torch.zeros(CLOCK_SIZE, 2 * len(base.gain)))

    @abstractmethod
    def residual(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        """The drift less the base's, for y (groups, rows, d) in its basis."""

    def learnt(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        """The network's part of the residual."""
        return self.residual(y, at, context)

    def branched(self, y: Tensor, at: Instant) -> Tensor | float:
        """The rest of the residual, which is fixed."""
        return 0.0

    @torch.no_grad()
    def fade(self, factor: float) -> None:
        """Multiply the network's part, through the log size of the clock's constant feature."""
        self.schedule[0].chunk(2)[1].add_(math.log(factor))

    def forward(
        self, x: Tensor, t: Tensor, condition: Tensor | None = None, origin: Tensor | None = None
    ) -> Tensor:
        """The drift at rows x (n, ...) and times t (n,) of this direction's own rising clock.

        In the base's basis it is (gain - 1) y / (1 - t + t gain) + residual(y, t).
        """
        given = self.given(condition, (x if origin is None else origin).flatten(1))
        return given(x.flatten(1), t[:, None]).view_as(x)

    def grow(self, state: Mapping[str, Tensor]) -> None:
        """Add any parts of a stored state that a new drift lacks."""
        if "base.cross" in state and self.base.cross is None:
            self.base.cross = state["base.cross"].to(self.schedule.device)

    def size(self) -> Tensor:
        """The variance of the data that the network's output is scaled to."""
        return (self.base.var0 + self.base.var1) / 2

    def shade(self) -> Tensor | None:
        """A scale by coordinate for the network and its errors. It moves no loss's minimum."""
        return None

    @torch.no_grad()
    def at(self, t: Tensor) -> Instant:
        """For times t (..., groups, 1, 1)."""
        path, order = self.interpolant, torch.arange(CLOCK_SIZE, device=t.device)
        variance, size = self.base.variance(t, path.eps), self.size()
        # A residual runs larger when little time is left to undo the noise.
        urgency = (1 + path.eps / (1 - t + path.end_margin)) ** 0.25
        return Instant(
            t=t,
            clock=torch.cos(math.pi * path.warp(t) * order) * (1 + order).rsqrt(),
            normaliser=variance.rsqrt(),
            stretch=(variance / variance.mean(-1, keepdim=True)).sqrt().to(self.precision),
            size=size.sqrt() * urgency,
            urgency=(size > 0) * urgency,
        )

    def mixed_precision(self, device: torch.device) -> torch.autocast:
        # All threads share the cache of cast weights, and a hit changes how gradients are rounded.
        mixed = self.precision != torch.float32
        return torch.autocast(device.type, self.precision, mixed, cache_enabled=False)

    def scaled(self, output: Tensor, normalised: Tensor, at: Instant) -> Tensor:
        """The residual, from an output of unit size."""
        linear, log_size = (at.clock @ self.schedule).chunk(2, -1)
        return torch.addcmul(output.float(), linear, normalised) * (at.size * log_size.exp())

    def given(self, condition: Tensor | None, start: Tensor) -> Given:
        """This drift for some rows. It looks at their start only if it sees the origin."""
        base, parts = self.base, [] if condition is None else [condition]
        if self.sees_origin:
            parts.append(start)
        if self.flag is not None:
            parts.append(start.new_full((len(start), 1), self.flag))
        means = base.means(condition, start if self.sees_origin else None)
        return Given(self, *means, torch.cat(parts, 1) if parts else None)


@dataclass(frozen=True)
class Given:
    """A drift whose rows (n, d) are fixed: their two means, and the network's context."""

    drift: Drift
    mean0: Tensor
    mean1: Tensor
    context: Tensor | None

    def enter(self, x: Tensor, t: Time) -> Tensor:
        return self.drift.base.rotate(x - torch.lerp(self.mean0, self.mean1, t))

    def leave(self, y: Tensor, t: float) -> Tensor:
        return self.drift.base.unrotate(y) + torch.lerp(self.mean0, self.mean1, t)

    def residual(self, y: Tensor, t: Time) -> Tensor:
        times = (t if isinstance(t, Tensor) else y.new_full((), t)).view(-1, 1, 1)
        grouped = (len(times), len(y) // len(times), -1)
        context = None if self.context is None else self.context.reshape(grouped)
        return self.drift.residual(y.reshape(grouped), self.drift.at(times), context).view_as(y)

    def growth(self, t: float, later: float) -> Tensor:
        return self.drift.base.stretch(later) / self.drift.base.stretch(t)

    def __call__(self, x: Tensor, t: Time) -> Tensor:
        """The whole drift at x, outside the basis."""
        base, y = self.drift.base, self.enter(x, t)
        inner = torch.addcmul(self.residual(y, t), base.slope(t), y)
        return base.unrotate(inner) + (self.mean1 - self.mean0)
