"""Timers, and the least that a job could take here: its imports and its matrix products."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from sbridge.engine.hardware import Hardware, limited_threads
from sbridge.errors import RunError
from sbridge.model.bridge import Bridge
from sbridge.plan.job import Deployment
from sbridge.verbs.estimate import arithmetic

Row = dict[str, Any]
BATCH = 2048  # rows of the product whose rate is measured


def best_seconds(work: Callable[[], object], repeats: int = 4) -> float:
    """Work on a GPU must end by reading a result, so that it has finished on returning."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def beside(case: str, interface: str, seconds: float, floor: float) -> Row:
    timed = {"seconds": seconds, "floor": floor, "ratio": seconds / floor}
    return {"case": case, "interface": interface, **timed}


def python_seconds(*arguments: str | Path, folder: Path | None = None) -> float:
    """The time of a fresh interpreter with these arguments."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RunError(f"python {' '.join(map(str, arguments))} failed: {done.stderr[-1000:]}")
    return time.perf_counter() - began


@cache
def import_seconds(modules: str) -> float:
    return min(python_seconds("-c", f"import {modules}") for _ in range(2))


@cache
def product_rate(width: int) -> float:
    """Operations a second in square products of this width, on every core, at a fit's precision."""
    hardware = Hardware.choose(Deployment())
    x = torch.randn(BATCH + width, width, device=hardware.device).to(hardware.precision)
    rows, weights = x.split([BATCH, width])
    seconds = best_seconds(lambda: [rows @ weights for _ in range(20)][-1][0, 0].item(), 10)
    return 20 * 2 * BATCH * width**2 / seconds


def _rate(bridge: Bridge) -> float:
    network = bridge.problem.recipe.network
    return product_rate(network.width * (9 if network.kind == "unet" else 1))


def fit_products(bridge: Bridge) -> float:
    """Seconds for the matrix products of the fit that made this bridge."""
    return sum(arithmetic(bridge.problem)) / _rate(bridge)


def counted_products(bridge: Bridge, work: Callable[[], object]) -> float:
    """Seconds for the matrix products of some work with this bridge."""
    with limited_threads(1), FlopCounterMode(display=False) as counter:  # it sees one thread
        work()
    return counter.get_total_flops() / _rate(bridge)
