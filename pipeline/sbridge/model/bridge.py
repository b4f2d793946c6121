"""A fitted bridge, applied to users' objects and files."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.dataset import Dataset
from sbridge.data.files import refuse_existing
from sbridge.data.inputs import blank, open_like
from sbridge.data.names import listing
from sbridge.data.selection import Selection, Time
from sbridge.data.times import time_of
from sbridge.errors import InputError, refuse_first
from sbridge.model.growth import journey
from sbridge.model.leg import Leg, Request
from sbridge.model.placing import Placed, needs_float64, place, require_moving
from sbridge.model.route import Mean, Route, Task
from sbridge.model.sizes import sized
from sbridge.model.timeline import MOST_TIMES, TWO_ENDS, Timeline, timeline_in
from sbridge.plan.job import Job, selection_settings
from sbridge.settings import validate
from sbridge.storage.run import Location, Run

log = logging.getLogger(__name__)
MEAN_DRAWS = 100  # whose mean errs by a tenth of their spread
PATHS = 16


class Bridge:
    """One leg, or several end to end. Rows go in and come out in their own units and container.

    With two ends, `time` runs from the source (0) to the target (1) in both directions; a chain
    takes it in its data's units. A row that says where it stands goes forward or backward from
    there. Extra keyword arguments choose rows and columns, as in `fit`.
    """

    def __init__(
        self, legs: Sequence[Leg], timeline: Timeline = TWO_ENDS, run: Run | None = None
    ) -> None:
        self.route, self.timeline, self.run = Route(legs, timeline), timeline, run
        self.leg = legs[0]
        self.header, self.tensors = self.leg.header, self.leg.tensors
        self.problem = replace(self.leg.problem, schema=self.route.schema)

    @property
    def legs(self) -> list[Bridge]:
        """Each leg as a bridge between two ends."""
        return [Bridge([leg], timeline_in(leg.header), leg.run) for leg in self.route.legs]

    @property
    def sigma(self) -> float:
        """The root mean square over the legs."""
        return float(np.sqrt(np.mean([leg.problem.recipe.sigma**2 for leg in self.route.legs])))

    def translate(
        self,
        x: Any,
        out: Location | None = None,
        *,
        reverse: bool = False,
        time: float | Sequence[float] | None = None,
        end: Time | Sequence[Time] | None = None,
        draws: int | None = None,
        mean: bool = False,
        steps: int | None = None,
        ode: bool = False,
        noise: float | None = None,
        seed: int = 0,
        condition: Any = None,
        ray: str | None = None,
        **selection: Any,
    ) -> Any:
        """Carry rows to the far end, or to `time`, and return them or write them to `out`.

        n rows give (n, ...). `draws=K` gives (K, n, ...), and so does a list of K times, along one
        path for each row. `end` gives times as values of the fit's `by`. `mean` gives the average
        of the draws. `ode` follows the probability flow, and `noise` multiplies sigma.
        `ray` (local, auto or an address) spreads the rows over a Ray's workers.
        """
        shown = time
        if end is not None:
            end = (
                end.split(",")
                if isinstance(end, str) and "," in end and np.isnan(self.timeline.find(end))
                else end
            )
            clock = [self.timeline.at(each, "--to") for each in np.atleast_1d(end).tolist()]
            numbers = [time_of(each) for each in np.atleast_1d(end).tolist()]
            shown = numbers if np.isfinite(numbers).all() else clock
        else:
            clock = [] if time is None else np.atleast_1d(time).astype(float).tolist()
        trajectory = np.asarray(time if end is None else end).ndim > 0
        faults = {
            f"ode means no noise, but noise is {noise}. Give one of them.": ode and noise,
            "--time and --to both say where to stop. Give one.": time is not None
            and end is not None,
            "With no noise there is one path, so leave out --mean.": mean and (ode or noise == 0),
            "Several times and draws cannot be combined. Vary the seed instead.": trajectory
            and draws is not None
            and not mean,
        }
        refuse_first(faults)
        count = draws if draws is not None else MEAN_DRAWS if mean else 1
        usual = 1.0 if mean or draws is not None else self.problem.noise
        level = usual * (not ode) if noise is None else noise
        request = (Mean if mean else Request)(reverse, clock, count, steps, level, seed)
        plain = (draws, steps, noise) == (None, None, None) and not clock
        if mean and plain and len(self.route.legs) == 1 and self.problem.predicts_mean:
            request = Mean(reverse, steps=1)
        self._check(request, out)
        placed = self._place(x, selection, condition, reverse)
        data = placed.data
        require_moving(placed, self.timeline, request, time)
        ends = [end for leg in self.route.legs for end in leg.problem.inputs.values()]
        if data.source.dtype == np.float32 and needs_float64(ends):
            data.source.widen()
        if not level and (seed or count > 1):
            data.caution("with no noise each row has one result, whatever --seed and --draws are")
        data.provenance = self._provenance(request, end, condition)
        for note in dict.fromkeys(data.notes):
            log.log(logging.WARNING if note in data.cautions else logging.INFO, "%s", note)
        times = np.ravel(np.asarray(shown, float)).tolist() if trajectory else None
        with closing(self.blocks(placed, request, ray)) as moved:
            return _deliver(data, moved, out, None if mean else draws, times)

    def growth(
        self,
        x: Any,
        *,
        end: Time | None = None,
        seed: int = 0,
        condition: Any = None,
        **selection: Any,
    ) -> np.ndarray:
        """How many rows each becomes by the far end, or by `end`, with a mean of 1 over the source.

        It is 1 unless the fit was unbalanced. Over several legs it is the mean of 16 paths.
        """
        time = self.timeline.times[-1] if end is None else self.timeline.at(end, "--to")
        request = Request(times=[time], draws=PATHS if len(self.route.legs) > 1 else 1, seed=seed)
        found = self.journeys(self._place(x, selection, condition, False), request, arrive=False)
        return np.concatenate([growth.mean(0) for _, growth in found])

    def journeys(
        self, placed: Placed, request: Request, arrive: bool = True
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each chunk, its rows at the request's one time, and their growth on the way."""
        for task in self._tasks(placed, request):
            yield journey(self.route, self.timeline.times, task, arrive)

    def _place(self, x: Any, options: Mapping[str, Any], condition: Any, reverse: bool) -> Placed:
        asked = {name: value for name, value in options.items() if value is not None}
        chosen = self.selection(asked)
        x, schema = sized(x, self.problem, chosen, asked)
        return place(x, schema, self.timeline, chosen, asked, condition, reverse)

    def _provenance(self, request: Request, end: Any, condition: Any) -> dict[str, Any]:
        last = 0 if request.reverse else -1
        labels = ("control", "treated") if self.problem.schema.treated else self.timeline.labels
        reached = None if request.times else labels[last]
        return {
            "run": self.run and self.run.location,
            "method": self.problem.recipe.method,
            "sigma": self.sigma,
            "by": self.timeline.by or None,
            "to": reached if end is None else listing(np.atleast_1d(end), MOST_TIMES),
            "condition": str(condition) if np.isscalar(condition) else None,
            "mean": isinstance(request, Mean),
            **vars(request),
            "times": list(request.times) or [self.timeline.times[last]],
        }

    def blocks(
        self, placed: Placed, request: Request, ray: str | None = None
    ) -> Generator[np.ndarray]:
        """The translation (draws, times, n, ...) of each chunk."""
        tasks = self._tasks(placed, request)
        if ray is None:
            yield from starmap(self.route.move, tasks)
        else:
            from sbridge.cluster.translate import fan_out

            yield from fan_out(self.route.portable(), tasks, ray)

    def _tasks(self, placed: Placed, request: Request) -> Iterator[Task]:
        """A task for each chunk, and afterwards a warning about rows that were empty or strange."""
        (data, starts, goal), far, empty, coded = placed, 0, 0, 0
        for chunk, (span, rows) in enumerate(zip(data.spans(), data.chunks(), strict=True)):
            here, starts = np.split(starts, [len(rows)])
            here = np.where(np.isnan(rows.values.reshape(len(rows), -1)[:, 0]), -1, here)
            seed = request.seed if request.noise else 0
            coded += self.route.without_codes(rows, here, seed, chunk)
            far, empty = far + self.route.far(rows, here), empty + int((here < 0).sum())
            yield rows, here, request, chunk, goal.corners(span) if goal else []
        if empty:
            log.warning(
                "%d of the %d rows of %s are incomplete, so their features are left empty. "
                "--drop-incomplete leaves them out.",
                *(empty, data.rows, data.name),
            )
        if coded:
            log.warning(
                "%d cells of %s hold a fill code such as -999, so their results are drawn at "
                "random. Empty them to leave their rows' results empty.",
                *(coded, data.name),
            )
        if far:
            log.warning(
                "%d of the %d rows of %s lie far outside the range that the model was fitted on, "
                "so their results are guesses. Check their units, and --reverse.",
                *(far, data.rows, data.name),
            )

    def sample(
        self,
        n: int,
        out: Location | None = None,
        *,
        steps: int | None = None,
        ode: bool = False,
        seed: int = 0,
        condition: Any = None,
    ) -> Any:
        """Generate n rows like the target, from a model whose source was gaussian."""
        if "source" in self.problem.inputs:
            raise InputError(
                "This model translates rows, so it needs some: use translate. To generate, fit "
                "with gaussian as the SOURCE."
            )
        request = Request(steps=steps, noise=float(not ode), seed=seed)
        self._check(request, out)
        data, rng = blank(self.problem.schema, n, condition), numpy_stream(seed, "sample")
        if self.problem.schema.condition_width and condition is None:
            raise InputError("This model is conditional. Say what to generate with --condition.")
        chunks = (rows.holding(rng.standard_normal(rows.values.shape)) for rows in data.chunks())
        blocks = (self.leg.move(rows, request, index) for index, rows in enumerate(chunks))
        return _deliver(data, blocks, out, None, None)

    def drift(
        self, x: Any, t: Any, *, reverse: bool = False, condition: Any = None, origin: Any = None
    ) -> Any:
        """The drift at rows x and time t, one for all rows or one for each.

        Forward, x(t + h) = x + h drift + noise. In reverse, x(t - h) = x + h drift + noise.
        A model that sees where each row started needs those rows as `origin`.
        """
        if self.timeline.times != TWO_ENDS.times:
            raise InputError("A chain has a drift for each leg: use .legs[i].drift, from 0 to 1.")
        data = self._open(x, condition)
        if np.size(t) not in (1, data.rows):
            raise InputError(
                f"t has {np.size(t)} values for {data.rows} rows. Give one, or one each."
            )
        times = np.broadcast_to(np.asarray(t, float).ravel(), data.rows)
        request = Request(reverse, np.unique(times).tolist())
        self.route.check(request)
        rows = data.whole()
        starts = None if origin is None else self._open(origin, condition).whole().values
        out = np.empty_like(rows.values)
        for each in request.times:
            at = times == each
            out[at] = self.leg.drift(
                rows[at], each, request.direction, None if starts is None else starts[at]
            )
        return data.rebuild(out)

    def _check(self, request: Request, out: Location | None) -> None:
        self.route.check(request)
        if out is not None:
            refuse_existing(os.fspath(out))

    def selection(self, options: Mapping[str, Any]) -> Selection:
        """The choice of rows and columns that `options` make in a new input."""
        fitted = Selection(**self.header["selection"])
        inherited = {"data": {x: getattr(fitted, x) for x in ("by", "size", "crop", "control")}}
        if unknown := options.keys() - Selection.model_fields.keys():
            raise InputError(f"There is no option {min(unknown)} here.")
        return validate(Job, inherited, selection_settings(options)).data

    def _open(self, x: Any, condition: Any) -> Dataset:
        return open_like(x, self.problem.schema, self.selection({}), condition, gaps=True)


def _deliver(
    data: Dataset,
    moved: Iterable[np.ndarray],
    out: Location | None,
    draws: int | None,
    times: list[float] | None,
) -> Any:
    """Write or return blocks (draws, times, n, ...), less the axes that were not asked for."""
    blocks = (x[0] if times else x[:, 0] if draws else x[0, 0] for x in moved)
    if out is not None:
        return data.write(out, blocks, draws, times)
    return data.collect(blocks, draws, times)
