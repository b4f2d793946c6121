"""The trainers as one group: when a rank is lost, all are replaced and load the last commit."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sbridge.cluster.actors import Assignment, TrainerActor
from sbridge.cluster.placement import Placement, options
from sbridge.cluster.pulse import Stuck, watched
from sbridge.errors import RunError, SbridgeError
from sbridge.methods.lessons import Generation
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import Run
from sbridge.storage.store import StoreError

log = logging.getLogger(__name__)

MOST_DEATHS = 5  # in a row, with no work done in between
DISMISSAL_SECONDS = 5.0

Trained = tuple[Record, Any]  # a round's record, and a reference to its weights or None
Request = tuple[Round, float, Mapping[str, float]]


class TrainerGroup:
    """Lives on the executor's event loop, where `serve` runs for as long as the run does."""

    def __init__(self, run: Run, assignment: Assignment, placement: Placement) -> None:
        self._run, self._assignment, self._placement = run, assignment, placement
        self._requests: asyncio.Queue[tuple[Request, asyncio.Future[Trained]]] = asyncio.Queue()
        self._ranks: list[Any] = []
        self._unplaced_since: float | None = None
        self._deaths = 0
        self._room: Any = None
        self.ready, self.hardware = False, ""

    @property
    def unplaced_seconds(self) -> float:
        return 0.0 if self._unplaced_since is None else time.monotonic() - self._unplaced_since

    async def train(self, *request: Any) -> Trained:
        trained = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((request, trained))
        return await trained

    def prefetch(self, generation: Generation) -> None:
        for rank in self._ranks if self.ready else ():
            rank.prefetch.remote(generation)

    async def serve(self) -> None:
        while True:
            try:
                await self._start()
                while await self._answer():
                    self._deaths = 0
            except RayError as error:
                if self._is_final(error):
                    raise
                self._deaths += 1
                if self._deaths == MOST_DEATHS:
                    raise kept_dying("A trainer", error) from error
                log.warning("%s New ones continue from the last commit.", lost("A trainer", error))
            finally:
                self.ready = False
                await dismiss(self._ranks)
                if self._room is not None:
                    ray.util.remove_placement_group(self._room)

    async def _start(self) -> None:
        self._unplaced_since = time.monotonic()
        asked, count = options(self._placement.trainer), self._placement.trainers
        if count > 1:  # on as few nodes as can be, since gradients cross between them every step
            self._room = ray.util.placement_group([dict(self._placement.trainer)] * count, "PACK")
            asked["scheduling_strategy"] = PlacementGroupSchedulingStrategy(self._room)
        hire = cast(Any, TrainerActor).options(**asked)
        ranks = self._ranks = [hire.remote() for _ in range(count)]
        await asyncio.gather(*(rank.place.remote() for rank in ranks))
        self._unplaced_since = None
        meeting = await watched(ranks[0].listen.remote(), ranks) if count > 1 else None
        starts = (rank.start.remote(self._assignment, i, meeting) for i, rank in enumerate(ranks))
        self.hardware, *_ = await watched(asyncio.gather(*starts), ranks)
        self.ready = True

    async def _answer(self) -> bool:
        """Train the round that is asked for next, and say whether the group can go on."""
        request, trained = await self._requests.get()
        try:
            # Rank 0 may have committed the round and died before it could say so.
            if self._deaths and (done := self._run.records(request[0].version)):
                trained.set_result((done[0], None))
                return True
            replies = [rank.train.remote(*request) for rank in self._ranks]
            records = await watched(asyncio.gather(*(each for each, _ in replies)), self._ranks)
            trained.set_result((records[0], replies[0][1]))
            return True
        except RayTaskError as error:
            if not self._is_final(error):
                raise
            trained.set_exception(error.cause)
            return len(self._ranks) == 1  # other ranks may be waiting for the one that raised
        finally:
            if not trained.done():
                self._requests.put_nowait((request, trained))

    def _is_final(self, error: RayError) -> bool:
        """Whether new actors would only fail again. A rank's death makes the others raise."""
        return is_refusal(error) or (
            len(self._ranks) == 1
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


async def dismiss(actors: Sequence[Any]) -> None:
    """End actors and see them gone, so that none commits after its successor has begun."""
    for actor in actors:
        ray.kill(actor)
    gone = asyncio.gather(*(actor.place.remote() for actor in actors), return_exceptions=True)
    await asyncio.wait([gone], timeout=DISMISSAL_SECONDS)


def kept_dying(who: str, error: RayError) -> RunError:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, SbridgeError):
        return RunError(str(cause))
    return RunError(
        f"{who} died {MOST_DEATHS} times in a row, so the run stops at its last commit. If memory "
        f"ran out, use larger nodes or fewer workers on each. Ray said: {str(cause)[:600]}"
    )
