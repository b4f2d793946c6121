"""The long-lived actors: thin shells around the engine's Simulator and Trainer.

torch is imported in `start`, so that an actor answers `place` as soon as it has a node.
"""

from __future__ import annotations  # Ray would evaluate them

import os
import socket
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError

from sbridge.cluster.dismissal import Process
from sbridge.cluster.pulse import Pulse
from sbridge.errors import InputError
from sbridge.storage.records import Record
from sbridge.storage.run import Run

if TYPE_CHECKING:
    from sbridge.engine.hardware import Hardware
    from sbridge.engine.model import Arrays
    from sbridge.methods.lessons import Generation
    from sbridge.plan.job import Deployment
    from sbridge.plan.rounds import Round

# A dead rank is noticed by the driver. This only bounds how long a slow one is waited for.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
FETCH_SECONDS = 60

Meeting = str | tuple[str, int]  # a file, or a host and port


@dataclass(frozen=True)
class Assignment:
    """What an actor is told. `proof` names a note that the driver has only just written."""

    location: str
    proof: str
    deployment: Deployment
    threads: int
    network: type | None = None  # the user's own, if the run has one


class Worker:
    def __init__(self) -> None:
        self._stack = ExitStack()  # never closed: what it holds lasts as long as the process
        self._pulse = Pulse()

    @ray.method(concurrency_group="pulse")
    def moves(self) -> int:
        return self._pulse.moves()

    def place(self) -> Process:
        return Process.this()

    def _hardware(self, deployment: Deployment, threads: int) -> Hardware:
        from sbridge.engine.hardware import Hardware, limited_threads

        self._stack.enter_context(limited_threads(threads))
        if not ray.get_gpu_ids():  # Ray leaves a node's GPUs visible to actors that were given none
            deployment = deployment.model_copy(update={"device": "cpu"})
        return Hardware.choose(deployment)

    def _open(self, assignment: Assignment) -> tuple[Run, Hardware]:
        try:
            run, cause = Run.find(assignment.location), "has another folder, or none, at that path"
        except InputError as error:
            run, cause = None, f"cannot open it ({error})"
        if run is None or not run.notes(assignment.proof):
            raise InputError(
                f"Every node must share the run, {assignment.location}, but {socket.gethostname()} "
                f"({ray.util.get_node_ip_address()}) {cause}. Put the run on a shared file system, "
                "or on s3:// with credentials on every node."
            )
        if assignment.network is not None:
            from sbridge.methods.own import trusted

            trusted[run.header["recipe"]["network"]["kind"]] = assignment.network
        return run, self._hardware(assignment.deployment, assignment.threads)


@ray.remote(concurrency_groups={"pulse": 1})  # type: ignore[call-overload]
class SimulatorActor(Worker):
    def start(self, assignment: Assignment) -> None:
        from sbridge.engine.simulator import Simulator

        self._simulator = Simulator(*self._open(assignment))
        self._weights: tuple[int | None, Arrays | None] = None, None

    def make(self, generation: Generation, index: int, offered: list[Any]) -> Record:
        """`offered` may hold a reference to the generation's weights; the run has them too."""
        version, weights = self._weights
        if version != generation.version:
            weights = None
            with suppress(RayError):  # they went with their node
                weights = ray.get(offered[0], timeout=FETCH_SECONDS) if offered else None
            self._weights = generation.version, weights
        return self._simulator.make(generation, index, weights)


@ray.remote(concurrency_groups={"pulse": 1, "reading": 1, "committing": 1})  # type: ignore[call-overload]
class TrainerActor(Worker):
    def listen(self) -> Meeting:
        """Open the group's meeting point: on this node's own address, where torch would take all.

        On loopback it is a file, because torch's server looks its clients up in DNS.
        """
        host = ray.util.get_node_ip_address()
        if host in ("127.0.0.1", "::1"):
            return str(Path(tempfile.mkdtemp(dir=os.environ.get("RAY_TMPDIR")), "trainers"))
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        return host, self._listener.getsockname()[1]

    def start(self, assignment: Assignment, rank: int, meeting: Meeting | None) -> str:
        """Get ready, and name the hardware."""
        from sbridge.engine.trainer import Trainer

        run, hardware = self._open(assignment)
        world = assignment.deployment.trainers
        if meeting is not None:
            self._join(meeting, rank, world, "nccl" if hardware.device.type == "cuda" else "gloo")
        self._trainer = Trainer(run, hardware, rank, world)
        return str(hardware)

    def _join(self, meeting: Meeting, rank: int, world: int, backend: str) -> None:
        import psutil
        from torch import distributed

        # Left alone, gloo binds whatever the host's name resolves to.
        for interface, addresses in psutil.net_if_addrs().items():
            if ray.util.get_node_ip_address() in (each.address for each in addresses):
                os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", interface)
        store: distributed.Store
        if isinstance(meeting, str):
            store = distributed.FileStore(meeting, world)
        else:
            listener = self._listener.detach() if rank == 0 else None
            store = distributed.TCPStore(
                *meeting, world, rank == 0, COLLECTIVE_TIMEOUT, master_listen_fd=listener
            )
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=world, timeout=COLLECTIVE_TIMEOUT
        )

    def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> None:
        self._trainer.train(round_, share, facts)

    @ray.method(num_returns=2, concurrency_group="committing")
    def commit(self, version: int) -> tuple[Record, Arrays]:
        """The round's record, and its weights, which stay in the object store."""
        return self._trainer.commit(version)

    @ray.method(concurrency_group="reading")
    def prefetch(self, generation: Generation) -> None:
        self._trainer.prefetch(generation)
