"""LightSB-M: the drift of a Gaussian-mixture potential, which is a bridge whatever its weights."""

from typing import cast

import numpy as np
import torch
from torch import Generator, Tensor, nn

from sbridge.core.drift import Drift, Instant
from sbridge.core.randomness import normal_like


def chances(logits: Tensor) -> Tensor:
    """A softmax. Chances below e^-30 add nothing, and would be slow subnormal numbers."""
    odds = (logits - logits.detach().amax(-1, keepdim=True)).clamp(min=-30).exp()
    return odds / odds.sum(-1, keepdim=True)


class Potential(nn.Module):
    """The potential of `core.potential`, on rows of `size` values."""

    def __init__(self, size: int, components: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self._pace = 1 + 1 / eps  # log w must keep up with r·x/eps when both take steps of one size
        self.weight = nn.Parameter(torch.zeros(components))
        self.centre = nn.Parameter(torch.zeros(components, size))
        self.log_gain = nn.Parameter(torch.zeros(components, size))

    @torch.no_grad()
    def assign(self, log_w: np.ndarray, r: np.ndarray, gain: np.ndarray) -> None:
        self.weight.copy_(torch.from_numpy(log_w / self._pace))
        self.centre.copy_(torch.from_numpy(r))
        self.log_gain.copy_(torch.from_numpy(np.log(gain)))

    def _components(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For x (groups, rows, d) and t (groups, 1, 1): each component's chance, slope and shift.

        With φ = 1 - t + t S, a component's drift is ((S - 1) x + r)/φ, and its logit is
        log w - ½ Σ log φ + Σ ((S - 1) x² + 2 r x - t r²) / (2 eps φ).
        """
        r, gain = self.centre, self.log_gain.exp()
        phi = torch.addcmul(1 - t, t, gain)
        slope, shift = (gain - 1) / phi, r / phi
        constant = phi.log().sum(2) + t[:, 0] / self.eps * (shift * r).sum(2)
        logits = (self._pace * self.weight - constant / 2)[:, None]
        logits = torch.baddbmm(logits, x * x, slope.mT, alpha=0.5 / self.eps)
        logits = torch.baddbmm(logits, x, shift.mT, alpha=1 / self.eps)
        return chances(logits), slope, shift

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """The drift."""
        picked, slope, shift = self._components(x, t)
        return torch.baddbmm(picked @ slope * x, picked, shift)

    def draw(self, x0: Tensor, stream: Generator) -> Tensor:
        """x1 given rows x0 (n, d), exactly and in one step."""
        picked = self._components(x0[None], x0.new_zeros(1, 1, 1))[0][0]
        k = torch.multinomial(picked, 1, generator=stream)[:, 0]
        gain = self.log_gain.exp()[k]
        return self.centre[k] + gain * x0 + (self.eps * gain).sqrt() * normal_like(x0, stream)


class MixtureDrift(Drift):
    """Its body is a `Potential`, which takes from the base only the means and the basis."""

    @property
    def potential(self) -> Potential:
        return cast(Potential, self.body)

    def residual(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        return torch.addcmul(self.potential(y, at.t), self.base.slope(at.t), y, value=-1)
