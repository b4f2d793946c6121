"""Where a worker computes, and in what precision."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import torch

from sbridge.errors import InputError
from sbridge.plan.job import Deployment
from sbridge.plan.problem import Problem
from sbridge.pools import pools

log = logging.getLogger(__name__)

MOST_THREADS = 8
NARROW = 128  # units and features
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
SOFT_PAUSE = 1  # omp_pause_soft


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype
    compile: bool | None = None

    @classmethod
    def choose(cls, deployment: Deployment, has_gpu: bool | None = None) -> Self:
        """`has_gpu` is false if this worker was given none. One from Ray need not be CUDA."""
        has_gpu = has_gpu is not False and torch.cuda.is_available()
        if deployment.device == "cuda" and not has_gpu:
            raise InputError(
                "device is cuda, but torch finds no CUDA GPU here. Set it to auto or cpu, or "
                "install a CUDA build of torch."
            )
        device = torch.device("cuda" if has_gpu and deployment.device != "cpu" else "cpu")
        _keep_freed_memory()
        name = deployment.precision
        if name == "auto":
            name = "bfloat16" if _has_bfloat16(device) else "float32"
        return cls(device, getattr(torch, name), deployment.compile)

    def compiles(self, preset: str | None) -> bool:
        """Compiling is slow, so unasked it is only for the long fits of the gpu preset."""
        if self.compile is not None:
            return self.compile
        return self.device.type == "cuda" and preset == "gpu" and _can_compile(self.device)

    def graphs(self, network: str) -> bool:
        """The vector network's kernels take less time to run than to launch."""
        return self.device.type == "cuda" and network == "mlp" and self.compile is None

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        return f"{name}, in {str(self.precision).removeprefix('torch.')}"


@cache
def _can_compile(device: torch.device) -> bool:
    """It takes a C compiler, Python's headers and a card that Triton supports."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        log.warning("torch.compile does not work here, so the network runs without it: %s", cause)
        return False
    return True


def _keep_freed_memory() -> None:
    """glibc hands freed memory back, so each step would fault its activations in afresh.

    It stops doing so for sizes up to the largest block that it has seen freed, to 32 MB.
    """
    torch.empty(30 * 2**20, dtype=torch.uint8)


def _has_bfloat16(device: torch.device) -> bool:
    """Whether there are instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def cpu_count() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # no quota
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def worker_threads(deployment: Deployment) -> int:
    """Half the cores, so that workers run side by side. A team on all stalls when one is busy.

    Threads can change rounding, so their number must not depend on the number of simulators.
    """
    return deployment.threads or min(max(cpu_count() // 2, 1), MOST_THREADS)


def sized_for(deployment: Deployment, problem: Problem) -> Deployment:
    """A narrow network's operations are too small to share out, so its workers get a thread each.

    The trainer then takes a core for each direction, and a second simulator one more.
    """
    network = problem.recipe.network
    narrow = (
        network.kind in ("mlp", "mixture") and max(network.width, problem.bridged.width) <= NARROW
    )
    if deployment.threads or not narrow:
        return deployment
    roomy = deployment.ray is None and cpu_count() >= 4
    return deployment.model_copy(
        update={"threads": 1, "simulators": deployment.simulators or (2 if roomy else None)}
    )


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Hold torch and NumPy to this many threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with pools().limit(limits=threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def dismiss_team() -> None:
    """End the calling thread's idle OpenMP threads. They come back when it next needs them.

    Once there are more such threads than cores, GNU OpenMP puts every team to sleep between
    operations, and small operations then take longer on several threads than on one.
    """
    for library in pools().select(user_api="openmp").lib_controllers:
        if pause := getattr(library.dynlib, "omp_pause_resource_all", None):
            pause(SOFT_PAUSE)


def side_by_side[Result](
    work: Callable[[int], Result], count: int, device: torch.device
) -> list[Result]:
    """work(0) to work(count - 1), on as many cores as torch would take, one call a core.

    That is faster than splitting each small operation, and no thread spins when a core is busy.
    """
    cores = torch.get_num_threads()
    workers = min(cores, count, MOST_THREADS) if device.type == "cpu" else 1
    if workers == 1:
        return list(map(work, range(count)))
    try:
        with ThreadPoolExecutor(workers, "", torch.set_num_threads, (cores // workers,)) as pool:
            return list(pool.map(work, range(count)))
    finally:
        torch.set_num_threads(cores)
