"""Simulators and trainers as Ray actors, replaced when they die.

One event loop in one thread directs them all, so a shard costs the driver the same however many
actors there are. Nothing is retried by Ray itself: every retry here starts from a commit.
"""

import asyncio
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Self, cast

from ray.exceptions import RayError, RayTaskError

from sbridge.cluster.actors import Assignment, SimulatorActor
from sbridge.cluster.admission import PATIENCE_SECONDS, admitted, shortage
from sbridge.cluster.connect import ANNOUNCEMENT
from sbridge.cluster.dismissal import dismiss, force_out
from sbridge.cluster.own_network import to_send
from sbridge.cluster.placement import Capacity, Placement, describe, options
from sbridge.cluster.pulse import Stuck, watched
from sbridge.cluster.trainers import MOST_DEATHS, TrainerGroup, is_refusal, kept_dying, lost
from sbridge.engine.hardware import worker_threads
from sbridge.errors import RunError
from sbridge.methods.lessons import Generation
from sbridge.methods.recipe import Recipe
from sbridge.plan.images import lanes
from sbridge.plan.job import Deployment
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import Run

log = logging.getLogger(__name__)

WATCH_SECONDS = 1.0
ABSENCE_SECONDS = 600.0  # that a run waits for nodes to come back
LAUNCH_SECONDS = 1800.0  # or for an autoscaler to start them
REMINDER_SECONDS = 60.0
VERSIONS_OFFERED = 4

Order = tuple[int, Generation, int, asyncio.Future[Record]]


class RayExecutor:
    """The engine's Executor on the Ray that `deployment.ray` names."""

    def __init__(self, run: Run, deployment: Deployment) -> None:
        self._run, self._deployment = run, deployment
        self._lanes = lanes(Recipe(**run.header["recipe"]))
        self._stack = ExitStack()
        self._loop = asyncio.new_event_loop()
        self._orders: asyncio.PriorityQueue[Order] = asyncio.PriorityQueue()
        self._serials = itertools.count()
        self._weights: dict[int, Any] = {}
        self._slots: list[asyncio.Task[None]] = []
        self._placed: dict[Any, bool] = {}  # simulators with a node, and whether each has started
        self._made = 0  # shards, by all simulators
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        deployment, recipe = self._deployment, self._run.header["recipe"]
        threads = worker_threads(deployment)
        with ExitStack() as stack:
            stack.callback(self._loop.close)
            stack.enter_context(admitted(deployment))
            self._placement = Placement.choose(deployment, threads, Capacity.now(deployment))
            proof = f"ray-{uuid.uuid4().hex}"
            self._run.note(proof, {"threads": threads, "placement": str(self._placement)})
            safe = deployment.model_copy(update={"mlflow": None})  # its URI may hold a password
            network = to_send(recipe["network"]["kind"])
            self._assignment = Assignment(self._run.location, proof, safe, threads, network)
            self._trainers = TrainerGroup(self._assignment, self._placement)
            thread = threading.Thread(target=self._loop.run_forever, name="ray", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            stack.callback(
                lambda: asyncio.run_coroutine_threadsafe(_cancel_all(), self._loop).result()
            )
            self._loop.call_soon_threadsafe(self._begin)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def simulate(self, generation: Generation, index: int) -> Future[Record]:
        return self._submit(self._simulate(generation, index))

    def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> Future[None]:
        return self._submit(self._trainers.train(round_, share, facts))

    def commit(self, version: int) -> Future[Record]:
        return self._submit(self._commit(version))

    def prefetch(self, generation: Generation) -> None:
        self._loop.call_soon_threadsafe(self._trainers.prefetch, generation)

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(self._unless_failed(work), self._loop)

    async def _unless_failed[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Once anything has failed for good, all work ends with that error."""
        try:
            if self._failure is None:
                return await work
        except asyncio.CancelledError:
            if self._failure is None:
                raise
        work.close()
        raise self._failure

    def _begin(self) -> None:
        self._spawn(self._trainers.serve())
        self._spawn(self._watch())

    def _spawn(self, duty: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and self._failure is None:
                self._failure = error.cause if isinstance(error, RayTaskError) else error
                for other in asyncio.all_tasks():
                    other.cancel()

        task = self._loop.create_task(duty)
        task.add_done_callback(ended)
        return task

    async def _simulate(self, generation: Generation, index: int) -> Record:
        made: asyncio.Future[Record] = self._loop.create_future()
        self._orders.put_nowait((next(self._serials), generation, index, made))
        return await made

    async def _commit(self, version: int) -> Record:
        record, self._weights[version] = await self._trainers.commit(version)
        self._weights.pop(version - VERSIONS_OFFERED, None)
        return record

    async def _keep_simulator(self) -> None:
        """Keep one simulator alive for as long as the run lasts. It takes any waiting order."""
        deaths = made = 0
        asked = options(self._placement.simulator) | {"max_concurrency": self._lanes}
        while True:
            actor = cast(Any, SimulatorActor).options(**asked).remote()
            serving: list[asyncio.Task[None]] = []
            try:
                process = await actor.place.remote()
                self._placed[actor] = False
                await watched(actor.start.remote(self._assignment), [actor])
                self._placed[actor] = True
                serving = [asyncio.create_task(self._serve(actor)) for _ in range(self._lanes)]
                await asyncio.gather(*serving)
            except RayError as error:
                if is_refusal(error) and not self._made:
                    raise
                if isinstance(error, Stuck):
                    await force_out([process])
                # One bad node among good ones never stops the run.
                deaths, made = deaths + 1 if made == self._made else 1, self._made
                if deaths == MOST_DEATHS:
                    raise kept_dying("A simulator", error) from error
                log.warning("%s Another takes its place.", lost("A simulator", error))
            finally:
                for lane in serving:
                    lane.cancel()
                self._placed.pop(actor, None)
                await dismiss([actor])

    async def _serve(self, actor: Any) -> None:
        while True:
            await self._carry_out(await self._orders.get(), actor)

    async def _carry_out(self, order: Order, actor: Any) -> None:
        _, generation, index, made = order
        # Inside a list, the reference is not fetched unless the actor lacks these weights.
        offered = [self._weights[generation.version]] if generation.version in self._weights else []
        try:
            made.set_result(await watched(actor.make.remote(generation, index, offered), [actor]))
            self._made += 1
        except RayTaskError as error:
            if not is_refusal(error):
                raise
            made.set_exception(error.cause)
        finally:
            if not made.done():
                self._orders.put_nowait(order)

    async def _watch(self) -> None:
        """Hire simulators as nodes allow, and never let the run wait in silence."""
        stalled, reminded, started = time.monotonic(), -REMINDER_SECONDS, False
        while True:
            capacity, now = (
                await asyncio.to_thread(Capacity.now, self._deployment),
                time.monotonic(),
            )
            unplaced = self._trainers.unplaced_seconds * self._placement.shares_nodes
            if unplaced > PATIENCE_SECONDS:
                while self._slots:  # they may hold the room that a trainer needs
                    self._slots.pop().cancel()
            elif not unplaced or self._placement.trainers == 1:  # ranks are packed first
                missing = range(self._simulators_wanted(capacity) - len(self._slots))
                self._slots += [self._spawn(self._keep_simulator()) for _ in missing]
            if self._trainers.ready and any(self._placed.values()) and not started:
                self._announce()
                started = True
            if self._placed and not self._trainers.unplaced_seconds:
                stalled = now
            else:
                grows = capacity.unbounded or capacity.launchable
                if now - stalled > (LAUNCH_SECONDS if grows else ABSENCE_SECONDS):
                    raise RunError(
                        shortage(self._placement, capacity)
                        or f"Ray has not placed {self._placement} in {(now - stalled) / 60:.0f} "
                        f"minutes. It has {capacity}. `ray status` shows what holds them up."
                    )
                if now - stalled > PATIENCE_SECONDS and now - reminded > REMINDER_SECONDS:
                    log.warning(f"{ANNOUNCEMENT}waiting for {self._placement}. Up: {capacity}.")
                    reminded = now
            await asyncio.sleep(WATCH_SECONDS)

    def _simulators_wanted(self, capacity: Capacity) -> int:
        """By default, as many as fit on the nodes that are up, up to one for each shard."""
        cores = {"CPU": self._assignment.threads}
        trainer, simulator = (
            {**self._placement.trainer, **cores},
            {**self._placement.simulator, **cores},
        )
        room = Placement(trainer, simulator, self._placement.trainers).simulators_on(capacity.alive)
        shards = 2 * self._run.header["recipe"]["coupling"]["shards"]
        return self._deployment.simulators or max(min(room, shards), 1)

    def _announce(self) -> None:
        placement = self._placement
        log.info(
            f"{ANNOUNCEMENT}{placement.trainers} × trainer with {describe(placement.trainer)}, "
            f"{len(self._slots)} × simulator with {describe(placement.simulator)}. "
            f"Training on {self._trainers.hardware}."
        )


async def _cancel_all() -> None:
    """Every actor belongs to a task, which dismisses it on the way out."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_default_executor()
