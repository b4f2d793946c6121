"""Randomness as a function of position: a seed, a purpose and some indices."""

from collections.abc import Callable

import numpy as np
import torch
from xxhash import xxh3_64_intdigest


def derive(*position: int | str) -> int:
    """A 64-bit seed whose every bit depends on the position: torch's CPU generator reads 32."""
    return xxh3_64_intdigest("/".join(map(str, position)).encode())


def numpy_stream(*position: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(*position))


def torch_stream(device: torch.device, *position: int | str) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(*position))


class LaidNoise(torch.Generator):
    """A stream whose normal numbers come from `draw`, which takes the tensor to match."""

    draw: Callable[[torch.Tensor], torch.Tensor]


def normal_like(x: torch.Tensor, stream: torch.Generator | None) -> torch.Tensor:
    if isinstance(stream, LaidNoise):
        return stream.draw(x)
    return torch.randn(x.shape, generator=stream, dtype=x.dtype, device=x.device)
