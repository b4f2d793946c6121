"""A U-Net for rows (channels, height, width) of any size."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FREQUENCIES = 16
COARSEST = 4  # cells along the longer side of the last level
WIDEST = 4  # multiples of the first level's channels
ATTENDED = 16 * 16  # a level attends if it has at most this many cells
DEEP = 2  # blocks a level from which each is normalised, and attention replaces the dense block
HEAD = 64  # channels
MIRRORS = (lambda x: x.flip(3), lambda x: x.flip(2), lambda x: x.mT)  # the last for squares only
ROLLS = ((1, 2), (1, 3), (2, 2), (2, 3))  # pixels, and the axis
COINS = 2**22  # times a time, whose last whole digits then choose the mirrors and the rolls

Move = tuple[Callable[[Tensor], Tensor], Tensor]  # and the marks (n,) of the rows that it is for


def _zeroed(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _normalised(h: Tensor) -> Tensor:
    """Over each cell's channels, which lie side by side in memory."""
    return F.layer_norm(h.movedim(1, -1), h.shape[1:2]).to(h.dtype).movedim(-1, 1)


class Block(nn.Module):
    """Two convolutions around a skip connection, scaled and shifted by time and condition."""

    def __init__(self, channels: int, embedding: int, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise
        self.first = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.film = nn.Linear(embedding, 2 * channels)
        self.second = _zeroed(nn.Conv2d(channels, channels, 3, padding=1, bias=False))

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        shift, scale = self.film(embedding)[..., None, None].chunk(2, 1)
        inner = self.first(_normalised(h) if self.normalise else h)
        return h + self.second(F.silu(torch.addcmul(shift, inner, 1 + scale)))


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(channels // HEAD, 1)
        self.project = nn.Linear(channels, 3 * self.heads * HEAD)
        self.out = _zeroed(nn.Linear(self.heads * HEAD, channels))

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        cells = _normalised(h).flatten(2).transpose(1, 2)
        q, k, v = self.project(cells).unflatten(2, (3, self.heads, HEAD)).permute(2, 0, 3, 1, 4)
        q, k = (F.layer_norm(each, (HEAD,)).to(v.dtype) for each in (q, k))  # bounds the logits
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return h + self.out(mixed).transpose(1, 2).unflatten(2, h.shape[2:])


class Dense(nn.Module):
    """The whole of a coarse grid at once. For its arithmetic, it learns shapes the fastest."""

    def __init__(self, size: int, hidden: int, embedding: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(size, hidden), nn.Linear(hidden, hidden)
        self.told = nn.Linear(embedding, hidden, bias=False)
        self.out = _zeroed(nn.Linear(hidden, size))

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        cells = h.movedim(1, -1)
        inner = F.silu(_normalised(self.first(cells.flatten(1))) + self.told(embedding))
        inner = inner + F.silu(self.second(inner))
        return h + self.out(inner).view(cells.shape).movedim(-1, 1)


class Level(nn.Module):
    """Blocks on one grid, before and after every coarser level."""

    def __init__(
        self,
        grid: tuple[int, ...],
        width: int,
        multiple: int,
        depth: int,
        embedding: int,
        dense: bool,
    ) -> None:
        super().__init__()
        channels, deep = width * min(multiple, WIDEST), depth >= DEEP

        def blocks() -> nn.ModuleList:
            layers = nn.ModuleList()
            for _ in range(depth):
                layers.append(Block(channels, embedding, deep))
                if deep and math.prod(grid) <= ATTENDED:
                    layers.append(Attention(channels))
            return layers

        self.before, self.after, self.coarser = blocks(), blocks(), None
        if max(grid) <= COARSEST and dense and not deep:
            self.before = nn.ModuleList([Dense(channels * math.prod(grid), 8 * width, embedding)])
        if max(grid) > COARSEST:
            wider = width * min(multiple + 1, WIDEST)
            halved = tuple(math.ceil(side / 2) for side in grid)
            self.down = nn.Conv2d(channels, wider, 2, stride=2)
            self.coarser = Level(halved, width, multiple + 1, depth, embedding, dense)
            self.up = nn.ConvTranspose2d(wider, channels, 2, stride=2, bias=False)

    def forward(self, h: Tensor, embedding: Tensor) -> Tensor:
        for layer in self.before:
            h = layer(h, embedding)
        if self.coarser is not None:
            below = self.coarser(self.down(_padded(h, 2)), embedding)
            h = h + self.up(below)[..., : h.shape[2], : h.shape[3]]
        for layer in self.after:
            h = layer(h, embedding)
        return h


class UNet(nn.Module):
    """Works on cells of `patch` x `patch` pixels, and returns zero until it is trained.

    The input is several views of one image, stacked as channels. The output is a shift plus a
    gate times each view, so fine detail need not squeeze through the hidden channels.

    With `mirrors`, training flips half the rows in each mirror, on the way in and the way out.
    The network is told which, so it shares what is symmetric and can still tell left from right.
    With `shifts` it also rolls them, so that it cannot know a picture by how that meets its cells.
    """

    def __init__(
        self,
        in_shape: tuple[int, ...],
        out_shape: tuple[int, ...],
        condition_size: int,
        width: int,
        depth: int,
        patch: int = 1,
        dense: bool = True,
        mirrors: bool = False,
        shifts: bool = False,
    ) -> None:
        super().__init__()
        self.patch, self.size, embedding = patch, out_shape[0] * patch**2, 2 * width
        self.axes = mirrors * (2 + (in_shape[1] == in_shape[2]))
        self.rolls = ROLLS * shifts
        grid = tuple(math.ceil(side / patch) for side in in_shape[1:])
        self.embed = nn.Sequential(
            nn.Linear(FREQUENCIES + self.axes + condition_size, embedding),
            nn.SiLU(),
            nn.Linear(embedding, embedding),
            nn.SiLU(),
        )
        self.stem = nn.Conv2d(in_shape[0] * patch**2, width, 3, padding=1, bias=False)
        self.position = nn.Parameter(0.1 * torch.randn(1, width, *grid))
        self.levels = Level(grid, width, 1, depth, embedding, dense)
        self.head = _zeroed(nn.Conv2d(width, (out_shape[0] + in_shape[0]) * patch**2, 3, padding=1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        features = torch.cos(math.pi * t[:, None] * torch.arange(FREQUENCIES, device=t.device))
        # Unlike a random draw, these are the same on any number of ranks.
        places = torch.arange(self.axes + len(self.rolls), device=t.device)
        coins = (t[:, None] * COINS).long() >> places & 1
        told = [features, coins[:, : self.axes] * self.training]
        embedding = self.embed(torch.cat(told if condition is None else [*told, condition], 1))
        moves, returns = (self._moves(sign, coins.bool().T) for sign in (1, -1))
        cells = F.pixel_unshuffle(_padded(_moved(x, moves), self.patch), self.patch)
        h = self.stem(cells)
        out = self.head(_normalised(self.levels(h + self.position.to(h.dtype), embedding)))
        shift, *gates = out.contiguous().split(self.size, 1)  # in planes, as the views are
        for gate, view in zip(gates, cells.split(self.size, 1), strict=True):
            shift = torch.addcmul(shift, gate, view)
        out = F.pixel_shuffle(shift, self.patch)[..., : x.shape[2], : x.shape[3]]
        return _moved(out, returns[::-1])

    def _moves(self, sign: int, marks: Tensor) -> list[Move]:
        moves: list[Any] = [*MIRRORS[: self.axes]]
        moves += [partial(torch.roll, shifts=sign * by, dims=axis) for by, axis in self.rolls]
        return list(zip(moves, marks, strict=True)) if self.training else []


def _moved(x: Tensor, moves: list[Move]) -> Tensor:
    for move, rows in moves:
        x = torch.where(rows[:, None, None, None], move(x), x)
    return x


def _padded(x: Tensor, multiple: int) -> Tensor:
    below, right = (-side % multiple for side in x.shape[2:])
    return F.pad(x, (0, right, 0, below)) if below or right else x
