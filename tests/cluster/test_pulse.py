"""A worker is stuck when nothing moves, and never because it is slow."""

import asyncio
import itertools
import threading
from queue import Queue
from types import SimpleNamespace

import pytest

from sbridge.cluster import pulse
from sbridge.cluster.pulse import Pulse, Stuck, watched
from sbridge.storage.store import Store, pieces


def test_a_thread_that_is_always_seen_in_the_same_call_still_shows_progress():
    gate, entered, looker = threading.Lock(), Queue(), Pulse()

    def step(_):
        entered.put(None)
        gate.acquire()

    def settled():
        for _ in range(100):
            counts = [threading.Event().wait(0.02) or looker.moves() for _ in range(3)]
            if len(set(counts)) == 1:
                return counts[0]

    gate.acquire()
    steps = [None, "ab", lambda keys: list(map(step, keys))]
    threading.Thread(target=Store._look, args=steps, daemon=True).start()
    entered.get()
    first = settled()
    gate.release()
    entered.get()
    second = settled()
    list(pieces(b"a transfer"))
    third = settled()
    gate.release()
    assert first < second < third


def actor(counts):
    async def moves():
        return await asyncio.Future() if counts is None else next(counts)

    return SimpleNamespace(moves=SimpleNamespace(remote=moves))


def test_a_group_is_stuck_if_one_is_frozen_or_all_stand_still(monkeypatch):
    monkeypatch.setattr(pulse, "BEAT_SECONDS", 0.001)

    async def slow(*counts):
        async def work():
            for _ in range(5 * pulse.STUCK_BEATS):
                await asyncio.sleep(pulse.BEAT_SECONDS)
            return "done"

        return await watched(work(), [actor(each) for each in counts])

    assert asyncio.run(slow(itertools.count(), itertools.repeat(1))) == "done"
    for counts in [(itertools.count(), None), (itertools.repeat(1), itertools.repeat(2))]:
        with pytest.raises(Stuck):
            asyncio.run(slow(*counts))
