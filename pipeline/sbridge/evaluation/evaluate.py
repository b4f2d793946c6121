"""Is it any good? Scores on unseen rows, beside real rows and beside baselines."""

import importlib.util
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from sbridge.core.direction import Direction
from sbridge.data.inputs import open_like
from sbridge.data.names import as_label
from sbridge.errors import InputError, refuse_first
from sbridge.evaluation import realism, samples
from sbridge.evaluation.fates import require_writable, transitions
from sbridge.evaluation.samples import End, Given
from sbridge.evaluation.scoring import Features, brightness, compare
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.loading import load
from sbridge.model.timeline import time_of
from sbridge.settings import is_path
from sbridge.storage.run import Location

log = logging.getLogger(__name__)
ROWS, IMAGES = 5000, 500


def evaluate(
    model: Bridge | Location,
    source: Any = None,
    target: Any = None,
    *,
    holdout: Any = None,
    time: float | None = None,
    labels: str | None = None,
    fates: Location | None = None,
    draws: int = 16,
    rows: int | None = None,
    features: str | None = None,
    seed: int = 0,
    conditions: tuple[Any, Any] = (None, None),
    **selection: Any,
) -> dict[str, Any]:
    """Score a model on the rows that its fit held out, or on `source` and `target`.

    `holdout` scores the bridge's middle instead: it is a value of the fit's `by` column, or rows
    that stand at `time`. `labels` names a column and adds its transition table, and `fates` is a
    file for each source row's probabilities. `rows` caps each sample. For images, `features`
    names the vision model that judges realism, or is "none". The result can be dumped as JSON.
    """
    model = model if isinstance(model, Bridge) else load(model)
    given = Given(source, target, conditions, selection)
    model.selection(selection)
    _require(source, target, holdout, time, labels, fates, rows, seed)
    n = samples.most_rows(model.problem, rows or (IMAGES if model.problem.is_images else ROWS))
    features, embed = _features(model, features)

    def ends_of(leg: Bridge) -> dict[str, End]:
        if source is None:
            return samples.from_run(leg, n, seed)
        return samples.from_inputs(leg, _for_legs(model, given), n, seed)

    comparisons = []
    if holdout is not None:
        leg, at, data = _middle(model, _for_legs(model, given), holdout, time)
        ends, middle = ends_of(leg), (at, samples.halves(data, n, seed))
        for direction in _directions(leg):
            name = (
                f"{_end_names(leg, given)[direction is Direction.BACKWARD]} to unseen {data.name}"
            )
            found = compare(leg, ends, direction, seed, embed, middle)
            comparisons.append({"name": f"{name}, at t = {at:.3g}", **found})
    else:
        for leg in model.legs:
            ends = ends_of(leg)
            for direction in _directions(leg):
                name = " to ".join(direction.order(*_end_names(leg, _for_legs(model, given))))
                comparisons.append({"name": name, **compare(leg, ends, direction, seed, embed)})
    table = None
    if labels is not None:
        table = _transitions(model, given, labels, Request(draws=draws, seed=seed), fates)
    standardised = model.problem.recipe.scale == "columns"
    return {
        "scored": "held-out rows" if source is None else "given rows",
        "units": "column spreads" if standardised else "the data's units",
        "features": features,
        "comparisons": comparisons,
        "transitions": table,
    }


def _require(
    source: Any,
    target: Any,
    holdout: Any,
    time: float | None,
    labels: str | None,
    fates: Location | None,
    rows: int | None,
    seed: int,
) -> None:
    faults = {
        "A target needs a source beside it.": source is None and target is not None,
        "--time says when the rows of --holdout stand, so it needs some.": time is not None
        and holdout is None,
        "--fates needs --labels, the column that holds the fates.": fates and labels is None,
        f"--rows is {rows}, but must be 2 or more.": rows is not None and rows < 2,
        f"--seed is {seed}, but must be 0 or more.": seed < 0,
    }
    refuse_first(faults)
    if fates is not None:
        require_writable(os.fspath(fates))


def _features(model: Bridge, name: str | None) -> tuple[str | None, Features | None]:
    if name == "none" or (name is None and not model.problem.is_images):
        return None, None
    if not model.problem.is_images:
        raise InputError("--features is for images, and this model's rows are none. Leave it out.")
    if name is None and importlib.util.find_spec("transformers") is None:
        log.warning("Scoring pixels only. For realism, install the images extra: '.[images]'.")
        return None, None
    return name or realism.MODEL, realism.feature_map(name or realism.MODEL, brightness(model))


def _directions(bridge: Bridge) -> list[Direction]:
    both = bridge.problem.recipe.train.reverse and "source" in bridge.problem.inputs
    return list(Direction) if both else [Direction.FORWARD]


def _for_legs(model: Bridge, given: Given) -> Given:
    """A chain's legs know their own times; --from and --to are for its transition table."""
    if not model.timeline.by:
        return given
    if given.target is not None:
        raise InputError(f"A chain is scored on one input with a column {model.timeline.by}.")
    options = {key: value for key, value in given.options.items() if key not in ("start", "end")}
    return replace(given, options=options)


def _end_names(bridge: Bridge, given: Given) -> tuple[str, str]:
    selection = given.selection(bridge)
    if selection.by is None or selection.start is None or selection.end is None:
        return "source" if "source" in bridge.problem.inputs else "noise", "target"
    return (
        f"{selection.by} {as_label(selection.start)}",
        f"{selection.by} {as_label(selection.end)}",
    )


def _middle(
    model: Bridge, given: Given, holdout: Any, time: float | None
) -> tuple[Bridge, float, Any]:
    """The leg that spans the held-out rows, their time on its clock, and the rows."""
    named = is_path(holdout) and (Path(holdout).exists() or "://" in os.fspath(holdout))
    is_value = isinstance(holdout, int | float | str) and not (named and time is not None)
    by = given.selection(model.legs[0]).by
    if is_value and (named or by is None):
        raise InputError(
            f"--holdout {holdout} needs --time, to say where between the ends its rows stand."
            if named
            else f"--holdout {holdout} is no file, and the fit has no --by column to look it up in."
        )
    at = time_of(holdout) if is_value and time is None else time
    if at is None or at != at:
        raise InputError("--holdout needs --time here, to say where between the ends it stands.")
    leg = model
    if model.timeline.by:
        index, at = model.timeline.locate(at)
        leg = model.legs[index]
    elif time is None:
        first, last = map(time_of, given.times(model))
        at = (at - first) / (last - first) if last != first else 0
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


def _transitions(
    model: Bridge, given: Given, column: str, request: Request, out: Location | None
) -> dict[str, Any]:
    if model.timeline.by:
        labels = model.timeline.labels
        start, end = given.options.get("start", labels[0]), given.options.get("end", labels[-1])
        ends = given.open(model, "source", start), given.open(model, "target", end)
        request = replace(request, times=[time_of(end)])
        model.timeline.locate(time_of(end))
    else:
        ends = given.open(model, "source"), given.open(model, "target")
    return transitions(model, *ends, column, request, None if out is None else os.fspath(out))
