"""A Gaussian base for pictures and fields: diagonal in the cosine transform of rotated channels."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sbridge.core.base import GaussianBase


def cosines(n: int) -> Tensor:
    """The orthonormal DCT-II (n, n), a frequency a row."""
    k = torch.arange(n, dtype=torch.float64)
    waves = torch.cos(math.pi / n * k[:, None] * (k + 0.5))
    return (waves / waves.norm(dim=1, keepdim=True)).float()


class SpectralBase(GaussianBase):
    """Flat rows hold (channels, height, width). `carry` acts by frequency."""

    colours: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, shape: tuple[int, ...], conditions: int) -> None:
        super().__init__(math.prod(shape), conditions, rotated=False)
        self.shape = shape
        self.register_buffer("colours", torch.eye(shape[0]))
        self.register_buffer("down", cosines(shape[1]), persistent=False)
        self.register_buffer("across", cosines(shape[2]), persistent=False)

    def orient(self, *ends: Tensor) -> None:
        """Take the channels' principal axes over centred rows (n, d)."""
        channels = (x.unflatten(1, (self.shape[0], -1)).transpose(0, 1).flatten(1) for x in ends)
        together = torch.stack([x @ x.T / x.shape[1] for x in channels]).sum(0)
        self.colours.copy_(torch.tensor(np.linalg.eigh(together.double().numpy())[1].T))

    def rotate(self, x: Tensor) -> Tensor:
        return self._through(x, self.colours, self.down, self.across)

    def unrotate(self, y: Tensor) -> Tensor:
        return self._through(y, self.colours.T, self.down.T, self.across.T)

    def _through(self, x: Tensor, colours: Tensor, down: Tensor, across: Tensor) -> Tensor:
        planes = down @ (x.reshape(-1, *self.shape[1:]) @ across.T)
        return (colours @ planes.view(-1, len(colours), len(down) * len(across))).view(x.shape)

    def carried(self, origin: Tensor) -> Tensor:
        return self.unrotate(self.carry * self.rotate(origin))

    def resized(self, height: int, width: int) -> Self:
        """For larger or smaller pictures of the same things, at the same scale."""
        base = type(self)((self.shape[0], height, width), len(self.mean0) - 1).to(self.gain.device)
        base.colours.copy_(self.colours)
        for name in ("mean0", "mean1"):
            level = getattr(self, name).unflatten(1, (self.shape[0], -1)).mean(2)
            getattr(base, name).copy_(level.repeat_interleave(height * width, 1))
        # Frequency k of n is k / n of the highest, and grid_sample counts from -1 to 1.
        ys, xs = (
            torch.arange(new) / new * old / max(old - 1, 1) * 2 - 1
            for old, new in zip(self.shape[1:], (height, width), strict=True)
        )
        grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[None].to(self.gain)
        for name in ("var0", "var1", "gain", "carry"):
            spectrum = getattr(self, name).view(1, *self.shape)
            found = F.grid_sample(spectrum, grid, padding_mode="border", align_corners=True)
            getattr(base, name).copy_(found.flatten())
        return base


def typical_spread(images: np.ndarray) -> float:
    """The geometric mean of the spreads of the frequencies of images (n, channels, height, width).

    Only the strongest axis of the channels counts. For white noise it is the pixels' spread.
    """
    x = torch.tensor(images - images.mean(0), dtype=torch.float64).flatten(1)
    base = SpectralBase(images.shape[1:], 0).double()
    base.orient(x)
    power = base.rotate(x).square().mean(0).view(images.shape[1], -1)[-1] / images.shape[1]
    return float((power + 1e-6 * power.mean()).log().mean().exp().sqrt())
