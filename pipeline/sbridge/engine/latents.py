"""Pictures wait in the run as blocks of pixels, and simulators encode each block once."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.engine.hardware import Hardware
from sbridge.engine.ingest import block_count, blocks_of, home_of
from sbridge.engine.model import Arrays
from sbridge.methods.lessons import Generation
from sbridge.plan.problem import Problem
from sbridge.spaces.choice import PLAIN
from sbridge.storage.records import Record
from sbridge.storage.run import Run
from sbridge.storage.shards import DamagedShard

PIXELS = {"pixels-source": "source", "pixels-target": "target"}  # kinds of generation, and ends
PREVIEWED_PIXELS = 2**17  # of each kind of row, since decoding is dear


def ingest_latents(
    run: Run,
    problem: Problem,
    end: str,
    data: Dataset,
    simulate: Callable[[Generation, int], Future[Record]],
) -> None:
    """As `ingest`, for the blocks that the run lacks. The first round prunes the pixels."""
    blocks = block_count(problem, end)
    missing = set(range(blocks + 1))
    for index in range(blocks + 1):
        with suppress(DamagedShard):
            run.shards.read(*home_of(end, index, blocks))
            missing.remove(index)
    if not missing:
        return
    generation, encoded = Generation(f"pixels-{end}", 0, blocks + 1, 0), []
    plain = replace(problem, frame=replace(problem.frame, source=PLAIN, target=PLAIN), latent=None)
    for index, arrays in enumerate(blocks_of(run, plain, end, data, blocks)):
        if index in missing:
            pixels = arrays | {"x": arrays["x"].astype(np.float16)}
            run.shards.write(generation.name, index, pixels, {})
            encoded.append(simulate(generation, index))
    for future in encoded:
        future.result()


def encode_block(
    run: Run, problem: Problem, hardware: Hardware, generation: Generation, index: int
) -> Record:
    assert problem.latent is not None
    end, arrays = PIXELS[generation.kind], run.shards.read(generation.name, index)
    z = problem.latent.encode(arrays["x"], hardware.device, hardware.precision)
    arrays["x"] = problem.frame.end(end).enter(z).astype(np.float32)
    return run.shards.write(*home_of(end, index, generation.shards - 1), arrays, {})


def in_pixels(preview: Arrays, problem: Problem, hardware: Hardware) -> Arrays:
    """A preview's arrays (..., rows, *shape) as pictures. Of latents, the first few are decoded."""
    if problem.latent is None:
        return preview
    shape, found = problem.schema.shape, {}
    count = min(max(PREVIEWED_PIXELS // (shape[1] * shape[2]), 1), 10)
    for name, z in preview.items():
        few = z[..., :count, :, :, :]
        flat = few.reshape(-1, *z.shape[-3:])
        x = problem.latent.decode(flat, shape[0], hardware.device, hardware.precision)
        found[name] = x.reshape(*few.shape[:-3], *shape)
    return found
