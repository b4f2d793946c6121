"""A drift whose network sees rows as they are, such as pixels, and not in the base's basis."""

import torch
from torch import Tensor, nn

from sbridge.core.base import GaussianBase
from sbridge.core.drift import CLOCK_SIZE, Drift, Instant
from sbridge.core.paths import Interpolant
from sbridge.core.spectral import SpectralBase

FAINTEST = 0.002  # of the mean variance; a frequency under it is not magnified further


class EarlyInterpolant(Interpolant):
    """For pairs of pictures, which differ by far less than the noise.

    A drift's error is that of its predicted end over 1 - t, so late times would take nearly all
    of the gradient. But what is restored is settled early, and the mean is predicted at t = 0.
    """

    def training_times(self, uniform: Tensor) -> Tensor:
        return super().training_times(uniform**3)


def input_shape(shape: tuple[int, ...], sees_origin: bool) -> tuple[int, ...]:
    """The state, the base's guess at the end and perhaps the origin, joined along one axis."""
    first, *rest = shape or (1,)
    return ((2 + sees_origin) * first, *rest)


class ShapedDrift(Drift):
    """`body(x, t, condition)` maps (n, *input_shape), (n,) and (n, k) or None to (n, *shape)."""

    def __init__(
        self,
        shape: tuple[int, ...],
        base: GaussianBase,
        body: nn.Module,
        interpolant: Interpolant,
        sees_origin: bool = False,
        flag: float | None = None,
    ) -> None:
        super().__init__(base, body, interpolant, sees_origin, flag)
        self.shape = input_shape(shape, sees_origin)
        if base.basis is None:  # a large image's pixels all follow one schedule
            self.schedule = nn.Parameter(torch.zeros(CLOCK_SIZE, 2))

    def size(self) -> Tensor:
        """One for all: a size by coordinate of the basis would smear the network's pixels."""
        return super().size().mean()

    def shade(self) -> Tensor | None:
        """Photographs are so smooth that, unless it is evened out, only their blurs are learned."""
        if not isinstance(self.base, SpectralBase):
            return None
        floor = FAINTEST + self.interpolant.eps
        return ((super().size() + floor) / (self.size() + floor)).sqrt()

    def residual(self, y: Tensor, at: Instant, context: Tensor | None) -> Tensor:
        base, t = self.base, at.t
        condition, origin, told = self._parts(context)
        mean0, mean1 = base.means(condition, origin)
        mean, times = torch.lerp(mean0, mean1, t), self.interpolant.warp(t).expand(*y.shape[:2], 1)
        shade = self.shade()
        evened = y if shade is None else y / shade
        with self.mixed_precision(y.device):
            state, guess = base.unrotate(torch.stack([evened, y * (base.gain / base.stretch(t))]))
            views = [state + mean if shade is None else state, guess + mean1] + (
                [] if origin is None else [origin]
            )
            x = torch.cat([view.to(self.precision) for view in views], -1).view(-1, *self.shape)
            inner = base.rotate(self.body(x, times.flatten(), told).reshape(y.shape))
        return self.scaled(inner if shade is None else inner * shade, y * at.normaliser, at)

    def _parts(self, context: Tensor | None) -> tuple[Tensor | None, ...]:
        """The condition, the origin, and what the body is told: the condition and the flag."""
        if context is None:
            return None, None, None
        conditions, size = len(self.base.mean0) - 1, len(self.base.gain)
        sizes = [conditions, size * self.sees_origin, int(self.flag is not None)]
        condition, origin, flag = context.split(sizes, -1)
        told = torch.cat([condition, flag], -1).flatten(0, 1)
        return tuple(part if part.shape[-1] else None for part in (condition, origin, told))
