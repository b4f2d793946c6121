"""A drift that was trained on small pictures, applied to larger ones."""

import math

import torch
from torch import Tensor, nn

from sbridge.core.shaped import ShapedDrift
from sbridge.core.spectral import SpectralBase

OVERLAP = 0.25  # of a tile's side, at the least


def spaced(length: int, size: int, overlap: int) -> list[int]:
    """Even starts of the fewest stretches of `size` that cover `length`."""
    gaps = math.ceil((length - size) / (size - overlap))
    return [(length - size) * i // max(gaps, 1) for i in range(gaps + 1)]


def fades(starts: list[int], size: int) -> Tensor:
    """A weight (stretches, size) that falls to nothing at the edges. At any place they sum to 1."""
    weight = torch.sin(math.pi * (torch.arange(size) + 0.5) / size) ** 4
    places = torch.tensor(starts)[:, None] + torch.arange(size)
    total = torch.zeros(starts[-1] + size).index_add_(
        0, places.flatten(), weight.repeat(len(starts))
    )
    return weight / total[places]


class Tiled(nn.Module):
    """Runs `body` on overlapping tiles, a row of them at a time, and fades between its answers."""

    def __init__(self, body: nn.Module, tile: tuple[int, ...]) -> None:
        super().__init__()
        self.body, self.tile = body, tile

    def forward(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        channels, height, width = self.tile
        tops, lefts = (
            spaced(whole, side, int(OVERLAP * side))
            for whole, side in zip(x.shape[2:], (height, width), strict=True)
        )
        down, across = fades(tops, height).to(x.device), fades(lefts, width).to(x.device)
        t = t.repeat(len(lefts))
        condition = None if condition is None else condition.repeat(len(lefts), 1)
        out = torch.zeros(len(x), channels, *x.shape[2:], device=x.device)
        for top, fade in zip(tops, down, strict=True):
            places = [(..., slice(top, top + height), slice(at, at + width)) for at in lefts]
            found = self.body(torch.cat([x[place] for place in places]), t, condition)
            found = found.view(len(lefts), len(x), *self.tile) * fade[:, None]
            for place, part, side in zip(places, found, across, strict=True):
                out[place].addcmul_(part, side)
        return out


class TiledDrift(ShapedDrift):
    """The Gaussian part acts on the whole picture, and the tiles share one state at every step."""

    def __init__(self, small: ShapedDrift, height: int, width: int) -> None:
        assert isinstance(small.base, SpectralBase)
        base, body = small.base.resized(height, width), Tiled(small.body, small.base.shape)
        super().__init__(base.shape, base, body, small.interpolant, small.sees_origin, small.flag)
        self.schedule, self.precision, self._size = small.schedule, small.precision, small.size()

    def size(self) -> Tensor:
        return self._size
