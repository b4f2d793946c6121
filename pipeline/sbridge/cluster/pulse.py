"""Tell a worker that is stuck from one that is slow, however long its work takes."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Sequence
from types import FrameType
from typing import Any

from ray.exceptions import RayError

from sbridge.storage.store import Store

BEAT_SECONDS = 5.0
STUCK_BEATS = 36  # three minutes: well past the time for which a store's request is retried


class Stuck(RayError):
    """Handled as the actor's death."""


class Pulse:
    """Counts the looks at which this process's work had moved, as its threads' stacks show.

    That covers compiling and users' own networks, and is not fooled by a spinning wait for a GPU.
    """

    def __init__(self) -> None:
        self._last: object = None
        self._moves = 0

    def moves(self) -> int:
        places, fresh = {}, False
        for thread, frame in sys._current_frames().items():
            stack = _stack(frame)
            ours = any(each.f_globals.get("__name__", "").startswith("sbridge.") for each in stack)
            if ours and thread != threading.get_ident():
                places[thread] = [each.f_lasti for each in stack]
                # Holding a frame would keep its tensors alive, and its id is used again. So a call
                # that has been seen is marked, by a flag that only a tracer reads.
                fresh |= frame.f_trace_lines
                frame.f_trace_lines = False
        before, self._last = self._last, (places, Store.traffic)
        self._moves += fresh or before != self._last
        return self._moves


def _stack(frame: FrameType | None) -> list[FrameType]:
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


async def watched[T](work: Awaitable[T], actors: Sequence[Any]) -> T:
    """The work's result, unless one of its actors stops answering, or all stop moving.

    Time is counted in beats, so a driver that was itself suspended blames nobody.
    """
    task, asked = asyncio.ensure_future(work), list[asyncio.Future[int]]()
    seen = still = 0
    try:
        while not (await asyncio.wait([task], timeout=BEAT_SECONDS))[0]:
            still += 1
            if all(answer.done() for answer in asked):
                if (moves := sum(answer.result() for answer in asked)) != seen:
                    seen, still = moves, 0
                asked = [asyncio.ensure_future(actor.moves.remote()) for actor in actors]
            if still >= STUCK_BEATS:
                raise Stuck(f"It made no progress for {BEAT_SECONDS * STUCK_BEATS:g} seconds.")
        return task.result()
    finally:
        for future in list[asyncio.Future[Any]]([task, *asked]):
            future.cancel()
            future.add_done_callback(lambda done: done.cancelled() or done.exception())  # seen
