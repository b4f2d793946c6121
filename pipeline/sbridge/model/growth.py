"""How mass grows along rows' paths: by each leg's growth at the place where a path enters it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbridge.data.rows import Rows
from sbridge.model.route import Route, Task


def journey(
    route: Route, times: Sequence[float], task: Task, arrive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Where paths end (draws, n, ...), if they `arrive`, and how much each has grown (draws, n).

    Part of a leg grows by that power of the whole. Nothing grows on the way back.
    """
    rows, starts, request, chunk, goal = task
    end, growth = request.times[0], np.tile(np.where(starts < 0, np.nan, 1), (request.draws, 1))
    entered = np.where(starts < 0, len(times), 0 if goal else starts)
    legs = {
        i: leg.problem.growth
        for i, leg in enumerate(route.legs)
        if leg.problem.growth and times[i] < end and i >= entered.min()
    }
    if not arrive:
        starts = np.where(entered <= max(legs, default=-1), starts, -1)
    stops = [*(times[i] for i in legs), *[end] * arrive]
    paths = route.move(rows, starts, replace(request, times=stops), chunk, goal)
    for stop, (i, grow) in enumerate(legs.items()):
        on, power = entered <= i, min((end - times[i]) / (times[i + 1] - times[i]), 1)
        for x, total in zip(paths[:, stop], growth, strict=True):
            if goal:
                parts = (
                    np.where(c.untreated, 1, grow(Rows(x, c.condition))) * c.share for c in goal
                )
                total *= np.maximum(sum(parts), 0) ** power
            else:
                total[on] *= grow(route._for_leg(rows.holding(x)[on], i)) ** power
    return paths[:, -1], growth
