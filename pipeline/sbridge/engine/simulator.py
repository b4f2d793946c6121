"""The simulator: makes shards of pairs. A shard depends only on the recipe, weights and index."""

import math
import threading
import time
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream, torch_stream
from sbridge.data.rows import Rows
from sbridge.engine.anchor import gap_noise, marginal_gap
from sbridge.engine.hardware import Hardware
from sbridge.engine.latents import PIXELS, encode_block
from sbridge.engine.model import AVERAGE, Model
from sbridge.engine.smoothed import SmoothedRows
from sbridge.engine.transport import transport
from sbridge.errors import RunError
from sbridge.methods.couplings import Order
from sbridge.methods.lessons import Generation
from sbridge.methods.samplers import Sampling
from sbridge.methods.table import coupling_named
from sbridge.plan.problem import Problem
from sbridge.storage.records import Record
from sbridge.storage.run import Run

GAP_SHARDS = 2  # what a generation's miss of its marginal is measured on


class Simulator:
    def __init__(self, run: Run, hardware: Hardware) -> None:
        self._run, self._hardware = run, hardware
        self._problem = Problem.from_header(run.header)
        self._real = SmoothedRows(run, self._problem)
        self._model = Model(self._problem).on(hardware).compiled(hardware).eval()
        self._version: int | None = None
        self._computing = threading.Lock()  # other threads read and write their shards meanwhile

    def make(
        self, generation: Generation, index: int, weights: Mapping[str, np.ndarray] | None = None
    ) -> Record:
        """Commit one shard. `weights` are those of its version; by default they are read."""
        if generation.kind in PIXELS:
            return encode_block(self._run, self._problem, self._hardware, generation, index)
        return self._run.shards.write(
            generation.name, index, *self.shard(generation, index, weights)
        )

    def shard(
        self, generation: Generation, index: int, weights: Mapping[str, np.ndarray] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        """A shard's arrays, and facts for its record."""
        began, recipe = time.perf_counter(), self._problem.recipe
        position = (recipe.seed, generation.name, index)
        rng, facts = numpy_stream(*position), {}
        direction = generation.direction or Direction.FORWARD
        if generation.version is None:
            given = (self._real, recipe, self._problem.interpolant.eps, generation, index)
            order = Order(*given, direction, generation.rows, rng)
            start, finish = coupling_named(generation.kind).pairs(order)
        else:
            start = self._real.draw(direction.ends[0], generation.rows, rng)
            stream = torch_stream(self._hardware.device, *position)
            sampling = Sampling(recipe.sampler.steps)
            with self._computing:
                if self._version != generation.version:
                    self._model.load(weights or self._run.tensors(generation.version, AVERAGE))
                    self._version = generation.version
                (x,) = transport(self._model, direction, start, sampling, stream)
            if not np.isfinite(x).all():
                raise RunError(
                    f"The weights of round {generation.version} simulate rows that are not finite. "
                    "Earlier rounds are kept. Start a new run with a lower train.lr."
                )
            finish = start.holding(x)
            if recipe.coupling.anchor and index < GAP_SHARDS:
                facts["gap"] = self._gap(finish, direction.ends[1], rng)
        kind = np.float16 if recipe.coupling.half else np.float32
        x0, x1 = (each.values.astype(kind, copy=False) for each in direction.order(start, finish))
        arrays = {"x0": x0, "x1": x1}
        if start.condition is not None:
            arrays["condition"] = start.condition
        facts["seconds"] = time.perf_counter() - began
        return arrays, facts

    def _gap(self, simulated: Rows, end: str, rng: Generator) -> float:
        n = int(min(len(simulated), *map(self._real.available, Direction.FORWARD.ends)))
        ours, real = self._real.partners(simulated[:n], end, rng)
        return marginal_gap(_joint(ours), _joint(real), rng) - gap_noise(_joint(real), rng)


def _joint(rows: Rows) -> np.ndarray:
    """Rows beside their conditions, so that one class's miss cannot cancel another's."""
    x = rows.values.reshape(len(rows), -1)
    return x if rows.condition is None else np.hstack([x, math.sqrt(x.shape[1]) * rows.condition])
