"""End actors, and see them gone, so that none commits or holds a GPU beside its successor."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

DISMISSAL_SECONDS = 5.0


@dataclass(frozen=True)
class Process:
    """An actor's process. `born` tells it from a later one with the same number."""

    node: str
    pid: int
    born: float

    @classmethod
    def this(cls) -> Self:
        process = psutil.Process()
        return cls(ray.get_runtime_context().get_node_id(), process.pid, process.create_time())


async def dismiss(actors: Sequence[Any]) -> None:
    for actor in actors:
        ray.kill(actor)
    await _briefly(actor.place.remote() for actor in actors)


async def force_out(stuck: Sequence[Process]) -> None:
    """Ray asks an actor to exit before it kills it, and gives up on one that it cannot reach."""
    beside = partial(NodeAffinitySchedulingStrategy, soft=False)
    await _briefly(_kill.options(scheduling_strategy=beside(x.node)).remote(x) for x in stuck)


@ray.remote(num_cpus=0)
def _kill(actor: Process) -> None:
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(actor.pid)).create_time() == actor.born:
            process.kill()


async def _briefly(calls: Iterable[Any]) -> None:
    await asyncio.wait([asyncio.gather(*calls, return_exceptions=True)], timeout=DISMISSAL_SECONDS)
