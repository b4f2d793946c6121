"""A first check of a GPU: agreement with the CPU, an exact resume, speed and memory.

The baseline is the same network and loop, run eagerly in float32. Without a GPU, small cases run
on the CPU, which checks only the benchmark.
"""

import resource
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from sbridge.benchmarks.floors import best_seconds
from sbridge.core.direction import Direction
from sbridge.data.rows import Rows
from sbridge.engine.hardware import Hardware
from sbridge.engine.model import Model
from sbridge.engine.trainer import Trainer
from sbridge.engine.transport import transport
from sbridge.errors import RunError
from sbridge.methods.samplers import Sampling
from sbridge.plan.job import Deployment
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run
from sbridge.verbs.fit import fit

ROUNDS, CHECKED_STEPS = 3, 8
GOAL = 3.0  # times the baseline's speed
TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.1}  # convolutions may use TF32
SMALL = {"network.width": 8, "train.batch": 16, "train.steps": 4, "sampler.steps": 2}
# Each case's rows and settings.
CASES: dict[str, dict[str, tuple[tuple[int, ...], dict[str, Any]]]] = {
    "cuda": {
        "vectors": ((20_000, 64), {"train.steps": 300}),
        "images": ((1024, 3, 32, 32), {"train.steps": 20, "preset": "gpu"}),
    },
    "cpu": {"vectors": ((100, 4), SMALL), "images": ((40, 1, 8, 8), SMALL | {"preset": "cpu"})},
}


def gpu() -> Iterator[dict[str, Any]]:
    hardware, failed = Hardware.choose(Deployment()), []
    best = _product_rate(hardware)
    for case, (shape, settings) in CASES[hardware.device.type].items():
        x0, x1 = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
        ends, settings = (x0, x1 + np.sign(x1)), settings | {"rounds": ROUNDS, "keep": "all"}
        with tempfile.TemporaryDirectory() as folder:
            exact, run = _resumes_exactly(Path(folder), ends, settings), Run.open(folder)
            errors = _against_cpu(run, hardware, x0[:16])
            errors |= _against_eager(run, hardware)
            agrees = all(error < TOLERANCE[hardware.precision] for error in errors.values())
            checks = {**errors, "agrees": agrees, "exact_resume": exact}
            yield {"case": case, "on": str(hardware), **checks}
            yield from ({"case": case, **row} for row in _speeds(run, hardware, x0, best))
        failed += [f"{case} disagree with the reference"] * (not agrees)
        # Convolutions and attention on a GPU sum in an order that may change, so none is promised.
        promised = hardware.device.type == "cpu" or case == "vectors"
        failed += [f"{case} resume to other bits"] * (promised and not exact)
    if failed:
        raise RunError(
            f"On {hardware}, {' and '.join(failed)}. Fit with --set compile=false --set "
            "precision=float32 until that is mended."
        )


def _resumes_exactly(folder: Path, ends: tuple[Any, Any], settings: Mapping[str, Any]) -> bool:
    """Fit, take the run back to its first round, and fit again."""

    def weights() -> Any:
        fit(*ends, run=folder, mlflow="off", set=settings)
        return Run.open(folder).record(ROUNDS)["payloads"]["weights"]

    unbroken = weights()
    for later in sorted(folder.glob("rounds/*"))[2:]:
        later.unlink()
    for made in [folder / "couplings", *folder.glob("shards/0*")]:
        shutil.rmtree(made)
    return bool(weights() == unbroken)


def _trained(run: Run, hardware: Hardware) -> Model:
    model = Model(Problem.from_header(run.header)).load(run.tensors(ROUNDS))
    return model.on(hardware).compiled(hardware)


def _against_cpu(run: Run, hardware: Hardware, rows: np.ndarray) -> dict[str, float]:
    """The relative errors of the network's output and gradient, against the CPU's in float32."""

    def computed(on: Hardware) -> list[Tensor]:
        drift = _trained(run, replace(on, compile=False)).drift(Direction.FORWARD)
        x = torch.tensor(rows, device=on.device).flatten(1)
        residual = drift.given(None, x).residual(x, 0.5)
        residual.square().sum().backward()
        gradients = [p.grad.flatten() for p in drift.parameters() if p.grad is not None]
        return [residual.detach().cpu(), torch.cat(gradients).cpu()]

    cpu = Hardware(torch.device("cpu"), torch.float32)
    found = zip(computed(hardware), computed(cpu), strict=True)
    errors = (float((ours - theirs).norm() / theirs.norm()) for ours, theirs in found)
    return dict(zip(("output_error", "gradient_error"), errors, strict=True))


def _descent(run: Run, on: Hardware) -> tuple[Trainer, Callable[[int], dict[str, float]]]:
    """A trainer after its first round, and what takes that many steps."""
    trainer, round_ = Trainer(run, on), Problem.from_header(run.header).rounds([ROUNDS])[-1]
    round_ = replace(round_, lessons=tuple(replace(each, pool=()) for each in round_.lessons))
    trainer.restore(1)
    batches = trainer.batches(round_, 0)
    return trainer, lambda steps: trainer.descent.run(replace(round_, steps=steps), 0, batches)


def _against_eager(run: Run, hardware: Hardware) -> dict[str, float]:
    """A few steps on the same batches, which checks compiling and the CUDA graph."""

    def weights(trainer: Trainer) -> Tensor:
        return torch.cat([p.detach().flatten() for p in trainer.model.parameters()])

    def stepped(on: Hardware) -> np.ndarray:
        trainer, descend = _descent(run, on)
        before = weights(trainer)
        loss = descend(CHECKED_STEPS)["loss/forward"]
        move = weights(trainer) - before
        return np.array([loss, float(move.norm())])

    errors = abs(stepped(hardware) / stepped(_eager(hardware)) - 1).tolist()
    return dict(zip(("loss_error", "step_error"), errors, strict=True))


def _eager(hardware: Hardware) -> Hardware:
    return Hardware(hardware.device, torch.float32, compile=False)


def _speeds(
    run: Run, hardware: Hardware, rows: np.ndarray, best: float
) -> Iterator[dict[str, Any]]:
    recipe, plain = Problem.from_header(run.header).recipe, _eager(hardware)

    def training(on: Hardware) -> Callable[[], object]:
        return partial(_descent(run, on)[1], recipe.train.steps)

    def simulating(on: Hardware) -> Callable[[], object]:
        model, stream = _trained(run, on).eval(), torch.Generator(on.device)
        sampling = Sampling(recipe.sampler.steps)
        return lambda: transport(model, Direction.FORWARD, Rows(rows), sampling, stream)

    x = torch.tensor(rows[:32], device=hardware.device).flatten(1)
    drift = _trained(run, plain).drift(Direction.FORWARD)
    with FlopCounterMode(display=False) as counter:
        drift.given(None, x).residual(x, 0.5)
    flops = counter.get_total_flops() / len(x)
    trained = len(recipe.directions) * recipe.train.steps * recipe.train.batch
    loops = ((training, trained, 3), (simulating, len(rows), recipe.sampler.steps + 1))
    for loop, samples, evaluations in loops:
        (ours, memory), (theirs, plain_memory) = (_timed(loop, on) for on in (hardware, plain))
        yield {
            "loop": loop.__name__,
            "samples_a_second": samples / ours,
            "eager_samples_a_second": samples / theirs,
            "times_eager": theirs / ours,
            "goal": GOAL,
            "share_of_product_rate": samples * evaluations * flops / ours / best,
            "eager_share": samples * evaluations * flops / theirs / best,
            "peak_mb": memory / 1e6,
            "eager_peak_mb": plain_memory / 1e6,
        }


def _timed(loop: Callable[[Hardware], Callable[[], object]], on: Hardware) -> tuple[float, int]:
    """Seconds, and the most bytes that the card held, or on a CPU that the process has held."""
    if on.device.type == "cpu":
        seconds, peak = best_seconds(loop(on), 3), resource.getrusage(resource.RUSAGE_SELF)
        return seconds, peak.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    torch.cuda.reset_peak_memory_stats()
    return best_seconds(loop(on), 3), torch.cuda.max_memory_allocated()


def _product_rate(hardware: Hardware) -> float:
    """Operations a second in large matrix products, in the precision that a fit uses."""
    n, repeats = (8192, 10) if hardware.device.type == "cuda" else (512, 2)
    a = torch.randn(n, n, device=hardware.device, dtype=hardware.precision)

    def products() -> float:
        return float(sum((a @ a)[0, 0] for _ in range(repeats)))

    return 2 * n**3 * repeats / best_seconds(products)
