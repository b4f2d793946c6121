"""Refuse a deployment that the cluster can never hold, before anything is written."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sbridge.cluster.connect import connect
from sbridge.cluster.placement import Capacity, Placement
from sbridge.engine.hardware import worker_threads
from sbridge.errors import InputError
from sbridge.plan.job import Deployment

PATIENCE_SECONDS = 15.0  # for nodes that are still joining


@contextmanager
def admitted(deployment: Deployment) -> Iterator[None]:
    """Be connected to a Ray that has room for the trainers and a simulator, or can grow to it."""
    with connect(deployment.ray or "local"):
        deadline = time.monotonic() + (0 if deployment.ray == "local" else PATIENCE_SECONDS)
        while True:
            capacity = Capacity.now(deployment)
            placement = Placement.choose(deployment, worker_threads(deployment), capacity)
            if not (lack := shortage(placement, capacity)):
                break
            if time.monotonic() >= deadline:
                raise InputError(lack)
            time.sleep(0.5)
        yield


def places_trainers_on_gpus(deployment: Deployment) -> bool:
    with connect(deployment.ray or "local"):
        capacity = Capacity.now(deployment)
        return "GPU" in Placement.choose(deployment, worker_threads(deployment), capacity).trainer


def shortage(placement: Placement, capacity: Capacity) -> str | None:
    """What was asked for and what exists, if the one can never fit in the other."""
    if capacity.unbounded or placement.simulators_on(capacity.nodes):
        return None
    return (
        f"Ray cannot place {placement}. It has {capacity}. Add nodes, lower --trainers, or "
        "change the setting device."
    )
