"""The one loop: ask for the shards that rounds need, train each round, then tidy up."""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from sbridge.engine.anchor import FIRST_LEVEL, steer
from sbridge.engine.executor import Executor
from sbridge.methods.lessons import Generation
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import MissingCheckpoint, Run
from sbridge.storage.shards import DamagedShard

log = logging.getLogger(__name__)

AHEAD = 2  # rounds whose shards are asked for, counting the one that trains
ANCHOR = "anchor_level"


class Loop:
    """Runs `rounds` from the last commit. It knows couplings and versions, but no method."""

    def __init__(self, run: Run, rounds: Sequence[Round], executor: Executor, keep: int) -> None:
        self._run, self._rounds, self._executor, self._keep = run, rounds, executor, keep
        self._last_use = {g: each.version for each in rounds for g in each.generations}
        self._asked: dict[Generation, dict[int, Record | Future[Record]]] = {}
        self._sealed: set[Generation] = set()

    def run(self, on_commit: Callable[[Record], None]) -> None:
        done = self._run.version() or 0
        record = self._run.record(done)
        for round_ in self._rounds[done:]:
            try:
                record = self._play(round_, record)
            except MissingCheckpoint:
                self._run.require_uncommitted(round_.version)  # or its driver pruned the weights
                raise
            on_commit(record)
        self._prune(len(self._rounds))

    def _play(self, round_: Round, previous: Record) -> Record:
        began = time.perf_counter()
        self._run.require_uncommitted(round_.version)
        self._ask_ahead(round_.version - 1)
        made = {generation: self._wait(generation) for generation in round_.generations}
        waited = {"seconds/waiting": time.perf_counter() - began}
        facts = self._facts(round_, made, previous) | waited
        share = max(facts.get(ANCHOR, 0), 0)
        training = self._executor.train(round_, share, facts)
        for generation in made.keys() - self._sealed:
            self._run.shards.seal(generation.name, made[generation])
        self._sealed = set(made)
        self._prune(round_.version - 1)
        return self._finish(training, round_, share, facts)

    def _ask_ahead(self, version: int) -> None:
        """Ask for every missing shard of the next rounds whose weights are committed."""
        self._asked = {
            g: shards for g, shards in self._asked.items() if self._last_use[g] > version
        }
        for round_ in self._rounds[version : version + AHEAD]:
            for generation in round_.generations:
                if generation not in self._asked and (generation.version or 0) <= version:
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

    def _wait(self, generation: Generation) -> dict[int, Record]:
        shards = self._asked[generation].items()
        return {i: each.result() if isinstance(each, Future) else each for i, each in shards}

    def _facts(
        self, round_: Round, made: dict[Generation, dict[int, Record]], previous: Record
    ) -> dict[str, float]:
        fresh = [shard for lesson in round_.lessons for shard in made[lesson.pairs].values()]
        rows, seconds = (sum(shard[key] for shard in fresh) for key in ("rows", "seconds"))
        facts = {"pairs_per_second": rows / seconds}
        if gaps := [shard["gap"] for shard in fresh if "gap" in shard]:
            level = previous["metrics"].get(ANCHOR, FIRST_LEVEL)
            most = self._run.header["recipe"]["coupling"]["anchor"]
            facts |= {"marginal_gap": sum(gaps) / len(gaps), ANCHOR: steer(level, gaps, most)}
        return facts

    def _finish(
        self, training: Future[Record], round_: Round, share: float, facts: dict[str, float]
    ) -> Record:
        """Wait for the round. A damaged shard is made again, once."""
        repaired = set()
        while True:
            try:
                return training.result()
            except DamagedShard as damage:
                self._run.require_uncommitted(round_.version)  # or its driver pruned the shard
                shard = (damage.generation, damage.index)
                if shard in repaired:
                    raise
                repaired.add(shard)
                log.warning("%s Making it again.", damage)
                generation = next(g for g in round_.generations if g.name == damage.generation)
                before = self._wait(generation)[damage.index]
                after = self._executor.simulate(generation, damage.index).result()
                if after["digest"] != before["digest"]:
                    log.warning("It came out with other values, so the result's bits will differ.")
                    self._asked[generation][damage.index] = after
                    self._run.shards.seal(generation.name, self._wait(generation))
                training = self._executor.train(round_, share, facts)

    def _prune(self, version: int) -> None:
        """Keep what the last `keep` rounds used, and what rounds still to come will need."""
        kept = self._rounds[max(version - self._keep, 0) : version + AHEAD]
        generations = {g for each in kept for g in each.generations}
        generations |= {g for g in self._asked if self._last_use[g] > version}
        teachers = {g.version for g in generations if g.version is not None}
        versions = teachers | set(range(max(version - self._keep + 1, 0), version + 2))
        self._run.prune(versions, {generation.name for generation in generations})
