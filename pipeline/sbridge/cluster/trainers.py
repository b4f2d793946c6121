"""The trainers as one group: when a rank is lost, all are replaced and load the last commit."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sbridge.cluster.actors import Assignment, TrainerActor
from sbridge.cluster.dismissal import Process, dismiss, force_out
from sbridge.cluster.placement import Placement, options
from sbridge.cluster.pulse import Stuck, watched
from sbridge.engine.executor import TrainersLost
from sbridge.errors import RunError, SbridgeError
from sbridge.methods.lessons import Generation
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.store import StoreError

log = logging.getLogger(__name__)

MOST_DEATHS = 5  # in a row, with no work done in between


class _Team:
    """Ranks that live and die together."""

    def __init__(self) -> None:
        self.ranks: list[Any] = []
        self.processes: list[Process] = []
        self.fault: asyncio.Future[RayError] = asyncio.get_running_loop().create_future()
        self.free, self.gone = asyncio.Event(), asyncio.Event()  # free: of any commit
        self.free.set()


class TrainerGroup:
    """Lives on the executor's event loop, where `serve` runs for as long as the run does."""

    def __init__(self, assignment: Assignment, placement: Placement) -> None:
        self._assignment, self._placement = assignment, placement
        self._up = asyncio.Event()
        self._uncommitted: dict[int, _Team] = {}  # rounds, and who holds each
        self._unplaced_since: float | None = None
        self._deaths = 0
        self.hardware = ""

    @property
    def ready(self) -> bool:
        return self._up.is_set()

    @property
    def unplaced_seconds(self) -> float:
        return 0.0 if self._unplaced_since is None else time.monotonic() - self._unplaced_since

    async def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> None:
        await self._up.wait()
        team = self._team
        if self._uncommitted.pop(round_.version - 1, team) is not team:
            raise TrainersLost
        calls = (rank.train.remote(round_, share, facts) for rank in team.ranks)
        await self._outcome(team, asyncio.gather(*calls), team.ranks)
        self._uncommitted[round_.version] = team

    async def commit(self, version: int) -> tuple[Record, Any]:
        """The round's record, and a reference to its weights."""
        team = self._team
        if not self.ready or self._uncommitted.get(version) is not team:
            raise TrainersLost
        record, weights = team.ranks[0].commit.remote(version)

        async def committed() -> Record:
            try:
                return cast(Record, await record)
            finally:
                team.free.set()

        team.free.clear()
        found = await self._outcome(team, committed(), team.ranks[:1])
        self._uncommitted.pop(version, None)
        self._deaths = 0
        return found, weights

    def prefetch(self, generation: Generation) -> None:
        for rank in self._team.ranks if self.ready else ():
            rank.prefetch.remote(generation)

    async def _outcome[T](self, team: _Team, work: Awaitable[T], ranks: Sequence[Any]) -> T:
        try:
            return await watched(work, ranks)
        except RayError as error:
            cause = (
                error.cause if isinstance(error, RayTaskError) and self._is_final(error) else None
            )
            if cause is None or len(team.ranks) > 1:  # others may wait for the one that raised
                if not team.fault.done():
                    self._up.clear()
                    team.fault.set_result(error)
                await team.gone.wait()
            raise cause or TrainersLost from None

    async def serve(self) -> None:
        while True:
            team = self._team = _Team()
            try:
                async with AsyncExitStack() as stack:
                    await self._start(team, stack)
                    error = await team.fault
                    await team.free.wait()  # another rank's fault need not cost rank 0 its commit
                    if not self._is_final(error):
                        raise error
            except RayError as error:
                if self._is_final(error):
                    raise
                if isinstance(error, Stuck):
                    await force_out(team.processes)
                self._deaths += 1
                if self._deaths == MOST_DEATHS:
                    raise kept_dying("A trainer", error) from error
                log.warning("%s New ones continue from the last commit.", lost("A trainer", error))
            team.gone.set()

    async def _start(self, team: _Team, stack: AsyncExitStack) -> None:
        self._unplaced_since = time.monotonic()
        asked, count = options(self._placement.trainer), self._placement.trainers
        if count > 1:  # on as few nodes as can be, since gradients cross between them every step
            room = ray.util.placement_group([dict(self._placement.trainer)] * count, "PACK")
            stack.callback(ray.util.remove_placement_group, room)
            asked["scheduling_strategy"] = PlacementGroupSchedulingStrategy(room)
        hire = cast(Any, TrainerActor).options(**asked)
        ranks = team.ranks = [hire.remote() for _ in range(count)]
        stack.push_async_callback(dismiss, ranks)
        team.processes = await asyncio.gather(*(rank.place.remote() for rank in ranks))
        self._unplaced_since = None
        meeting = await watched(ranks[0].listen.remote(), ranks) if count > 1 else None
        starts = (rank.start.remote(self._assignment, i, meeting) for i, rank in enumerate(ranks))
        self.hardware, *_ = await watched(asyncio.gather(*starts), ranks)
        self._up.set()

    def _is_final(self, error: RayError) -> bool:
        """Whether new actors would only fail again. A rank's death makes the others raise."""
        return is_refusal(error) or (
            self._placement.trainers == 1
            and isinstance(error, RayTaskError)
            and not isinstance(error.cause, StoreError)
        )


def is_refusal(error: RayError) -> bool:
    """Whether the work itself is at fault, and not the actor, its node or the store."""
    cause = error.cause if isinstance(error, RayTaskError) else None
    return isinstance(cause, SbridgeError) and not isinstance(cause, StoreError)


def lost(who: str, error: RayError) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return f"{who} was lost.{f' {cause}' * isinstance(cause, Stuck | SbridgeError)}"


def kept_dying(who: str, error: RayError) -> RunError:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, SbridgeError):
        return RunError(str(cause))
    return RunError(
        f"{who} died {MOST_DEATHS} times in a row, so the run stops at its last commit. If memory "
        f"ran out, use larger nodes or fewer workers on each. Ray said: {str(cause)[:600]}"
    )
