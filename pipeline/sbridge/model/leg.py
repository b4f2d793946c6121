"""One fitted bridge on arrays in the data's units, and on the reference's own clock."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import torch_stream
from sbridge.data.rows import Rows
from sbridge.engine.hardware import Hardware, side_by_side
from sbridge.engine.model import Model
from sbridge.engine.scores import LANDMARKS
from sbridge.engine.transport import piece_rows, transport
from sbridge.errors import InputError, RunError, refuse_first
from sbridge.methods.samplers import Sampling
from sbridge.model.panels import Corner, by_panels, noise_at
from sbridge.plan.defaults import reference_of
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

MOST_STEPS = 100_000
FAR = 1.0  # widths of the training range, beyond which a value counts as far outside it
STRAY = 0.01  # of the values of a row as wide as a cell's genes, that may be so by chance


@dataclass(frozen=True)
class Request:
    """What to do with rows. `times` run from source (0) to target (1); none means the far end."""

    reverse: bool = False
    times: Sequence[float] = ()
    draws: int = 1
    steps: int | None = None
    noise: float = 1.0
    seed: int = 0

    @property
    def direction(self) -> Direction:
        return Direction.BACKWARD if self.reverse else Direction.FORWARD


class Leg:
    """The bridge between two neighbouring ends. An exported one has no run."""

    def __init__(
        self,
        header: Mapping[str, Any],
        tensors: Mapping[str, np.ndarray],
        hardware: Hardware,
        run: Run | None = None,
    ) -> None:
        self.header, self.tensors, self.run = header, tensors, run
        self.problem, self._device = Problem.from_header(header), hardware.device
        self._model = Model(self.problem).load(tensors).on(hardware).eval()
        self._reference = reference_of(self.problem.recipe)
        self._coding = hardware.device, hardware.precision

    def check(self, request: Request) -> None:
        """Refuse what this model cannot do."""
        recipe, sampler = self.problem.recipe, self.problem.sampler
        one_way = "This model was fitted in one direction only, so it cannot"
        between = any(0 < t < 1 for t in request.times)
        mixed = sampler.mixes and recipe.sigma > 0
        faults = {
            f"draws is {request.draws}, but must be 1 or more.": request.draws < 1,
            f"steps is {request.steps}, but must be from 1 to {MOST_STEPS}.": request.steps
            is not None
            and not 1 <= request.steps <= MOST_STEPS,
            f"noise is {request.noise}, but must be from 0 to 4.": not 0 <= request.noise <= 4,
            f"{one_way} run in reverse. Fit with --set train.reverse=true.": request.reverse
            and not recipe.train.reverse,
            f"{one_way} change the noise. Fit with --set train.reverse=true.": mixed
            and request.noise != 1
            and not recipe.train.reverse,
            f"{recipe.method} takes --ode, but no other level of noise.": request.noise
            not in (0, 1)
            and not mixed,
            f"{recipe.method} goes by way of pure noise, so it has no times between source and "
            "target.": between and not sampler.has_path,
        }
        refuse_first(faults)

    def move(self, rows: Rows, request: Request, chunk: int = 0) -> np.ndarray:
        """The rows at each time, (draws, times, n, *shape). `chunk` tells apart a file's parts."""
        problem, seed = self.problem, request.seed if request.noise else 0  # the flow is fixed
        if rows.values.shape[1:] == problem.schema.shape:
            streams = partial(torch_stream, self._device, seed, "translate", chunk)
            return self._carry(rows, request, chunk, self._model, streams)

        def panel(x: np.ndarray, model: Model, corner: Corner) -> np.ndarray:
            laid = (corner, model, problem.sampler.in_basis(request.noise), self._device)
            streams = partial(noise_at, *laid, seed, "translate", chunk)
            return self._carry(rows.holding(x), request, chunk, model, streams)

        factor = problem.latent.factor if problem.latent else 1
        return by_panels(rows.values, self._model, factor, self._device, panel)

    def _carry(
        self,
        rows: Rows,
        request: Request,
        chunk: int,
        model: Model,
        streams: Callable[[int], torch.Generator],
    ) -> np.ndarray:
        problem, direction = self.problem, request.direction
        weights = [self._reference.weights(t) for t in request.times or [direction.clock(1)]]
        stiffness = math.ceil(max(request.noise, 1) ** 2)  # more noise needs a stronger pull back
        if problem.is_images and not problem.is_pictures:  # their variance counts, as vectors' does
            stiffness *= problem.sampler.effort
        sampling = Sampling(
            request.steps or 2 * problem.recipe.sampler.steps * stiffness,
            tuple(direction.clock(b / (a + b)) for a, b in weights),
            request.noise,
            clean=problem.is_pictures or (problem.is_images and request.steps == 1),
        )
        x, frame, (start, finish) = rows.values, problem.frame, direction.ends
        if problem.latent and start in problem.inputs:
            rows = rows.holding(problem.latent.encode(x, *self._coding))
        elif problem.latent:  # the rows are noise, and any of it will do
            rows = rows.holding(np.resize(x, (len(x), *problem.bridged.shape)))
        ties = problem.ties(request.seed if request.noise else 0, "ties", chunk)
        rows = Rows.join([rows] * request.draws)
        starts, rest = frame.split(start, rows, ties)
        pieces = math.ceil(len(starts) / piece_rows(self._device, problem.bridged.width))

        def carried(piece: int) -> np.ndarray:
            some = slice(len(starts) * piece // pieces, len(starts) * (piece + 1) // pieces)
            return transport(model, direction, starts[some], sampling, streams(piece))

        states = np.concatenate(side_by_side(carried, pieces, self._device), 1)
        if not np.isfinite(states).all():
            raise RunError("Some translated rows are not finite. Are the rows in the fit's units?")
        out = np.empty((request.draws, len(weights), *x.shape), x.dtype)
        for index, (a, b) in enumerate(weights):
            stop = sampling.stops[index]
            moved = frame.between(a, b, frame.lifted(states[index]), rest)
            if stop == 1:
                landmarks = self._landmarks(finish, request.noise)
                moved = frame.settled(direction.ends, rows.values, moved, ties, landmarks)
            out[:, index] = x if stop == 0 else self._decoded(moved).reshape(-1, *x.shape)
        return out

    def _decoded(self, x: np.ndarray) -> np.ndarray:
        latent = self.problem.latent
        return latent.decode(x, self.problem.schema.shape[0], *self._coding) if latent else x

    def restored(self, end: str, rows: Rows) -> Rows:
        """Rows of the run's copy of an end, in the data's form."""
        rows = self.problem.frame.leave(end, rows)
        return rows.holding(self._decoded(rows.values))

    def _landmarks(self, end: str, noise: float) -> np.ndarray | None:
        """Between those of the flow and those at the fit's noise, if the last round is done."""
        if (measured := self.tensors.get(LANDMARKS + end)) is None:
            return None
        return measured[0] + min(noise, 1) * (measured[-1] - measured[0])

    @torch.no_grad()
    def drift(
        self, rows: Rows, t: float, direction: Direction, origin: np.ndarray | None
    ) -> np.ndarray:
        """dX/dt going forward, or the step a unit of time going backward, at time t.

        X = a(t) source(Y) + b(t) target(Y), where Y is the frame's process on the Brownian clock
        and each end's space maps it. Itô's formula gives the rest.
        """
        frame, recipe = self.problem.frame, self.problem.recipe
        if self.problem.latent:
            raise InputError("This model's drift acts on latents, so pictures have none.")
        if not self.problem.sampler.has_path:
            raise InputError(f"{recipe.method} goes by way of pure noise, so it has no one drift.")
        if self.problem.method.drift.sees_origin == (origin is None):
            raise InputError("origin is needed by augmented, ddbm and feedback, and no others.")
        (a, b), (da, db) = self._reference.weights(t), self._reference.rates(t)
        y = frame.locate(a, b, rows.values)
        inside = frame.projected(y).astype(np.float32)
        first = frame.enter(direction.ends[0], rows if origin is None else rows.holding(origin))
        condition, start = first.condition, inside if origin is None else first.values

        def tensor(x: np.ndarray) -> torch.Tensor:
            return torch.tensor(x.reshape(len(x), -1), device=self._device)

        given = self._model.drift(direction).given(
            None if condition is None else tensor(condition), tensor(start)
        )
        inner = given(tensor(inside), direction.clock(b / (a + b))).cpu().numpy()
        slope, bend = frame.slopes(a, b, y)
        change = slope * frame.lifted(inner.reshape(inside.shape))
        if frame.target.bent:
            change += bend * self.problem.interpolant.eps / 2
        speed, sign = (db * a - da * b) / (a + b) ** 2, direction.order(1, -1)[0]
        return sign * frame.between(da, db, y) + speed * change

    def far(self, rows: Rows, end: str) -> int:
        """How many of the rows are unlike any that this end had in training."""
        if end not in self.problem.inputs:
            return 0
        low, high = (np.array(self.problem.inputs[end][edge]) for edge in ("low", "high"))
        margin = FAR * np.maximum(high - low, self.problem.frame.spreads(end))
        outside = (rows.values < low - margin) | (rows.values > high + margin)
        stray = STRAY * self.problem.schema.width * (self.problem.frame.basis is not None)
        return int((outside.sum(tuple(range(1, outside.ndim))) > stray).sum())
