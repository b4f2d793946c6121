"""The one loop: ask for the shards that rounds need, train each round, then commit and tidy up.

A round is committed while the next one trains. Commits are made one at a time and in order, and
only committed weights simulate, so any setback is met by going on from the last commit.
"""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from sbridge.engine.anchor import FIRST_LEVEL, steer
from sbridge.engine.executor import Executor, TrainersLost
from sbridge.methods.lessons import Generation
from sbridge.methods.recipe import Recipe
from sbridge.plan.images import rounds_ahead
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import MissingCheckpoint, Run
from sbridge.storage.shards import DamagedShard

log = logging.getLogger(__name__)

ANCHOR = "anchor_level"


class Loop:
    """Runs `rounds` from the last commit. It knows couplings and versions, but no method."""

    def __init__(self, run: Run, rounds: Sequence[Round], executor: Executor, keep: int) -> None:
        self._run, self._rounds, self._executor, self._keep = run, rounds, executor, keep
        self._recipe = Recipe(**run.header["recipe"])
        self._ahead = rounds_ahead(self._recipe)
        self._last_use = {g: each.version for each in rounds for g in each.generations}
        self._asked: dict[Generation, dict[int, Record | Future[Record]]] = {}
        self._sealed: set[Generation] = set()
        self._repaired: set[tuple[int, str, int]] = set()
        self._committing: Future[Record] | None = None
        self._last = run.record(run.version() or 0)

    @property
    def _done(self) -> int:
        return int(self._last["version"])

    def run(self, on_commit: Callable[[Record], None]) -> None:
        self._on_commit = on_commit
        while self._done < len(self._rounds):
            try:
                self._play()
            except TrainersLost:
                pass
            except (DamagedShard, MissingCheckpoint) as fault:
                self._run.require_uncommitted(self._done + 1)  # or its driver has pruned them
                if isinstance(fault, MissingCheckpoint):
                    raise
                self._repair(fault)
        self._prune(self._done)

    def _play(self) -> None:
        self._run.require_uncommitted(self._done + 1)
        level = self._last["metrics"].get(ANCHOR, FIRST_LEVEL)
        for round_ in self._rounds[self._done :]:
            began, self._under_way = time.perf_counter(), round_.version
            self._ask_ahead()
            made = {generation: self._made(generation) for generation in round_.generations}
            waited = {"seconds/waiting": time.perf_counter() - began}
            facts = self._facts(round_, made, level) | waited
            level = facts.get(ANCHOR, FIRST_LEVEL)
            training = self._executor.train(round_, max(facts.get(ANCHOR, 0), 0), facts)
            for generation in made.keys() - self._sealed:
                self._run.shards.seal(generation.name, made[generation])
            self._sealed = set(made)
            self._result(training)
            self._settle()
            self._committing = self._executor.commit(round_.version)
        self._settle()

    def _result[T](self, future: Future[T]) -> T:
        """Wait, and see to a commit that ends meanwhile. One under way outlives any failure."""
        if self._committing is not None:
            wait(list[Future[Any]]([future, self._committing]), return_when=FIRST_COMPLETED)
            if self._committing.done() or future.exception():
                self._settle()
        return future.result()

    def _settle(self) -> None:
        """Wait for the commit that is under way, and act on it."""
        committing, self._committing = self._committing, None
        if committing is None:
            return
        try:
            self._last = committing.result()
        except TrainersLost:  # perhaps after the commit, and before they could say so
            if found := self._run.records(self._done + 1):
                self._last = found[0]
                self._on_commit(self._last)
            raise
        self._on_commit(self._last)
        self._ask_ahead()
        self._prune(self._done)

    def _ask_ahead(self) -> None:
        """Ask for every missing shard of the next rounds whose weights are committed."""
        done, first = self._done, self._under_way - 1
        self._asked = {g: shards for g, shards in self._asked.items() if self._last_use[g] > done}
        for round_ in self._rounds[max(first, done) : first + self._ahead]:
            for generation in round_.generations:
                if generation not in self._asked and (generation.version or 0) <= done:
                    self._asked[generation] = self._ask(generation)

    def _ask(self, generation: Generation) -> dict[int, Record | Future[Record]]:
        shards, name = self._run.shards, generation.name
        committed = shards.committed(name)
        if committed and name not in shards.cached():  # pruned before the run was extended
            committed = {}
        missing = [index for index in range(generation.shards) if index not in committed]
        futures = {index: self._executor.simulate(generation, index) for index in missing}
        finished = itertools.count(1)

        def count(future: Future[Record]) -> None:
            if not (future.cancelled() or future.exception()) and next(finished) == len(futures):
                self._executor.prefetch(generation)

        for future in futures.values():
            future.add_done_callback(count)
        return {i: committed.get(i) or futures[i] for i in range(generation.shards)}

    def _made(self, generation: Generation) -> dict[int, Record]:
        if generation not in self._asked:  # its weights are being committed
            self._settle()
        shards = self._asked[generation].items()
        return {i: self._result(each) if isinstance(each, Future) else each for i, each in shards}

    def _facts(
        self, round_: Round, made: dict[Generation, dict[int, Record]], level: float
    ) -> dict[str, float]:
        fresh = [shard for lesson in round_.lessons for shard in made[lesson.pairs].values()]
        rows, seconds = (sum(shard[key] for shard in fresh) for key in ("rows", "seconds"))
        facts = {"pairs_per_second": rows / seconds}
        if gaps := [shard["gap"] for shard in fresh if "gap" in shard]:
            level = steer(level, gaps, self._recipe.coupling.anchor)
            facts |= {"marginal_gap": sum(gaps) / len(gaps), ANCHOR: level}
        return facts

    def _repair(self, damage: DamagedShard) -> None:
        """Make a damaged shard again, once a round."""
        if (shard := (self._done, damage.generation, damage.index)) in self._repaired:
            raise damage
        self._repaired.add(shard)
        log.warning("%s Making it again.", damage)
        generation = next(g for g in self._asked if g.name == damage.generation)
        before = self._made(generation)[damage.index]
        after = self._executor.simulate(generation, damage.index).result()
        if after["digest"] != before["digest"]:
            log.warning("It came out with other values, so the result's bits will differ.")
            self._asked[generation][damage.index] = after
            self._sealed.discard(generation)

    def _prune(self, version: int) -> None:
        """Keep what the last `keep` rounds used, and what rounds still to come will need."""
        kept = self._rounds[max(version - self._keep, 0) : version + self._ahead]
        generations = {g for each in kept for g in each.generations}
        generations |= {g for g in self._asked if self._last_use[g] > version}
        teachers = {g.version for g in generations if g.version is not None}
        versions = teachers | set(range(max(version - self._keep + 1, 0), version + 2))
        self._run.prune(versions, {generation.name for generation in generations})
