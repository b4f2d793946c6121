"""The hot loops on one core, against bare matrix products of the same shapes and precision."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sbridge.benchmarks.floors import best_seconds
from sbridge.core.direction import Direction
from sbridge.data.rows import Rows
from sbridge.engine.choices import planned
from sbridge.engine.hardware import Hardware, limited_threads
from sbridge.engine.model import Model
from sbridge.engine.trainer import Trainer
from sbridge.engine.transport import transport
from sbridge.methods.samplers import Sampling
from sbridge.plan.job import Deployment
from sbridge.storage.run import Run
from sbridge.verbs.fit import fit

STEPS, ROWS = 10, 2048
PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)


class _Products(TorchDispatchMode):
    """Records the matrix products of a block, with one pair of operands for each distinct shape."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._seen: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in PRODUCTS:
            a, b = (x.detach() for x in args[-2:])
            key = (a.shape, a.stride(), b.shape, b.stride(), a.dtype)
            self.calls.append(self._seen.setdefault(key, (a, b)))
        return func(*args, **(kwargs or {}))


def _against_products(work: Callable[[], object]) -> dict[str, float]:
    with _Products() as found:
        work()
    flops = sum(2 * a.numel() * b.shape[1] for a, b in found.calls)
    ours = best_seconds(work)
    bare = best_seconds(lambda: sum(len(a @ b) for a, b in found.calls))
    return {"gflops": flops / ours / 1e9, "bare_gflops": flops / bare / 1e9, "ratio": bare / ours}


def kernels() -> Iterator[dict[str, Any]]:
    rng, hardware = np.random.default_rng(0), Hardware.choose(Deployment(device="cpu"))
    for d, width in ((16, 64), (128, 128), (128, 256)):
        x = rng.standard_normal((ROWS, d), np.float32)
        settings = {"train.steps": 1, "train.batch": 1024, "network.width": width}
        settings |= {"coupling.shard": ROWS, "coupling.shards": 1}
        bridge = fit(x, x[::-1] ** 2, sigma=1, rounds=1, set=settings)
        run, problem = Run.open(bridge.run.location if bridge.run else ""), bridge.problem
        trainer, model = Trainer(run, hardware), Model(problem).load(bridge.tensors).on(hardware)
        round_ = replace(planned(run, problem)[0], steps=STEPS)
        sampling = Sampling(problem.recipe.sampler.steps)
        loops: dict[str, Callable[[], object]] = {
            "training": partial(trainer.descent.run, round_, 0, trainer.batches(round_, 0)),
            "simulation": partial(
                transport, model, Direction.FORWARD, Rows(x), sampling, torch.Generator()
            ),
        }
        with limited_threads(1):
            for loop, work in loops.items():
                yield {"loop": loop, "d": d, "width": width, **_against_products(work)}
