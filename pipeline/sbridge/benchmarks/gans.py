"""Compact Pix2Pix (Isola et al. 2017) and CycleGAN (Zhu et al. 2017), as peers for images.

The losses are the papers', with least-squares patch critics. In fairness to a short fit, each
generator starts as the identity, its weights are averaged, and it computes in our precision.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from sbridge.engine.hardware import Hardware, limited_threads
from sbridge.plan.job import Deployment

WIDTH, BATCH, RATE = 32, 8, 5e-4
PAIR_WEIGHT, CYCLE_WEIGHT, IDENTITY_WEIGHT = 100, 10, 5

Translator = Callable[[np.ndarray], np.ndarray]
Judged = list[tuple[Tensor, Tensor]]  # for each critic, a real batch and a made one


def _layer(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.LeakyReLU(0.2))


class Generator(nn.Module):
    """A U-Net with residual blocks at its coarsest level, for pictures of any size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 2 * WIDTH
        self.down = nn.ModuleList(
            [_layer(channels, WIDTH), _layer(WIDTH, WIDTH, 2), _layer(WIDTH, wide, 2)]
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(wide, wide), nn.Conv2d(wide, wide, 3, padding=1)) for _ in range(2)
        )
        self.up = nn.ModuleList([_layer(wide, WIDTH), _layer(WIDTH, WIDTH)])
        self.head = nn.Conv2d(WIDTH, channels, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        h, skips = x, []
        for layer in self.down:
            skips.append(h := layer(h))
        for block in self.blocks:
            h = h + block(h)
        for layer, skip in zip(self.up, skips[1::-1], strict=True):
            h = skip + F.interpolate(layer(h), skip.shape[2:])
        return x + self.head(h)


def _critic(channels: int) -> nn.Module:
    wide = 2 * WIDTH
    return nn.Sequential(
        *(_layer(channels, WIDTH, 2), _layer(WIDTH, wide, 2), nn.GroupNorm(1, wide)),
        *(_layer(wide, wide), nn.Conv2d(wide, 1, 3, padding=1)),
    )


def pix2pix(source: np.ndarray, target: np.ndarray, seconds: float) -> list[Translator]:
    def losses(nets: nn.ModuleList, a: Tensor, b: Tensor) -> tuple[Tensor, Judged]:
        made = nets[0](a)
        return PAIR_WEIGHT * F.l1_loss(made, b), [(torch.cat([a, b], 1), torch.cat([a, made], 1))]

    return _fit(source, target, seconds, losses, paired=True)


def cyclegan(source: np.ndarray, target: np.ndarray, seconds: float) -> list[Translator]:
    """The way there and the way back."""

    def losses(nets: nn.ModuleList, a: Tensor, b: Tensor) -> tuple[Tensor, Judged]:
        there, back = nets
        (made_b, same_b), (made_a, same_a) = (
            net(torch.cat(both)).chunk(2) for net, both in ((there, (a, b)), (back, (b, a)))
        )
        cycle = F.l1_loss(back(made_b), a) + F.l1_loss(there(made_a), b)
        identity = F.l1_loss(same_a, a) + F.l1_loss(same_b, b)
        return CYCLE_WEIGHT * cycle + IDENTITY_WEIGHT * identity, [(b, made_b), (a, made_a)]

    return _fit(source, target, seconds, losses, paired=False)


def _progress(seconds: float) -> Iterator[float]:
    began = time.process_time()
    while (spent := time.process_time() - began) < seconds:
        yield spent / seconds


def _fit(
    source: np.ndarray,
    target: np.ndarray,
    seconds: float,
    losses: Callable[[nn.ModuleList, Tensor, Tensor], tuple[Tensor, Judged]],
    paired: bool,
) -> list[Translator]:
    """Train for so many CPU seconds, on one thread, which gets the most from them."""
    torch.manual_seed(0)
    ways, channels = range(1 if paired else 2), source.shape[1]
    nets = nn.ModuleList(Generator(channels) for _ in ways)
    critics = nn.ModuleList(_critic(channels * (1 + paired)) for _ in ways)
    average = AveragedModel(nets, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    optimisers = [
        torch.optim.Adam(x.parameters(), RATE, (0.5, 0.999), fused=True) for x in (nets, critics)
    ]
    mixed = Hardware.choose(Deployment(device="cpu")).precision == torch.bfloat16
    with limited_threads(1):
        for done in _progress(seconds):
            first = torch.randint(len(source), (BATCH,))
            second = first if paired else torch.randint(len(target), (BATCH,))
            a, b = (
                torch.tensor(x[rows]).contiguous(memory_format=torch.channels_last)
                for x, rows in ((source, first), (target, second))
            )
            with torch.autocast("cpu", enabled=mixed):
                loss, judged = losses(nets, a, b)
                doubt = loss.new_zeros(())
                for critic, (real, made) in zip(critics, judged, strict=True):
                    on_real, on_made = critic(torch.cat([real, made.detach()])).float().chunk(2)
                    doubt = doubt + ((on_real - 1) ** 2 + on_made**2).mean() / 2
                    loss = loss + ((critic(made).float() - 1) ** 2).mean()
            loss.backward(inputs=list(nets.parameters()))
            doubt.backward()
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = RATE * min(2 * (1 - done), 1)
                optimiser.step()
                optimiser.zero_grad()
            average.update_parameters(nets)

    def translator(net: nn.Module) -> Translator:
        return lambda x: net.requires_grad_(False)(torch.tensor(x)).numpy()

    return [translator(net) for net in average.module.children()]
