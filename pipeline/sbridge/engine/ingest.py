"""Copy the inputs into the run, in the frame, as shuffled blocks and a held-out sample.

After this a run needs nothing outside its folder, and any block is a fair sample of its end
however the input was sorted. Paired ends get the same shuffle, so pairs stay in step.
"""

import math
import tempfile
from collections.abc import Iterator

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.engine.whole import keep_whole
from sbridge.methods.recipe import Recipe
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

BLOCK_BYTES = 2**24
MOST_BLOCKS = 1024  # past this, blocks grow instead


def block_count(problem: Problem, end: str) -> int:
    rows = problem.inputs[end]["rows"] - problem.recipe.held_out
    width = problem.schema.width // 4 if problem.latent else problem.bridged.width
    size = 4 * rows * (width + problem.schema.condition_width)
    return min(math.ceil(size / BLOCK_BYTES), MOST_BLOCKS, max(rows // 32, 1))


def hold_out(recipe: Recipe, end: str, data: Dataset) -> tuple[np.ndarray, np.random.Generator]:
    """The positions of the rows that do not train, and the stream that shuffles the others."""
    rng = numpy_stream(recipe.seed, "shuffle", "pairs" if recipe.paired else end)
    return np.sort(_held_out(data, recipe.held_out, rng)), rng


def ingest(run: Run, problem: Problem, end: str, data: Dataset) -> None:
    """Write "data-END" and then "held-END", whose record so marks the end as complete."""
    blocks = block_count(problem, end)
    for index, arrays in enumerate(blocks_of(run, problem, end, data, blocks)):
        run.shards.write(*home_of(end, index, blocks), arrays, {})


def home_of(end: str, index: int, blocks: int) -> tuple[str, int]:
    return (f"data-{end}", index) if index < blocks else (f"held-{end}", 0)


def blocks_of(
    run: Run, problem: Problem, end: str, data: Dataset, blocks: int
) -> Iterator[dict[str, np.ndarray]]:
    """The arrays of each training block, and then of the held-out rows."""
    shape, width = problem.bridged.shape, problem.bridged.width
    held, rng = hold_out(problem.recipe, end, data)
    if end == "source" and problem.growth is not None:
        data = problem.growth.grown(data)
    if problem.frame.basis is not None:
        keep_whole(run, end, data, held, rng)
    for table in _dealt(problem, end, data, held, blocks, rng):
        arrays = {"x": table[:, :width].reshape(-1, *shape)}
        if problem.schema.condition_width:
            arrays["condition"] = table[:, width : width + problem.schema.condition_width]
        if table.shape[1] > width + problem.schema.condition_width:
            arrays["weight"] = table[:, -1]
        yield arrays


def ingest_known(run: Run, problem: Problem, end: str, rows: Rows) -> None:
    """Write "data-known-END": that end of each known pair, in step with the other."""
    entered = problem.frame.enter(end, rows, numpy_stream(problem.recipe.seed, "known ties", end))
    run.shards.write(f"data-known-{end}", 0, entered.arrays(), {})


def _dealt(
    problem: Problem,
    end: str,
    data: Dataset,
    held: np.ndarray,
    blocks: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """The rows dealt at random into a table a block, then the held-out table, by way of a file."""
    recipe, frame = problem.recipe, problem.frame
    with tempfile.TemporaryFile() as spill:
        first, bounds = 0, []
        for chunk in data.chunks():
            x = frame.enter(end, chunk, problem.ties(recipe.seed, "ties", end, first))
            table = np.hstack([part.reshape(len(x), -1) for part in x.arrays().values()])
            width = table.shape[1]
            homes = rng.permutation(np.arange(first, first + len(x)) % blocks)
            homes[held[(held >= first) & (held < first + len(x))] - first] = blocks
            order = np.argsort(homes, kind="stable")
            spill.write(table[order].data)
            bounds.append(first + np.searchsorted(homes[order], np.arange(blocks + 2)))
            first += len(x)
        for home in range(blocks + 1):
            pieces = []
            for start, stop in (each[home : home + 2] for each in bounds):
                spill.seek(4 * width * start)
                pieces.append(spill.read(4 * width * (stop - start)))
            table = np.frombuffer(b"".join(pieces), np.float32).reshape(-1, width)
            yield table[rng.permutation(len(table))]


def _held_out(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random rows, but never the first of a class: every class must be trained on."""
    if data.schema.classes is None or data.condition is None:
        return rng.choice(data.rows, count, replace=False)
    firsts = np.unique(data.condition[data.indices()], return_index=True)[1]
    free = np.delete(np.arange(data.rows), firsts)
    return rng.choice(free if len(free) >= count else data.rows, count, replace=False)
