"""A round's scores on held-out rows, in sigma's units, with the same noise every round."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream, torch_stream
from sbridge.data.rows import Rows
from sbridge.engine.hardware import Hardware
from sbridge.engine.judge import judge
from sbridge.engine.latents import in_pixels
from sbridge.engine.model import AVERAGE, Arrays, Model
from sbridge.engine.partners import near_condition
from sbridge.engine.rows import RealRows
from sbridge.engine.transport import transport
from sbridge.engine.trust import fade
from sbridge.engine.whole import surveyed_rows
from sbridge.methods.samplers import Sampling
from sbridge.metrics import energy_distance, transport_cost
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round
from sbridge.spaces.frame import Rest
from sbridge.storage.run import Run

PROBE, LANDMARKS = "probe/", AVERAGE + "landmarks/"
LANDMARK_ROWS, LANDMARK_VALUES = 4096, 2**22
SCORING_SHARE = 0.02  # of a round's network evaluations, counting a training sample as three
PREVIEW_EVERY = 5
STRIP_ROWS, STRIP_TIMES = 5, tuple(i / 8 for i in range(9))
PREVIEW_VALUES = 2**18

Scored = tuple[dict[str, float], np.ndarray]  # a direction's metrics, and the results behind them


class Scorer:
    """Rounds are scored on a few rows; the last on all the held-out ones, as translate runs."""

    def __init__(self, run: Run, problem: Problem, hardware: Hardware) -> None:
        self._problem, self._device = problem, hardware.device
        self._run, self._real, self._hardware = run, RealRows(run, problem), hardware
        self._probes: Arrays = {}
        self._landmarks: Arrays = {}

    def state(self) -> Arrays:
        return self._probes | self._landmarks

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._probes = {name: array for name, array in arrays.items() if name.startswith(PROBE)}
        self._landmarks = {}

    def score(
        self, model: Model, round_: Round, each: Callable[..., Iterable[Scored]] = map
    ) -> tuple[dict[str, float], Arrays | None]:
        """The metrics, and for some rounds a preview of the rows behind them.

        The last round first fades what `model` has memorised. `each` maps over the directions,
        perhaps side by side.
        """
        recipe, frame = self._problem.recipe, self._problem.frame
        rng, steps = numpy_stream(recipe.seed, "scores"), recipe.sampler.steps
        held = {end: self._real.held_out(end, rng) for end in Direction.FORWARD.ends}
        few = int(SCORING_SHARE * 3 * recipe.train.steps * recipe.train.batch / (steps + 1))
        few = min(max(few // recipe.train.accumulate, 16), 500)
        previewed = max(PREVIEW_VALUES // self._problem.schema.width, 8)
        if frame.basis is not None:  # scores lift rows to their full width
            held = {end: rows[: 16 * previewed] for end, rows in held.items()}
        if not round_.last:
            held = {end: rows[: max(2 * few, previewed)] for end, rows in held.items()}
        shown = {end: frame.at(end, rows.values) for end, rows in held.items()}
        before, self._landmarks = dict(self._probes), {}
        metrics = fade(self._run, model, held) if round_.last else {}
        one = partial(self._one_way, model, held, dict(shown), few, round_.last)
        for way, (found, moved) in zip(model.directions, each(one, model.directions), strict=True):
            metrics, shown[way] = metrics | found, moved
        if changes := [np.mean((self._probes[key] - before[key]) ** 2) for key in sorted(before)]:
            metrics["coupling_change"] = float(np.sqrt(np.mean(changes)))
        if not (round_.last or round_.version % PREVIEW_EVERY == 1):
            return metrics, None
        preview = {str(name): x[:previewed] for name, x in shown.items()}
        if round_.last and self._problem.is_images and self._problem.sampler.has_path:
            preview["paths"] = self._paths(model, held["source"][:STRIP_ROWS])
        return metrics, in_pixels(preview, self._problem, self._hardware)

    def _one_way(
        self,
        model: Model,
        held: Mapping[str, Rows],
        shown: Arrays,
        few: int,
        last: bool,
        direction: Direction,
    ) -> Scored:
        (start, finish), frame = direction.ends, self._problem.frame
        steps, metrics = self._problem.recipe.sampler.steps, {}
        x = self._probes[PROBE + direction] = self._moved(
            model, direction, held[start][:few], steps
        )
        if last:
            move = partial(self._moved, model, direction, steps=2 * steps)
            x = move(held[start][: 20 * few])
            self._measure(model, direction)
            marks = self._landmarks.get(LANDMARKS + finish, [None])[-int(self._problem.noise)]
            settle = partial(frame.support(finish).settle, landmarks=marks)
            metrics = judge(self._run, self._problem, direction, move, settle, 20 * few)
        results = frame.at(finish, x)
        unmoved, moved, real = (
            frame.scored(rows, finish)
            for rows in (shown[start][: len(x)], results, shown[finish][: 2 * len(x)])
        )
        metrics[f"cost/{direction}"] = transport_cost(unmoved, moved)
        metrics[f"distance/{finish}"] = energy_distance(moved, real)
        return metrics, results

    def _measure(self, model: Model, direction: Direction) -> None:
        """Where results fall in the columns that are mapped by rank onto the finish's values.

        The flow errs in its own way, so it is measured too, and comes first.
        """
        problem, (start, finish) = self._problem, direction.ends
        frame, support = problem.frame, problem.frame.support(finish)
        if not support.piled:
            return
        rng = numpy_stream(problem.recipe.seed, "landmarks", direction)
        n = min(LANDMARK_ROWS, max(LANDMARK_VALUES // problem.schema.width, 512))
        # The starts take the finish's mix of conditions, to which its quantiles belong.
        goals = self._real.draw(finish, min(n, self._real.count(finish)), rng)
        if len(goals) < n:  # every row equally often, so that chance does not tilt the mix
            goals = Rows.join([goals, self._real.held_out(finish, rng)])
            goals = Rows.join([goals] * max(n // len(goals), 1))
        rest: Rest = 0.0
        if frame.basis is None:
            rows = self._real.partners(goals, start, rng)[1]
        else:
            rows = surveyed_rows(self._run, start)
            rows = Rows.join([rows] * max(n // len(rows), 1)).resampled(rng)
            if goals.condition is not None and rows.condition is not None:
                offered = frame.condition.enter(rows.condition).astype(np.float32)
                rows = rows[near_condition(goals.condition, offered, rng)]
            rows, rest = frame.split(start, whole := rows, rng)
        recipe, found = problem.recipe, []
        flows = recipe.sigma > 0 and recipe.train.reverse and problem.sampler.mixes
        for noise in (0, 1) if flows else (1,):
            y = self._moved(model, direction, rows, 2 * recipe.sampler.steps, noise)
            x = frame.at(finish, y, rest)
            if frame.basis is not None:
                x = frame.loosened(direction.ends, whole.values, x, rng)
            found.append(support.landmarks(x))
        self._landmarks[LANDMARKS + finish] = np.stack(found)

    def _paths(self, model: Model, rows: Rows) -> np.ndarray:
        """Forward paths (times, n, *shape), at even times on the Brownian clock."""
        recipe, frame = self._problem.recipe, self._problem.frame
        stream = torch_stream(self._device, recipe.seed, "scores", "paths")
        sampling = Sampling(2 * recipe.sampler.steps, STRIP_TIMES, self._problem.noise, True)
        states = transport(model, Direction.FORWARD, rows, sampling, stream)
        timed = zip(STRIP_TIMES, states, strict=True)
        return np.stack([frame.between(1 - t, t, x) for t, x in timed])

    def _moved(
        self, model: Model, direction: Direction, rows: Rows, steps: int, noise: float | None = None
    ) -> np.ndarray:
        noise = self._problem.noise if noise is None else noise
        stream = torch_stream(self._device, self._problem.recipe.seed, "scores", direction)
        sampling = Sampling(steps, noise=noise, clean=self._problem.is_pictures)
        return transport(model, direction, rows, sampling, stream)[0]
