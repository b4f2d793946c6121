"""The trainer: bridge matching on one round's shards, then a commit beside the next round."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import derive
from sbridge.engine.batches import Batches, shards_needed
from sbridge.engine.descent import Descent
from sbridge.engine.gpu import download, memory_advice, snapshot
from sbridge.engine.hardware import Hardware, cpu_count
from sbridge.engine.model import AVERAGE, Arrays, Model
from sbridge.engine.pairs import Shard
from sbridge.engine.scores import Scorer
from sbridge.errors import RunError
from sbridge.methods.lessons import Generation
from sbridge.methods.own import is_own
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round
from sbridge.storage.records import Record
from sbridge.storage.run import Run

CURRENT = "current/"


def untrained_state(model: Model) -> Arrays:
    return model.arrays() | model.arrays(CURRENT)


class Draft(NamedTuple):
    """A round that is trained and not yet committed."""

    record: Record
    state: dict[str, torch.Tensor]
    scorer: Arrays
    preview: Arrays | None


class Trainer:
    """With `world` above 1, torch.distributed must be initialised, and rank 0 commits."""

    def __init__(self, run: Run, hardware: Hardware, rank: int = 0, world: int = 1) -> None:
        self._run, self._rank, self._world = run, rank, world
        self._problem = problem = Problem.from_header(run.header)
        self.model, self._average = Model(problem).on(hardware), Model(problem).on(hardware).eval()
        graphs = world == 1 and hardware.graphs(problem.recipe.network.kind)
        self.descent = Descent(self.model.compiled(hardware), self._average, rank, world, graphs)
        self._scorer = Scorer(run, problem, hardware)
        self._version: int | None = None
        self._steps = 0
        self._drafts: dict[int, Draft] = {}
        self._pool: dict[Generation, Sequence[Shard]] = {}
        # Directions that share nothing train side by side, with the same result, and so take up
        # whatever time the simulator leaves idle. Teams of several threads would spin instead.
        network = problem.recipe.network
        threaded = (
            (world, hardware.device.type, torch.get_num_threads()) == (1, "cpu", 1)
            and not is_own(network.kind)
            and not hardware.compiles(problem.recipe.preset)
        )
        # A U-Net's two gradients have one sum, whichever of them is ready first. They are those
        # of two directions that share it, or of the halves of a lone direction's batch.
        self._abreast = threaded and network.kind == "unet" and problem.recipe.train.accumulate == 1
        lone = len(problem.recipe.directions) == 1
        self._parts = 2 if self._abreast and lone and min(problem.groups, cpu_count()) > 1 else 1
        self._apart = threaded and not network.shared and self._parts == 1

    @memory_advice(
        "training",
        "Resume with more --trainers, or start a new run with a higher train.accumulate (the "
        "same batch, in smaller pieces), or a lower train.batch or network.width.",
    )
    def train(self, round_: Round, share: float, facts: Mapping[str, float]) -> None:
        """Run a round, on from the one that was last trained here or else from its commit.

        `share` is the anchor's share of a batch, and `facts` join the round's metrics.
        """
        began = time.perf_counter()
        if self._version != round_.version - 1:
            self.restore(round_.version - 1)
        batches = self.batches(round_, share)
        self._version = None  # until the round ends, the state is no version's
        losses = self._descend(round_, batches)
        if self._rank > 0:
            self._version = round_.version
            return
        trained = time.perf_counter()
        with ThreadPoolExecutor() as threads:  # before the last round, too little work to share
            each: Callable[..., Any] = threads.map if self._apart and round_.last else map
            scores, preview = self._scorer.score(self._average, round_, each)
        metrics = {**facts, **losses, **scores}
        if not all(map(math.isfinite, metrics.values())):
            raise RunError(
                f"Round {round_.version} gave a loss or a row that is not finite. Round "
                f"{round_.version - 1} is kept. Start a new run with a lower train.lr."
            )
        metrics |= {
            "seconds/training": trained - began,
            "seconds/scoring": time.perf_counter() - trained,
        }
        record = {"metrics": metrics, "steps": self._steps}
        state = self._average.tensors() | self.model.tensors(CURRENT) | self.descent.state()
        self._drafts[round_.version] = Draft(
            record, snapshot(state), dict(self._scorer.state()), preview
        )
        self._version = round_.version

    def commit(self, version: int) -> tuple[Record, Arrays]:
        """A trained round's record, and what simulators need. The next may train meanwhile."""
        draft = self._drafts.pop(version)
        arrays = download(draft.state) | draft.scorer
        record = self._run.commit_round(version, draft.record, arrays, draft.preview)
        return record, {name: x for name, x in arrays.items() if name.startswith(AVERAGE)}

    def prefetch(self, generation: Generation) -> None:
        """Start reading a complete generation. Safe to call while a round trains."""
        self._run.shards.prefetch(generation.name, self._needed(generation))

    def _needed(self, generation: Generation) -> range:
        return shards_needed(self._problem, generation, self._rank, self._world)

    def batches(self, round_: Round, share: float) -> dict[Direction, Batches]:
        read = self._run.shards.read_all
        self._pool = {
            g: self._pool.get(g) or read(g.name, range(g.shards))
            for g in dict.fromkeys(g for lesson in round_.lessons for g in lesson.pool)
        }
        needed = {lesson.pairs: self._needed(lesson.pairs) for lesson in round_.lessons}
        shards = {g: read(g.name, indices) for g, indices in needed.items()}
        batches = {}
        for lesson in round_.lessons:
            part, pairs = share if lesson.share is None else lesson.share, lesson.pairs
            pool = [shard for g in lesson.pool for shard in self._pool[g]] if part else []
            drift = self.model.drift(lesson.direction)
            fresh = shards[pairs], needed[pairs], pairs.shards
            batches[lesson.direction] = Batches(
                self._problem, drift, lesson.direction, *fresh, pool, part
            )
        return batches

    def _descend(self, round_: Round, batches: Mapping[Direction, Batches]) -> dict[str, float]:
        descend = partial(self.descent.run, round_, self._steps)
        if self._apart:
            with ThreadPoolExecutor() as threads:
                losses = list(threads.map(descend, [{way: batches[way]} for way in batches]))
        elif self._abreast:
            with ThreadPoolExecutor(2) as threads:
                losses = [descend(batches, threads.map, self._parts)]
        else:
            with torch.random.fork_rng([]):  # dropout in a user's network draws on the global one
                torch.manual_seed(derive(self._problem.recipe.seed, "dropout", round_.version))
                losses = [descend(batches)]
        self._steps += round_.steps
        for ours, average in zip(self.model.buffers(), self._average.buffers(), strict=True):
            average.copy_(ours)
        return {name: loss for each in losses for name, loss in each.items()}

    def restore(self, version: int) -> None:
        arrays = self._run.tensors(version)
        self._average.load(arrays)
        self.model.load(arrays, CURRENT)
        self.descent.restore(arrays)
        self._scorer.restore(arrays)
        self._steps = self._run.record(version)["steps"]
