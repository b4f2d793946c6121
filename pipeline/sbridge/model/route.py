"""Legs end to end: rows carried from the time at which each stands to the times asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sbridge.data.names import listing
from sbridge.data.rows import Rows
from sbridge.engine.hardware import Hardware
from sbridge.errors import InputError
from sbridge.model.leg import Leg, Request
from sbridge.model.timeline import MOST_TIMES, Timeline

Task = tuple[Rows, np.ndarray, Request, int]  # the arguments of `Route.move`


class Route:
    """`starts` give, for each row, the number of the fitted time at which it stands."""

    def __init__(self, legs: Sequence[Leg], timeline: Timeline) -> None:
        self.legs, self._timeline, self.schema = list(legs), timeline, legs[0].problem.schema
        if self.schema.classes is not None:
            every = (*dict.fromkeys(c for leg in legs for c in leg.problem.schema.classes or ()),)
            update = {"classes": every, "condition_width": len(every)}
            self.schema = self.schema.model_copy(update=update)

    def check(self, request: Request) -> None:
        """Refuse what the legs cannot do."""
        local = [self._timeline.locate(time)[1] for time in request.times]
        self.legs[0].check(replace(request, times=local))

    def move(self, rows: Rows, starts: np.ndarray, request: Request, chunk: int) -> np.ndarray:
        """The rows at each time, (draws, times, n, *shape). `chunk` tells apart a file's parts."""
        times = self._timeline.times
        wanted = list(request.times) or [times[0] if request.reverse else times[-1]]
        out = np.empty((request.draws, len(wanted), *rows.values.shape), rows.values.dtype)
        for start in map(int, np.unique(starts)):
            chosen = np.flatnonzero(starts == start)
            key = (chunk * MOST_TIMES + start) * MOST_TIMES if self._timeline.by else chunk
            found = self._walk(rows[np.tile(chosen, request.draws)], start, wanted, request, key)
            for index, time in enumerate(wanted):
                out[:, index, chosen] = found[time].reshape(request.draws, -1, *out.shape[3:])
        return out

    def far(self, rows: Rows, starts: np.ndarray) -> int:
        """How many rows are unlike any that the fit saw at their time."""
        ends = [*((leg, "source") for leg in self.legs), (self.legs[-1], "target")]
        return sum(leg.far(rows[starts == i], end) for i, (leg, end) in enumerate(ends))

    def portable(self) -> Callable[..., np.ndarray]:
        """`move` for another process, which gives its hardware as the first argument."""
        return partial(_move, [(leg.header, leg.tensors) for leg in self.legs], self._timeline)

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
                found.update(zip(stops, leg.move(given, ask, key + index)[0], strict=True))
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


def _move(
    stored: list[tuple[Mapping[str, Any], Mapping[str, np.ndarray]]],
    timeline: Timeline,
    hardware: Hardware,
    *task: Any,
) -> np.ndarray:
    return Route([Leg(*each, hardware) for each in stored], timeline).move(*task)
