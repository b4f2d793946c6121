"""The part of a model's way that is scored: between which times, and on which rows."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.inputs import open_like
from sbridge.data.names import as_label, listing
from sbridge.data.selection import Time
from sbridge.data.times import numbered
from sbridge.errors import InputError
from sbridge.evaluation.fates import transitions
from sbridge.evaluation.samples import Given
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.placing import Placed
from sbridge.settings import is_path
from sbridge.storage.run import Location

Way = tuple[Time, Time]  # the values of `by` to start from and to go to


def way_of(model: Bridge, given: Given) -> tuple[Way | None, Given]:
    """The part of the model's way that --from and --to name, and what else was given.

    On a single leg, a --from or --to that is off its way picks other rows to score instead.
    """
    timeline, options = model.timeline, dict(given.options)
    (_, labels, times), several = timeline, len(model.legs) > 1
    if several and given.target is not None:
        raise InputError(f"A chain is scored on one input with a column {timeline.by}.")
    start, end = options.pop("start", None), options.pop("end", None)
    named = [timeline.find(each) for each in (start, end) if each is not None]
    if not several and (not named or np.isnan(named).any()):
        return None, given
    if start is None:
        start = labels[-1 if end is not None and timeline.find(end) == times[0] else 0]
    if end is None:
        end = labels[0 if timeline.find(start) == times[-1] else -1]
    if timeline.at(start, "--from") not in times or timeline.at(end, "--to") == timeline.find(
        start
    ):
        raise InputError(f"--from must be a fitted time, {listing(labels, 30)}, and --to another.")
    if given.target is not None and timeline.by:  # each input may hold other times too
        options |= {"start": labels[0], "end": labels[-1]}
    return (start, end), replace(given, options=options)


def end_names(bridge: Bridge, given: Given) -> tuple[str, str]:
    selection = given.selection(bridge)
    by, labels, _ = bridge.timeline
    if bridge.problem.schema.treated:
        return "controls", "treated"
    if by and selection.by == by and selection.start is None and selection.end is None:
        return f"{by} {labels[0]}", f"{by} {labels[-1]}"
    if selection.by is None or selection.start is None or selection.end is None:
        return "source" if "source" in bridge.problem.inputs else "noise", "target"
    return (
        f"{selection.by} {as_label(selection.start)}",
        f"{selection.by} {as_label(selection.end)}",
    )


def middle_of(
    model: Bridge, given: Given, holdout: Any, time: float | None
) -> tuple[Bridge, float, Any]:
    """The leg that spans the held-out rows, their time on its clock, and the rows."""
    named = is_path(holdout) and (Path(holdout).exists() or "://" in os.fspath(holdout))
    is_value = isinstance(holdout, int | float | str) and not (named and time is not None)
    by = given.selection(model.legs[0]).by
    if model.problem.schema.treated:
        raise InputError("--holdout scores a middle time, and a fit with --control has none.")
    if is_value and (named or by is None):
        raise InputError(
            f"--holdout {holdout} needs --time, to say where between the ends its rows stand."
            if named
            else f"--holdout {holdout} is no file, and the fit has no --by column to look it up in."
        )
    at = model.timeline.find(holdout) if is_value and time is None else time
    if at is None or (at != at and not numbered(model.timeline.labels)):
        raise InputError("--holdout needs --time here, to say where between the ends it stands.")
    index, at = model.timeline.locate(at) if at == at else (0, 0)
    leg = model.legs[index]
    if not 0 < at < 1:
        raise InputError(
            f"--holdout must lie strictly between two fitted times. Fit with --from and --to on "
            f"either side of it, or with --by {by or 'NAME'} --holdout VALUE."
        )
    leg.leg.check(Request(times=[at]))
    if is_value:
        data = given.open(leg, "source", holdout)
        return leg, at, replace(data, name=f"{by} {holdout}")
    return leg, at, open_like(holdout, leg.problem.schema, leg.selection(given.options))


def table_of(
    model: Bridge,
    given: Given,
    way: Way | None,
    column: str,
    request: Request,
    out: Location | None,
    noises: Sequence[float],
) -> dict[str, Any]:
    timeline, first = model.timeline, 0

    def rows_at(value: Time) -> Dataset:
        end = "target" if timeline.find(value) == timeline.times[-1] else "source"
        return given.open(model, end, value if timeline.by else None)

    if way is None:
        source, target = given.open(model, "source"), given.open(model, "target")
        request = replace(request, times=timeline.times[-1:])
    else:
        source, target = map(rows_at, way)
        first = timeline.times.index(timeline.find(way[0]))
        request = replace(request, times=[timeline.find(way[1])])
    for noise in noises:
        model.route.check(replace(request, noise=noise))
    placed = Placed(source, np.broadcast_to(first, source.rows))
    return transitions(
        model, placed, target, column, request, None if out is None else os.fspath(out), noises
    )
