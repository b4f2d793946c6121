"""The network for vectors, and the drift that it makes."""

import math
from collections.abc import Mapping
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from sbridge.core.base import GaussianBase, Moments, centred, covariance
from sbridge.core.branches import Branches
from sbridge.core.drift import CLOCK_SIZE, Drift, Instant
from sbridge.core.paths import Interpolant

REACH = 8.0  # past this many spreads the network is linear in x, so no path can blow up
SHARPNESS = 2.0  # of the first layer at the start, over torch's default


class _SiluAndSlope(torch.autograd.Function):
    """silu(z) and silu'(z) from one sigmoid. Autograd alone would take twice the kernels."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> tuple[Tensor, Tensor]:
        s = torch.sigmoid(z)
        value = z * s
        slope = (value + s).addcmul_(value, s, value=-1)
        ctx.save_for_backward(s, value, slope)
        return value, slope

    @staticmethod
    def backward(ctx: Any, to_value: Tensor, to_slope: Tensor) -> Tensor:
        s, value, slope = ctx.saved_tensors
        bend = torch.sub(value, slope, alpha=2).mul_(to_slope)  # silu'' = (s - 1)(value - 2 slope)
        return (to_value * slope).sub_(bend).addcmul_(bend, s)


class MLP(nn.Module):
    """A SiLU network with skip connections and two outputs, both zero at the start.

    The free output is shift + gate * x: the gate lets each cluster contract at its own rate. With
    `potential`, there is also the gradient of a scalar read from the last layer.
    Rows come in groups that share a time, so time costs nothing a row.
    """

    def __init__(
        self, size: int, clock_size: int, context_size: int, width: int, depth: int, potential: bool
    ) -> None:
        super().__init__()
        self.first = nn.Linear(size, width, bias=False)
        self.first.weight.data *= SHARPNESS
        self.context = nn.Linear(context_size, width, bias=False) if context_size else None
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.shift, self.gate = nn.Linear(width, size), nn.Linear(width, size)
        for parameter in (*self.shift.parameters(), *self.gate.parameters()):
            nn.init.zeros_(parameter)
        bias = 0.3 * torch.randn(clock_size, width) + 0.5 * torch.randn(width)
        self.film = nn.Parameter(torch.cat([bias, torch.zeros_like(bias)], 1))
        self.readout = nn.Parameter(torch.zeros(clock_size, width + 1)) if potential else None

    def forward(
        self, x: Tensor, stretch: Tensor, clock: Tensor, context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The free output, and the gradient with respect to x * stretch.

        x is (groups, rows, size) and context (groups, rows, ...); the others have one row.
        """
        # A product in bfloat16 takes long to start, so these are few and the small ones are exact.
        kind, first = x.dtype, self.first.weight.to(x.dtype)
        bias, log_scale = (clock @ self.film).to(kind).chunk(2, -1)
        scale, z = log_scale.exp(), linear(x.clamp(-REACH, REACH) * stretch, first)
        if self.context is not None and context is not None:
            z = z + linear(context.to(kind), self.context.weight.to(kind))
        activate: Any = (lambda z: (silu(z), None)) if self.readout is None else _SiluAndSlope.apply
        h, first_slope = activate(torch.addcmul(bias, z, scale))
        way_back = []
        for layer in self.hidden:
            weight, offset = (p.to(kind) for p in layer.parameters())
            step, slope = activate(linear(h, weight, offset))
            h = h + step
            way_back.append((weight, slope))
        last = zip(self.shift.parameters(), self.gate.parameters(), strict=True)
        shift, gate = linear(h, *(torch.cat(p).to(kind) for p in last)).chunk(2, -1)
        free = torch.addcmul(shift, gate, x)
        if self.readout is None:
            return free, None
        # Back through the layers by hand, so that sampling needs no autograd.
        log_size, g = (clock @ self.readout).split([1, h.shape[-1]], -1)
        g = (g * log_size.exp()).to(kind)
        for weight, slope in reversed(way_back):
            g = g + (g * slope) @ weight
        return free, (g * first_slope * scale) @ first


class VectorDrift(Drift):
    """A Schrödinger bridge's drift is a gradient, and iterating barely removes an error with curl.

    So where the network has a potential, its free output fades in with time: the early drift, which
    decides who goes where, is a pure gradient. `branches`, if any, take the base's place.
    """

    branches: Branches | None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.register_module("branches", None)

    def grow(self, state: Mapping[str, Tensor]) -> None:
        super().grow(state)
        parts = {k.removeprefix("branches."): x for k, x in state.items() if "branches." in k}
        if parts and self.branches is None:
            self.branches = Branches(self.interpolant.eps, **parts).to(self.schedule.device)

    @classmethod
    def between(cls, x0: Tensor, x1: Tensor, sigma: float, width: int = 64, depth: int = 2) -> Self:
        """The drift from rows x0 (n, d) to x1 (m, d), whose spread should be about 1.

        Untrained, it is the Gaussian bridge between their moments. For the way back, swap them.
        """
        d, ends = x0.shape[1], (centred(x, None) for x in (x0, x1))
        base = GaussianBase(d, 0, rotated=True)
        start, finish = (Moments(mean, covariance(x, full=True)) for mean, x in ends)
        base.fit(start, finish, sigma**2)
        return cls(base, MLP(d, CLOCK_SIZE, 0, width, depth, True), Interpolant(sigma**2)).to(
            x0.device
        )

    def residual(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        learnt = self.learnt(y, at, context)
        return learnt if self.branches is None else learnt + self.branched(y, at)

    def learnt(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        normalised = y * at.normaliser
        # A gradient stays one only if all coordinates are scaled alike, hence the stretch.
        free, gradient = self.body(normalised.to(self.precision), at.stretch, at.clock, context)
        if gradient is None:
            return self.scaled(free, normalised, at)
        residual = self.scaled(free * at.t.to(free.dtype), normalised, at)
        return torch.addcmul(residual, gradient.float(), at.urgency)

    def branched(self, y: Tensor, at: Instant) -> Tensor | float:
        if self.branches is None:
            return 0.0
        t = at.t.clamp(max=1 - self.interpolant.end_margin / 2)  # later, a thin branch is too stiff
        return self.branches(y, t).addcmul_(y, self.base.slope(t), value=-1)

    @torch.no_grad()
    def fade(self, factor: float) -> None:
        super().fade(factor)
        if (readout := cast(MLP, self.body).readout) is not None:
            readout[0, 0] += math.log(factor)
