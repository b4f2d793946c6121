"""What runs simulators and trainers, and the version of it that stays in this process."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Protocol, Self

from sbridge.engine.hardware import Hardware, dismiss_team, limited_threads, worker_threads
from sbridge.engine.simulator import Simulator
from sbridge.engine.trainer import Trainer
from sbridge.errors import RunError
from sbridge.methods.lessons import Generation
from sbridge.plan.job import Deployment
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import Run

log = logging.getLogger(__name__)


class TrainersLost(RunError):
    """They have been replaced, and what they had not committed must be trained again."""


class Executor(Protocol):
    """Work starts in the order asked for."""

    def simulate(self, generation: Generation, index: int) -> Future[Record]: ...

    def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> Future[None]: ...

    def commit(self, version: int) -> Future[Record]:
        """Commit a round that has been trained, while the next one trains."""

    def prefetch(self, generation: Generation) -> None:
        """A hint, from any thread, that a generation is complete and will be trained on."""


class LocalExecutor:
    """Workers as threads: torch releases the interpreter lock, so they overlap. No port opens."""

    def __init__(self, run: Run, deployment: Deployment) -> None:
        hardware, count = Hardware.choose(deployment), deployment.simulators or 1
        log.info("Computing on %s.", hardware)
        self._threads = worker_threads(deployment)
        with limited_threads(self._threads):
            self._trainer = Trainer(run, hardware)
        self._idle: SimpleQueue[Simulator] = SimpleQueue()
        for _ in range(count):
            self._idle.put(Simulator(run, hardware))
        self._training, self._simulating = ThreadPoolExecutor(1), ThreadPoolExecutor(count)
        if hardware.compiles(run.header["recipe"].get("preset")):
            self._simulating = self._training  # compiling patches torch for every thread at once
        self._committing, self._stack = ThreadPoolExecutor(1), ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(limited_threads(self._threads))
        dismiss_team()
        return self

    def __exit__(self, *error: object) -> None:
        with self._stack:
            self._trainer.descent.stopping.set()
            self._simulating.shutdown(cancel_futures=True)
            self._training.shutdown(cancel_futures=True)
            self._committing.shutdown()

    def simulate(self, generation: Generation, index: int) -> Future[Record]:
        return self._simulating.submit(self._make, generation, index)

    def _make(self, generation: Generation, index: int) -> Record:
        simulator = self._idle.get()
        try:
            return simulator.make(generation, index)
        finally:
            self._idle.put(simulator)

    def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> Future[None]:
        return self._training.submit(self._trainer.train, round_, share, facts)

    def commit(self, version: int) -> Future[Record]:
        return self._committing.submit(lambda: self._trainer.commit(version)[0])

    def prefetch(self, generation: Generation) -> None:
        self._trainer.prefetch(generation)
