"""Legs end to end: rows carried from the time at which each stands to the times asked for."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sbridge.data.names import listing
from sbridge.data.rows import Rows
from sbridge.data.selection import is_spatial
from sbridge.engine.hardware import Hardware
from sbridge.errors import InputError
from sbridge.model.leg import Leg, Request
from sbridge.model.timeline import Timeline
from sbridge.model.treatments import Corner
from sbridge.spaces.codes import Codes
from sbridge.spaces.grid import onto

Task = tuple[Rows, np.ndarray, Request, int, Sequence[Corner]]  # the arguments of `Route.move`
MEAN_VALUES = 2**21  # in the draws that are held at once


class Mean(Request):
    """A request for the mean of its draws, taken in the data's units."""


class Route:
    """`starts` give, for each row, the number of the fitted time at which it stands."""

    def __init__(self, legs: Sequence[Leg], timeline: Timeline) -> None:
        self.legs, self._timeline, self.schema = list(legs), timeline, legs[0].problem.schema
        self._ends = [*((leg, "source") for leg in legs), (legs[-1], "target")]
        if self.schema.classes is not None:
            every = (*dict.fromkeys(c for leg in legs for c in leg.problem.schema.classes or ()),)
            named = tuple(x.model_copy(update={"classes": every}) for x in self.schema.covariates)
            update = {"classes": every, "condition_width": len(every), "covariates": named}
            self.schema = self.schema.model_copy(update=update)

    def check(self, request: Request) -> None:
        """Refuse what the legs cannot do."""
        local = [self._timeline.locate(time)[1] for time in request.times]
        self.legs[0].check(replace(request, times=local))

    def move(
        self,
        rows: Rows,
        starts: np.ndarray,
        request: Request,
        chunk: int,
        goal: Sequence[Corner] = (),
    ) -> np.ndarray:
        """The rows at each time, (draws, times, n, *shape). `chunk` tells apart a file's parts.

        A row that starts at -1 gives NaN. With `goal`, each row goes forward under that condition,
        having first gone back under its own.
        """
        if isinstance(request, Mean):
            return self._mean(rows, starts, request, chunk, goal)
        times = self._timeline.times
        wanted = list(request.times) or [times[0] if request.reverse else times[-1]]
        shape = (request.draws, len(wanted), *rows.values.shape)
        out = np.full(shape, np.nan, rows.values.dtype)
        for start in map(int, np.unique(starts[starts >= 0])):
            chosen = np.flatnonzero(starts == start)
            copies = np.tile(chosen, request.draws)
            key = chunk + (start << 48)
            if not goal:
                found = self._walk(rows[copies], start, wanted, request, key)
            else:
                own = [Corner(*(x[copies] for x in corner)) for corner in goal]
                found = self._treat(rows[copies], start, own, wanted, request, key)
            for index, time in enumerate(wanted):
                out[:, index, chosen] = found[time].reshape(request.draws, -1, *out.shape[3:])
        return out

    def _mean(
        self, rows: Rows, starts: np.ndarray, request: Request, chunk: int, goal: Sequence[Corner]
    ) -> np.ndarray:
        """A few draws at a time, so that memory does not grow with their number."""
        if request.draws == 1:
            return self.move(rows, starts, Request(**vars(request)), chunk, goal)
        at_once = max(1, MEAN_VALUES // (rows.values.size * max(1, len(request.times))))
        total = np.zeros(())
        for done in range(0, request.draws, at_once):
            part = Request(**{**vars(request), "draws": min(at_once, request.draws - done)})
            moved = self.move(rows, starts, part, chunk + (done << 56), goal)
            total = total + (moved - rows.values).sum(0, np.float64, keepdims=True)
        return np.asarray(rows.values + total / request.draws, rows.values.dtype)

    def _treat(
        self,
        rows: Rows,
        start: int,
        goal: Sequence[Corner],
        wanted: list[float],
        request: Request,
        key: int,
    ) -> dict[float, np.ndarray]:
        """Paths from the controls that these rows were. One that has its goal ends as it is."""
        first, last = self._timeline.times
        back, paths = self._walk(rows, start, [first], request, key)[first], []
        for condition, _, untreated in goal:
            found = self._walk(Rows(back, condition), 0, wanted, request, key + (1 << 47))
            if start and last in found:
                there = np.all(rows.condition == condition, axis=1)
                found[last][there] = rows.values[there]
            paths.append(np.stack([found[time] for time in wanted]))
            paths[-1][:, untreated] = back[untreated]
        return dict(zip(wanted, self._blend(np.stack(paths), [x.share for x in goal]), strict=True))

    def _blend(self, paths: np.ndarray, shares: list[np.ndarray]) -> np.ndarray:
        """The sum of paths (corners, times, n, ...) by their shares, where values can lie."""
        support = self.legs[0].problem.frame.support("target")
        x = np.einsum("ctn...,cn->tn...", paths, np.array(shares))
        x = x.clip(np.minimum(support.low, paths.min(0)), np.maximum(support.high, paths.max(0)))
        settled = (paths == onto(paths, support.grid).astype(paths.dtype)).all(0)
        return np.where(settled, onto(x, support.grid), x)

    def far(self, rows: Rows, starts: np.ndarray) -> int:
        """How many rows are unlike any that the fit saw at their time."""
        return sum(leg.far(rows[starts == i], end) for i, (leg, end) in enumerate(self._ends))

    def without_codes(self, rows: Rows, starts: np.ndarray, seed: int, chunk: int) -> int:
        """Put a drawn value in place of each fill code, and count them."""
        count = 0
        for start, codes in self._codes.items():
            here = np.flatnonzero(starts == start)
            if len(here) and (found := codes.found(rows.values[here])).any():
                drawn = codes.drawn(found.shape, self.legs[0].problem.ties(seed, "codes", chunk))
                rows.values[here] = np.where(found, drawn, rows.values[here])
                count += found.sum()
        return count

    @cached_property
    def _codes(self) -> dict[int, Codes]:
        return {
            start: Codes(leg.problem.frame, end, leg.problem.inputs[end])
            for start, (leg, end) in enumerate(self._ends)
            if end in leg.problem.inputs and not is_spatial(self.schema.shape)
        }

    def portable(self) -> Callable[..., np.ndarray]:
        """`move` for another process, which gives its hardware as the first argument."""
        stored = [(leg.header, leg.tensors) for leg in self.legs]
        return partial(_move, uuid.uuid4().hex, stored, self._timeline)

    def _walk(
        self, rows: Rows, start: int, wanted: list[float], request: Request, key: int
    ) -> dict[float, np.ndarray]:
        """One path for each row, from time number `start` through all the wanted times."""
        times = self._timeline.times
        found = {times[start]: rows.values}
        for step in (1, -1):
            at = start
            while any((time - times[at]) * step > 0 for time in wanted):
                index = min(at, at + step)
                low, high = times[index], times[index + 1]
                stops = sorted({min(max(time, low), high) for time in wanted} - {times[at]})
                local = [(time - low) / (high - low) for time in stops]
                leg, ask = (
                    self.legs[index],
                    replace(request, reverse=step < 0, times=local, draws=1),
                )
                leg.check(ask)
                given = self._for_leg(rows.holding(found[times[at]]), index)
                found.update(zip(stops, leg.move(given, ask, key + (index << 40))[0], strict=True))
                at += step
                if times[at] not in found:
                    break
        return found

    def _for_leg(self, rows: Rows, index: int) -> Rows:
        """With their classes in one leg's code: a leg knows only those at both of its ends."""
        every, known = self.schema.classes, self.legs[index].problem.schema.classes
        if rows.condition is None or every is None or known is None:
            return rows
        if unknown := {every[i] for i in np.unique(rows.condition.argmax(1))} - set(known):
            raise InputError(
                f"The leg {self._timeline.names()[index]} never saw {listing(sorted(unknown))}. "
                "Leave those rows out, or stop before it with --time."
            )
        return replace(rows, condition=rows.condition[:, [every.index(name) for name in known]])


_built: dict[str, Route] = {}  # a worker's latest, which serves all its chunks


def _move(
    token: str,
    stored: list[tuple[Mapping[str, Any], Mapping[str, np.ndarray]]],
    timeline: Timeline,
    hardware: Hardware,
    *task: Any,
) -> np.ndarray:
    if token not in _built:
        _built.clear()
        _built[token] = Route([Leg(*each, hardware) for each in stored], timeline)
    return _built[token].move(*task)
