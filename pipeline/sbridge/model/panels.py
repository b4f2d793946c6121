"""Pictures of any size: moved a panel at a time, so that memory does not grow with them."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from sbridge.core.randomness import LaidNoise, torch_stream
from sbridge.core.shaped import ShapedDrift
from sbridge.core.spectral import SpectralBase
from sbridge.core.tiled import TiledDrift, fades, spaced
from sbridge.engine.hardware import side_by_side
from sbridge.engine.model import Model

PANEL = 512  # pixels a side, or two tiles if that is more
SHARED = 8  # the part of a panel's side that a neighbour also covers, at the least
CELL = 128  # values a side that take their noise from one stream

Corner = tuple[int, int]


class Enlarged(Model):
    """The same weights, for rows of another height and width."""

    def __init__(self, model: Model, height: int, width: int) -> None:
        nn.Module.__init__(self)
        self.problem, self.directions = model.problem, model.directions
        self.drifts = nn.ModuleList(
            TiledDrift(cast(ShapedDrift, drift), height, width) for drift in model.drifts
        )


def noise_at(
    corner: Corner, model: Model, in_basis: bool, device: torch.device, *position: int | str
) -> LaidNoise:
    """Noise that belongs to places in the picture, so that panels agree where they overlap."""
    base = cast(SpectralBase, model.drift(model.directions[0]).base)
    channels, height, width = base.shape
    rows, columns = (
        range(start // CELL, (start + side - 1) // CELL + 1)
        for start, side in zip(corner, (height, width), strict=True)
    )
    streams = [[torch_stream(device, *position, i, j) for j in columns] for i in rows]

    def draw(x: Tensor) -> Tensor:
        cell = partial(torch.randn, len(x), channels, CELL, CELL, device=device)
        z = torch.cat([torch.cat([cell(generator=s) for s in line], 3) for line in streams], 2)
        top, left = (start % CELL for start in corner)
        z = z[..., top : top + height, left : left + width].reshape(x.shape)
        return base.rotate(z) if in_basis else z

    stream = LaidNoise(device)
    stream.draw = draw
    return stream


def by_panels(
    x: np.ndarray,
    model: Model,
    factor: int,
    device: torch.device,
    move: Callable[[np.ndarray, Model, Corner], np.ndarray],
) -> np.ndarray:
    """The results (..., height, width) of `move` on panels of x, faded into one another.

    Sizes and corners are in bridged values, each of which stands for `factor` pixels a side.
    """
    (height, width), tile = x.shape[2:], model.problem.bridged.shape[1:]
    whole = [max(-(-side // factor), least) for side, least in zip(x.shape[2:], tile, strict=True)]
    below, right = whole[0] * factor - height, whole[1] * factor - width
    if below or right:
        x = np.pad(x, [(0, 0), (0, 0), (0, below), (0, right)], "symmetric")
    sizes, starts, weights = [], [], []
    for length, least in zip(whole, tile, strict=True):
        most = min(max(PANEL // factor, 2 * least), length)
        count, shared = len(spaced(length, most, most // SHARED)), most // SHARED
        sizes.append(max(-(-(length + (count - 1) * shared) // count), least))
        starts.append(spaced(length, sizes[-1], shared))
        weights.append(fades([factor * at for at in starts[-1]], factor * sizes[-1]).numpy())
    large = Enlarged(model, *sizes)

    def place(corner: Corner) -> tuple[Any, ...]:
        spans = zip(corner, sizes, strict=True)
        return (..., *(slice(factor * at, factor * (at + size)) for at, size in spans))

    def panel(corners: list[Corner], index: int) -> np.ndarray:
        return move(x[place(corners[index])], large, corners[index])

    out = None
    for top, down in zip(starts[0], weights[0], strict=True):
        corners = list(product([top], starts[1]))
        found = side_by_side(partial(panel, corners), len(corners), device)
        if out is None:
            out = np.zeros((*found[0].shape[:-2], *x.shape[2:]), x.dtype)
        for corner, part, across in zip(corners, found, weights[1], strict=True):
            out[place(corner)] += part * np.outer(down, across)
    return cast(np.ndarray, out)[..., :height, :width]
