"""A pretrained autoencoder from diffusers, in whose latents pictures are bridged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from sbridge.errors import InputError

WEIGHTS = "diffusion_pytorch_model.safetensors"
PIXELS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Autoencoder:
    """`revision` is a commit on the Hugging Face Hub, or the digest of a folder's weights.

    A latent has `channels`, and each of its cells stands for `factor` pixels a side.
    """

    name: str
    revision: str
    channels: int
    factor: int

    @classmethod
    def named(cls, name: str) -> Self:
        if (folder := Path(name).expanduser()).is_dir():
            name = str(folder.absolute())
        network, revision = _load(name, None, "cpu")
        config = network.config
        return cls(
            name, revision, config.latent_channels, 2 ** (len(config.block_out_channels) - 1)
        )

    def shape(self, pixels: tuple[int, ...]) -> tuple[int, ...]:
        return (self.channels, *(side // self.factor for side in pixels[1:]))

    def encode(self, x: np.ndarray, device: torch.device, precision: torch.dtype) -> np.ndarray:
        """The likeliest latents of grey or RGB pictures from -1 to 1."""

        def step(network: Any, x: Tensor) -> Tensor:
            latent = network.encode(x.expand(-1, 3, -1, -1)).latent_dist.mode()
            return latent.float() * network.config.scaling_factor

        return self._through(step, x, x[0, 0].size, device, precision)

    def decode(
        self, z: np.ndarray, channels: int, device: torch.device, precision: torch.dtype
    ) -> np.ndarray:
        def step(network: Any, z: Tensor) -> Tensor:
            x = network.decode(z / network.config.scaling_factor).sample.float()
            return x if channels == 3 else x.mean(1, keepdim=True)

        return self._through(step, z, z[0, 0].size * self.factor**2, device, precision)

    @torch.no_grad()
    def _through(
        self,
        step: Callable[[Any, Tensor], Tensor],
        x: np.ndarray,
        pixels: int,
        device: torch.device,
        precision: torch.dtype,
    ) -> np.ndarray:
        network, _ = _load(self.name, self.revision, device.type)
        parts = torch.tensor(x, dtype=torch.float32).split(max(PIXELS_AT_ONCE // pixels, 1))
        with torch.autocast(device.type, precision, precision != torch.float32, False):
            return np.concatenate([step(network, part.to(device)).cpu().numpy() for part in parts])


@lru_cache(1)
def _load(name: str, revision: str | None, device: str) -> tuple[Any, str]:
    """The network and its revision. Only safetensors are read, and none of a model's code runs."""
    try:
        from diffusers import AutoencoderKL
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(
            "Latents need the images extra: run `pip install '.[images]'` in sbridge's folder."
        ) from None
    try:
        if (folder := Path(name)).is_absolute():
            found = xxh3_128_hexdigest((folder / WEIGHTS).read_bytes())
        else:
            files = ["config.json", WEIGHTS]
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=files))
            found = folder.name
        config = AutoencoderKL.load_config(folder)
        if config.get("_class_name") != "AutoencoderKL" or config.get("in_channels") != 3:
            raise ValueError("it is no AutoencoderKL of RGB pictures.")
        if revision not in (None, found):
            raise ValueError("its weights have changed since the fit.")
        network = AutoencoderKL.from_pretrained(
            folder, use_safetensors=True, low_cpu_mem_usage=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"The autoencoder {name!r} could not be loaded: {str(error).splitlines()[0]} "
            "--latent takes a name such as stabilityai/sd-vae-ft-mse, or such a model's folder."
        ) from None
    return network.to(device, memory_format=torch.channels_last).eval(), found
