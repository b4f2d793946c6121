"""The path between two given ends, its regression target, and how its time is spent.

    xt = (1 - t) x0 + t x1 + c(t) z,    c(t) = σ/2 (4 t (1 - t))^power,    g(t)² = c² / (t (1 - t))

Power 1/2 is the Brownian bridge, where g = σ. The path is symmetric in time, so both directions
use it as it stands. Other references reduce to it: see `references`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

START_MARGIN = 0.01  # about the time in which a path chooses its cluster, when sigma is small
END_MARGIN = 0.02


@dataclass(frozen=True)
class Interpolant:
    """`eps` is σ², for data whose spread is about 1 a coordinate."""

    eps: float
    power: float = 0.5

    def point_and_target(
        self, x0: Tensor, x1: Tensor, t: Tensor, z: Tensor
    ) -> tuple[Tensor, Tensor]:
        """xt, and the drift's target x1 - x0 + (c' - g²/2c) z, for 0 < t < 1."""
        c = math.sqrt(self.eps) / 2 * (4 * t * (1 - t)) ** self.power
        rate = c * (self.power * (1 - 2 * t) - 0.5) / (t * (1 - t))
        move = x1 - x0
        return torch.addcmul(x0, t, move).addcmul_(c, z), move.addcmul_(rate, z)

    def variance(self, t: float, later: float) -> float:
        """The integral of g² from t to `later`, by the midpoint rule."""
        middle = (t + later) / 2
        return self.eps * (later - t) * (4 * middle * (1 - middle)) ** (2 * self.power - 1)

    @property
    def end_margin(self) -> float:
        """The time left when the noise still to come equals the data's finest detail."""
        return min(max(0.02 / max(self.eps, 1e-9), 3e-4), END_MARGIN)

    def warp(self, t: Tensor) -> Tensor:
        """A clock from 0 to 1 that slows near both ends, where the drift changes fastest."""
        first, last = self._warp_range()
        return (torch.log((t + START_MARGIN) / (1 - t + self.end_margin)) - first) / (last - first)

    def natural_steps(self) -> int:
        """How many second-order steps resolve the warped clock."""
        first, last = self._warp_range()
        return math.ceil((last - first) / 0.6)

    def grid(self, steps: int, stops: Sequence[float] = (1.0,)) -> list[float]:
        """Times from 0 to the last stop, even on the warped clock, with every stop among them."""
        odds = np.exp(np.linspace(*self._warp_range(), steps + 1)[1:-1])
        inner = (odds * (1 + self.end_margin) - START_MARGIN) / (1 + odds)
        return sorted({0.0, *inner[inner < max(stops)].tolist(), *stops})

    def training_times(self, uniform: Tensor) -> Tensor:
        """Times of an arcsine law, which favours both ends, from uniform numbers."""
        length = 1 + START_MARGIN + self.end_margin
        first, last = (math.asin(math.sqrt((t + START_MARGIN) / length)) for t in (0, 1))
        t = torch.sin(first + (last - first) * uniform) ** 2 * length - START_MARGIN
        return t.clamp(1e-5, 1 - self.end_margin / 20)

    def weight(self, t: Tensor) -> Tensor:
        """About the inverse of the target's variance, which has no bound as t nears 1."""
        return (0.1 + self.eps) / (0.1 + self.eps / (1 - t + self.end_margin / 10))

    def _warp_range(self) -> tuple[float, float]:
        margin = self.end_margin
        return math.log(START_MARGIN / (1 + margin)), math.log((1 + START_MARGIN) / margin)
