"""Real rows of each end, read from the run's blocks in bounded memory."""

import math
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows, noise_like
from sbridge.engine.ingest import BLOCK_BYTES, block_count
from sbridge.engine.partners import near_condition, same_class
from sbridge.errors import RunError
from sbridge.plan.images import CACHED_BYTES
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run
from sbridge.storage.shards import DamagedShard

CACHED_BLOCKS = 8  # at the least
BLOCKS_MIXED = 4  # of inherited pairs into one shard, at the least
CANDIDATES = 16384  # rows searched for a partner with the same condition


class RealRows:
    """An end that is not among the problem's inputs is Gaussian noise, drawn afresh."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self._run, self._problem = run, problem
        self.labelled = problem.schema.classes is not None
        block = 4 * problem.bridged.width * self.count("target") // block_count(problem, "target")
        room = CACHED_BYTES[problem.recipe.preset == "gpu"] // max(block, BLOCK_BYTES)
        self._cached = lru_cache(max(room, CACHED_BLOCKS))(self._read_block)
        self._order = lru_cache(CACHED_BLOCKS)(self._shuffle)

    def _read_block(self, generation: str, index: int) -> dict[str, np.ndarray]:
        try:
            return self._run.shards.read(generation, index)
        except DamagedShard as damage:
            raise DamagedData(f"{damage} It is the run's copy of its input.") from None

    def _read(self, generation: str, index: int) -> Rows:
        return Rows.from_arrays(self._cached(generation, index))

    def held_out(self, end: str, rng: Generator) -> Rows:
        if end in self._problem.inputs:
            return self._read(f"held-{end}", 0).resampled(
                numpy_stream(self._problem.recipe.seed, "held")
            )
        return noise_like(self.held_out("target", rng), rng)

    def draw(self, end: str, n: int, rng: Generator) -> Rows:
        """n training rows. Unless they have weights, none comes twice before all have come once."""
        if end not in self._problem.inputs:
            return noise_like(self.draw("target", n, rng), rng)
        return self._seen(self._gathered(end, n, rng, weighted=True), end, rng)

    def stored(self, end: str, n: int, rng: Generator) -> Rows:
        """n training rows as they are stored, with their weights."""
        return self._gathered(end, n, rng, weighted=False)

    def available(self, end: str) -> float:
        """How many rows can be drawn before any repeats."""
        return self.count(end)

    def _seen(self, rows: Rows, end: str, rng: Generator) -> Rows:
        """The rows as training sees them."""
        return rows

    def _gathered(self, end: str, n: int, rng: Generator, weighted: bool) -> Rows:
        blocks = rng.permutation(block_count(self._problem, end))
        parts: list[Rows] = []
        rows = self.count(end) / len(blocks)
        # A few rows from each of several blocks, so that draws differ even when few are cached.
        quota = math.ceil(n / min(len(blocks), 2 * math.ceil(n / rows)))
        while n > 0:
            block = self._read(f"data-{end}", int(blocks[len(parts) % len(blocks)]))
            block = block.resampled(rng) if weighted else block
            count = min(n, quota, len(block))
            parts.append(block[rng.choice(len(block), count, replace=False)])
            n -= count
        return Rows.join(parts)

    def unpaired(self, turn: int, n: int, rng: Generator) -> tuple[Rows, Rows]:
        """n rows of each end. Successive turns go through all the rows before any comes again.

        Blocks of OT pairs so add up to the data's own marginals. Iterating barely undoes the error
        that random draws leave in the clusters' weights. Conditioned rows are drawn at random.
        """
        if self._problem.schema.condition_width or "source" not in self._problem.inputs:
            return self.partners(self.draw("source", n, rng), "target", rng)
        source, target = (
            self._seen(self._stretch(end, turn * n, n, rng), end, rng)
            for end in Direction.FORWARD.ends
        )
        return source, target

    def _stretch(self, end: str, first: int, n: int, rng: Generator) -> Rows:
        """Part of an endless walk through the blocks, which shuffles a block at each visit."""
        blocks, parts = block_count(self._problem, end), []
        visit, skipped = divmod(first, self.count(end) // blocks)
        while n > 0:
            block = self._read(f"data-{end}", visit % blocks).resampled(rng)
            order = self._order(end, visit, len(block))
            parts.append(block[order[skipped : skipped + n]])
            visit, skipped, n = visit + 1, 0, n - len(parts[-1])
        return Rows.join(parts)

    def _shuffle(self, end: str, visit: int, rows: int) -> np.ndarray:
        return numpy_stream(self._problem.recipe.seed, end, visit).permutation(rows)

    def count(self, end: str) -> int:
        """How many rows of an end train; for noise, as many as of the target."""
        inputs = self._problem.inputs
        return inputs.get(end, inputs["target"])["rows"] - self._problem.recipe.held_out

    def paired(self, n: int, rng: Generator) -> tuple[Rows, Rows]:
        """The ends were shuffled alike, so the same draws pick the same pairs."""
        seed = rng.integers(2**63)
        source, target = (
            self.draw(e, n, np.random.default_rng(seed)) for e in ("source", "target")
        )
        return source, target

    def known(self, n: int, rng: Generator) -> tuple[Rows, Rows]:
        """Up to n of the known pairs of a semi-paired fit."""
        source, target = (self._read(f"data-known-{end}", 0) for end in ("source", "target"))
        rows = rng.permutation(len(source))[:n]
        return source[rows], target[rows]

    def inherited(self, direction: Direction, n: int, rng: Generator) -> tuple[Rows, Rows]:
        """n of the pairs that `direction` simulated in another run, as its (start, finish)."""
        (note,) = self._run.notes(f"inherited-{direction}").values()
        order, parts = rng.permutation(note["shards"]), list[tuple[Rows, Rows]]()
        quota = math.ceil(n / min(len(order), BLOCKS_MIXED))
        while n > 0:
            pairs = self._cached(f"data-pairs-{direction}", int(order[len(parts) % len(order)]))
            rows = rng.permutation(len(pairs["x0"]))[: min(n, quota)]
            x0, x1 = (Rows(pairs[name], pairs.get("condition"))[rows] for name in ("x0", "x1"))
            parts.append(direction.order(x0, x1))
            n -= len(rows)
        start, finish = map(Rows.join, zip(*parts, strict=True))
        return start, finish

    def partners(self, rows: Rows, end: str, rng: Generator) -> tuple[Rows, Rows]:
        """The rows, and for each a random row of `end` with the same condition.

        A row whose class is too rare to be among the candidates gives its place to another row.
        """
        if rows.condition is None:
            return rows, self.draw(end, len(rows), rng)
        if end not in self._problem.inputs:
            return rows, noise_like(rows, rng)
        enough = max(len(rows), min(CANDIDATES, 2**24 // self._problem.bridged.width))
        offered = self.draw(end, min(self.count(end), enough), rng)
        conditions = np.asarray(offered.condition)
        if not self.labelled:
            chosen = near_condition(rows.condition, conditions, rng)
        else:
            chosen = same_class(rows.condition.argmax(1), conditions.argmax(1), rng)
        found = np.flatnonzero(chosen >= 0)
        if not len(found):
            raise RunError(f"No row drawn from the {end} has the class of any row to be paired.")
        found = np.resize(found, len(rows))
        return rows[found], offered[chosen[found]]


class DamagedData(RunError):
    """A block of the run's copy of the input is damaged. Ingesting again repairs it."""
