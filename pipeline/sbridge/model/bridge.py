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
from sbridge.data.containers import open_source
from sbridge.data.dataset import Dataset
from sbridge.data.files import refuse_existing
from sbridge.data.inputs import blank, open_like
from sbridge.data.names import listing
from sbridge.data.selection import Selection, Time
from sbridge.errors import InputError
from sbridge.model.leg import Leg, Request
from sbridge.model.route import Route, Task
from sbridge.model.timeline import TWO_ENDS, Timeline, time_of
from sbridge.plan.job import Job, selection_settings
from sbridge.settings import validate
from sbridge.storage.run import Location, Run

log = logging.getLogger(__name__)


class Bridge:
    """One leg, or several end to end. Rows go in and come out in their own units and container.

    With two ends, times run from the source (0) to the target (1) in both directions. A chain
    takes times as its data give them, and carries each row forward or backward from its own
    time. Extra keyword arguments choose rows and columns, as in `fit`.
    """

    def __init__(
        self, legs: Sequence[Leg], timeline: Timeline = TWO_ENDS, run: Run | None = None
    ) -> None:
        self.route, self.timeline, self.run = Route(legs, timeline), timeline, run
        self.leg = legs[0]
        self.header, self.tensors = self.leg.header, self.leg.tensors
        self.problem = replace(self.leg.problem, schema=self.route.schema)

    @property
    def legs(self) -> list["Bridge"]:
        """Each leg as a bridge between two ends."""
        return [Bridge([leg], run=leg.run) for leg in self.route.legs]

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
        draws: int | None = None,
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
        path for each row. `ode` follows the probability flow, and `noise` multiplies sigma.
        `ray` (local, auto or an address) spreads the rows over a Ray's workers.
        """
        if ode and noise:
            raise InputError(f"ode means no noise, but noise is {noise}. Give one of them.")
        times = [] if time is None else np.atleast_1d(time).astype(float).tolist()
        level = float(not ode) if noise is None else noise
        request = Request(reverse, times, 1 if draws is None else draws, steps, level, seed)
        trajectory = time is not None and np.ndim(time) > 0
        if trajectory and draws is not None:
            raise InputError("Several times and draws cannot be combined. Vary the seed instead.")
        self._check(request, out)
        data, start = self._open(x, condition, selection)
        for note in data.notes:
            log.info("%s", note)
        with closing(self.blocks(data, request, start, ray)) as moved:
            return _deliver(data, moved, out, draws, times if trajectory else None)

    def blocks(
        self, data: Dataset, request: Request, start: Time | None = None, ray: str | None = None
    ) -> Generator[np.ndarray, None, None]:
        """The translation (draws, times, n, ...) of each chunk."""
        tasks = self._tasks(data, request, start)
        if ray is None:
            yield from starmap(self.route.move, tasks)
        else:
            from sbridge.cluster.translate import fan_out

            yield from fan_out(self.route.portable(), tasks, ray)

    def _tasks(self, data: Dataset, request: Request, start: Time | None) -> Iterator[Task]:
        """A task for each chunk, and afterwards a warning if rows were unlike any in training."""
        starts, far = self._starts(data, request.reverse, start), 0
        for chunk, rows in enumerate(data.chunks()):
            here, starts = np.split(starts, [len(rows)])
            far += self.route.far(rows, here)
            yield rows, here, request, chunk
        if far:
            log.warning(
                "%d of the %d rows of %s lie far outside the range that the model was fitted on, "
                "so their results are guesses. Check their units, and --reverse.",
                *(far, data.rows, data.name),
            )

    def _starts(self, data: Dataset, reverse: bool, start: Time | None) -> np.ndarray:
        """The number of the fitted time at which each row stands."""
        by, labels, times = self.timeline
        if by and start is not None:
            spelled = np.full(data.rows, str(start))
        elif by and data.source.has_column(by):
            spelled = data.labels(by)
        else:
            return np.broadcast_to(len(times) - 1 if reverse else 0, data.rows)
        values, codes = np.unique(spelled, return_inverse=True)
        if strangers := [repr(value) for value in values.tolist() if time_of(value) not in times]:
            raise InputError(
                f"{data.name} has rows at {by} {listing(strangers)}, but rows can "
                f"start only at a fitted time: {listing(labels, 30)}. Choose one with --from."
            )
        return np.array([times.index(time_of(value)) for value in values])[codes]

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
        if self.timeline.by:
            raise InputError("A chain has a drift for each leg: use .legs[i].drift, from 0 to 1.")
        data = self._open(x, condition, {})[0]
        if np.size(t) not in (1, data.rows):
            raise InputError(
                f"t has {np.size(t)} values for {data.rows} rows. Give one, or one each."
            )
        times = np.broadcast_to(np.asarray(t, float).ravel(), data.rows)
        request = Request(reverse, np.unique(times).tolist())
        self.route.check(request)
        rows = data.whole()
        starts = None if origin is None else self._open(origin, condition, {})[0].whole().values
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
        inherited = {"data": {"by": fitted.by, "size": fitted.size}}
        if unknown := options.keys() - Selection.model_fields.keys():
            raise InputError(f"There is no option {min(unknown)} here.")
        return validate(Job, inherited, selection_settings(options)).data

    def _open(
        self, x: Any, condition: Any, options: Mapping[str, Any]
    ) -> tuple[Dataset, Time | None]:
        """The rows, and their start. That picks rows by their times, or dates those with none."""
        selection, schema = self.selection(options), self.problem.schema
        selection = selection.model_copy(update={"rep": selection.rep or schema.rep})
        start, by = selection.start, self.timeline.by
        dating = by and start is not None
        if dating and not open_source(x, "the input", selection).has_column(selection.by or by):
            selection = selection.model_copy(update={"start": None})
        return open_like(x, schema, selection, condition), start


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
    return data.rebuild(np.concatenate(list(blocks), axis=int(bool(times or draws))), times)
