"""Translate an input's chunks side by side on Ray, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from sbridge.cluster.connect import connect
from sbridge.cluster.placement import Capacity
from sbridge.engine.hardware import Hardware
from sbridge.errors import InputError, RunError
from sbridge.methods.own import trusted
from sbridge.plan.job import Deployment

MOST_IN_FLIGHT = 128  # chunks
LONGEST_WAIT = 3600.0  # seconds, for one chunk

Work = Callable[..., np.ndarray]


@ray.remote(max_calls=0, max_retries=5)
def _do(shared: tuple[Work, dict[str, Any]], task: tuple[Any, ...]) -> np.ndarray:
    work, networks = shared
    trusted.update(networks)
    return work(Hardware.choose(Deployment(), bool(ray.get_gpu_ids())), *task)


def fan_out(work: Work, tasks: Iterable[tuple[Any, ...]], address: str) -> Iterator[np.ndarray]:
    """`work(hardware, *task)` for each task, on the Ray at `address`."""
    with connect(address):
        yield from _in_order(work, tasks, address)


def _in_order(work: Work, tasks: Iterable[tuple[Any, ...]], address: str) -> Iterator[np.ndarray]:
    capacity = Capacity.now(Deployment(ray=address))
    gpus, cpus = (sum(node.get(name, 0) for node in capacity.nodes) for name in ("GPU", "CPU"))
    if not (cpus or capacity.unbounded):
        raise InputError(f"Ray has no CPU to translate on. It has {capacity}.")
    window = min(2 * max(int(gpus or cpus), 1), MOST_IN_FLIGHT)
    shared, do = ray.put((work, dict(trusted))), _do.options(num_gpus=min(gpus, 1))
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(do.remote(shared, task))
            if len(pending) >= window:
                yield ray.get(pending.popleft(), timeout=LONGEST_WAIT)
        while pending:
            yield ray.get(pending.popleft(), timeout=LONGEST_WAIT)
    except GetTimeoutError:
        raise RunError(
            f"No rows came back from Ray in {LONGEST_WAIT / 60:g} minutes, so nothing was written. "
            f"At the start it had {capacity}."
        ) from None
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise RunError(f"Ray's workers kept dying, so nothing was written: {error}") from error
