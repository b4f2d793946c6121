"""New rows for a model: which they are, where each stands, and under what condition it goes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sbridge.data.containers import open_source
from sbridge.data.dataset import Dataset
from sbridge.data.features import require_read
from sbridge.data.inputs import open_like
from sbridge.data.names import Labels, expand, listing, without
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Source
from sbridge.errors import InputError, refuse_first
from sbridge.model.leg import Request
from sbridge.model.timeline import Timeline
from sbridge.model.treatments import Goal, open_treated

FIT_ONLY = ("key", "order", "control", "descriptors", "weights")
RESOLUTION = 1e-4  # of a feature's range, which a result's rounding must not exceed


class Placed(NamedTuple):
    """`starts` has the number of the fitted time at which each row stands, or -1 if it has none.

    `goal` is the treatment that rows are to get, from a model of shared controls.
    """

    data: Dataset
    starts: np.ndarray
    goal: Goal | None = None


def place(
    x: Any,
    schema: Schema,
    timeline: Timeline,
    selection: Selection,
    asked: Mapping[str, Any],
    condition: Any,
    reverse: bool,
) -> Placed:
    """Open an input. `asked` has the options that were given, beside those kept from the fit."""
    selection = selection.model_copy(update={"rep": selection.rep or schema.rep})
    source = open_source(x, "the input", selection)
    _require_effect(source, schema, selection, asked)
    if schema.treated:
        first = schema.within[0]
        selection = selection if "by" in asked else selection.model_copy(update={"by": first})
        says = _says(source, first, selection)
        return Placed(*open_treated(source, schema, selection, condition, reverse, says))
    start, by = selection.start, selection.by or timeline.by
    if "by" in asked:
        source.column(by)
    if start is not None and timeline.by and not _says(source, by, selection):
        selection = selection.model_copy(update={"start": None})  # it dates rows, and picks none
    data = open_like(source, schema, selection, condition, gaps=True)
    starts = np.broadcast_to(len(timeline.times) - 1 if reverse else 0, data.rows)
    told = next((each for each in (timeline.by, by) if _says(source, each, selection)), None)
    if start is not None and told in (None, by):
        time = timeline.find(start)
        if time in timeline.times:
            starts = np.broadcast_to(timeline.times.index(time), data.rows)
        elif timeline.by and by == timeline.by:
            if time == time or len(timeline.times) > 2 or told is None:
                raise _strangers(data, timeline, [str(start)])
            data.caution(f"taken to stand at {by} {timeline.labels[starts[0]]}")
    elif told and timeline.by:
        starts = _own_starts(data, source.column(told), timeline)
    elif "by" in asked:
        raise InputError("--by picks rows by --from, which is not given. Give both, or neither.")
    elif told and len(values := source.column(told).present()) > 1:
        raise InputError(
            f"{data.name} has rows at {told} {listing(values)}, and the model does not record "
            f"which is which end. Pick those to move with --from, or move all with --ignore {told}."
        )
    return Placed(data, starts)


def require_moving(placed: Placed, timeline: Timeline, request: Request, time: Any) -> None:
    """Refuse rows that all stand where they are sent, and say what a time means if in doubt."""
    (by, labels, times), data = timeline, placed.data
    there = placed.starts == (0 if request.reverse else len(times) - 1)
    where = f"{by or 'the'} {labels[0 if request.reverse else -1]}"
    where = "the control" if data.schema.treated else where
    if placed.goal is None and (request.reverse or not request.times) and there.any():
        if there.all():
            raise InputError(
                f"The rows of {data.name} say that they stand at {where} already. "
                f"{'Leave out' if request.reverse else 'Add'} --reverse, or disregard that "
                f"with --ignore {by or data.schema.within[0]}."
            )
        data.caution(f"{there.sum()} of {data.rows} rows start at {where}, as they say")
    for t in [] if time is None or not by else request.times:
        if abs(timeline.find(t) - t) > 1e-9:
            data.caution(f"--time {t:g} is a share of the way; for {by} {t:g} use --to {t:g}")


def _says(source: Source, column: str, selection: Selection) -> bool:
    return bool(column and without([column], selection.ignore)) and source.has_column(column)


def _own_starts(data: Dataset, labels: Labels, timeline: Timeline) -> np.ndarray:
    times = {value: timeline.find(value) for value in labels.present(data.indices())}
    known = {value: timeline.times.index(t) for value, t in times.items() if t in timeline.times}
    if strangers := [value for value in times if value not in known]:
        raise _strangers(data, timeline, strangers)
    starts = np.array([*(known.get(value, -1) for value in labels.values), -1])
    return np.asarray(starts[labels.codes[data.indices()]])


def _strangers(data: Dataset, timeline: Timeline, values: Sequence[str]) -> InputError:
    return InputError(
        f"{data.name} has rows at {timeline.by} {listing(map(repr, values))}, but rows can start "
        f"only at a fitted time: {listing(timeline.labels, 30)}. Choose one with --from, and to "
        f"disregard the column add --ignore {timeline.by}."
    )


def _require_effect(
    source: Source, schema: Schema, selection: Selection, asked: Mapping[str, Any]
) -> None:
    """Refuse an option that could change nothing."""
    require_read([source], selection, asked)
    faults: dict[str, object] = {
        f"--{x} is an option of fit. Leave it out.": x in asked for x in FIT_ONLY
    }
    if schema.columns and source.named:
        chosen = expand(selection.columns, source.names) or schema.columns
        kept = without(chosen, expand(selection.ignore, source.names))
        other = without(schema.columns, kept) or without(kept, schema.columns)
        faults[
            f"The model's features are fixed: {listing(schema.columns)}. Leave out --columns, "
            "--ignore and --rep, or fit again."
        ] = other or ("rep" in asked and not hasattr(source, "cells"))
    elif not source.names:
        faults[f"{source.name} has no columns for --columns to choose among."] = selection.columns
    refuse_first(faults)


def needs_float64(ends: Sequence[Mapping[str, Any]]) -> bool:
    """Whether float32 would round away some of what these ends' values hold."""
    for end in ends:
        low, high = np.ravel(end["low"]), np.ravel(end["high"])
        size, spread = np.maximum(abs(low), abs(high)), high - low
        coarse = (size * 2.0**-23 > RESOLUTION * spread) & (spread > 0)
        if (coarse | (size > 2**24) | ((size > 0) & (size < 1e-30))).any():
            return True
    return False
