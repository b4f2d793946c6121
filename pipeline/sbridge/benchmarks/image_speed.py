"""Images a second, training and simulating, against plain eager float32 on the same network."""

import copy
import os
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from sbridge.benchmarks.floors import best_seconds
from sbridge.core.direction import Direction
from sbridge.core.randomness import torch_stream
from sbridge.core.shaped import input_shape
from sbridge.data.rows import Rows
from sbridge.engine.hardware import Hardware, limited_threads
from sbridge.engine.model import Model
from sbridge.engine.transport import transport
from sbridge.methods.samplers import Sampling
from sbridge.plan.job import Deployment
from sbridge.storage.run import Run
from sbridge.verbs.fit import fit

SHAPES = {(1, 14, 14): 40, (1, 28, 28): 20, (3, 64, 64): 6}  # and the steps timed at each
ROUNDS, SAMPLER_STEPS = 4, 6


def image_speed() -> list[dict[str, Any]]:
    """One core with the default network, best of a few tries; on a GPU, if there is one."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # or our fit would halve its batches over two
    try:
        with limited_threads(1):
            return [row for shape, steps in SHAPES.items() for row in _compare(shape, steps)]
    finally:
        os.sched_setaffinity(0, cores)


def _compare(shape: tuple[int, ...], steps: int) -> list[dict[str, Any]]:
    x0, x1 = np.random.default_rng(0).standard_normal((2, 512, *shape), np.float32)
    settings = {"train.steps": steps, "train.reverse": False, "held_out": 2, "sampler.steps": 1}
    bridge = fit(x0, x1, method="bridge-matching", rounds=ROUNDS, threads=1, set=settings)
    records, batch = cast(Run, bridge.run).records(1), bridge.problem.recipe.train.batch
    training = min(record["metrics"]["seconds/training"] for record in records)

    hardware = Hardware.choose(Deployment())
    body = Model(bridge.problem).drift(Direction.FORWARD).body.to(hardware.device)
    model = Model(bridge.problem).load(bridge.tensors).on(hardware).compiled(hardware).eval()
    rows, stream = x0[: batch * steps // 5], torch_stream(hardware.device, 0)
    sampling = Sampling(SAMPLER_STEPS)
    simulating = best_seconds(
        lambda: transport(model, Direction.FORWARD, Rows(rows), sampling, stream)
    )
    body.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    y0, y1 = (torch.tensor(x, device=hardware.device) for x in (x0, x1))
    timed = {
        "training": (batch * steps, training, lambda: _plain_training(body, y0, y1, batch, steps)),
        "simulation": (
            len(rows),
            simulating,
            lambda: _plain_simulation(body, y0[: len(rows)]),
        ),
    }
    return [
        {
            "loop": loop,
            "shape": " x ".join(map(str, shape)),
            "device": f"{hardware.device.type}, {str(hardware.precision).removeprefix('torch.')}",
            "images_per_second": count / ours,
            "plain_images_per_second": count / (theirs := best_seconds(plain)),
            "ratio": theirs / ours,
        }
        for loop, (count, ours, plain) in timed.items()
    ]


def _velocity(body: nn.Module, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
    views = input_shape(x.shape[1:], sees_origin=False)[0] // x.shape[1]
    return body(x.repeat(1, views, 1, 1), t, None)


def _plain_training(
    body: nn.Module, x0: torch.Tensor, x1: torch.Tensor, batch: int, steps: int
) -> float:
    """Bridge matching as a paper's script has it: torch's defaults, and no preconditioning."""
    optimiser, average = torch.optim.AdamW(body.parameters(), 1e-4), copy.deepcopy(body)
    for _ in range(steps):
        start, end = (x[torch.randint(len(x), (batch,))] for x in (x0, x1))
        t = 0.99 * torch.rand(batch, 1, 1, 1, device=x0.device)
        xt = (1 - t) * start + t * end + (t * (1 - t)).sqrt() * torch.randn_like(start)
        loss = (_velocity(body, xt, t.flatten()) - (end - xt) / (1 - t)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        for ours, slow in zip(body.parameters(), average.parameters(), strict=True):
            slow.data.lerp_(ours.data, 0.01)
    return loss.item()


@torch.no_grad()
def _plain_simulation(body: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Euler steps, with as many evaluations of the network as the Heun steps take."""
    steps = SAMPLER_STEPS + 1
    for step in range(steps):
        t = x.new_full((len(x),), step / steps)
        x = x + _velocity(body, x, t) / steps + torch.randn_like(x) / steps**0.5
    return x.cpu()
