"""Is it any good? Scores on unseen rows, beside real rows and beside baselines."""

import importlib.util
import logging
import math
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sbridge.core.direction import Direction
from sbridge.errors import InputError, refuse_first
from sbridge.evaluation import realism, samples
from sbridge.evaluation.fates import MOST_DRAWS, require_writable
from sbridge.evaluation.samples import End, Given
from sbridge.evaluation.scoring import Features, brightness, compare
from sbridge.evaluation.ways import end_names, middle_of, table_of, way_of
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.loading import load
from sbridge.storage.run import Location

log = logging.getLogger(__name__)
ROWS, IMAGES, DRAWS = 5000, 500, 16


def evaluate(
    model: Bridge | Location,
    source: Any = None,
    target: Any = None,
    *,
    holdout: Any = None,
    time: float | None = None,
    labels: str | None = None,
    fates: Location | None = None,
    draws: int | None = None,
    rows: int | None = None,
    features: str | None = None,
    seed: int = 0,
    noises: Sequence[float] = (),
    conditions: tuple[Any, Any] = (None, None),
    **selection: Any,
) -> dict[str, Any]:
    """Score a model on the rows that its fit held out, or on `source` and `target`.

    `holdout` scores the bridge's middle instead: it is a value of the fit's `by` column, or rows
    that stand at `time`. `labels` names a column and adds its transition table, from `start` to
    `end` in either order, and `fates` is a file for each row's probabilities. Those are from
    16 `draws`; with no `labels`, the scores are averaged over `draws`. `rows` caps each sample.
    For images, `features` names the vision model that judges realism, or is "none". `noises`
    are multiples of sigma at which to find the fates again. The result can be dumped as JSON.
    """
    model = model if isinstance(model, Bridge) else load(model)
    selection = {name: value for name, value in selection.items() if value is not None}
    given = Given(source, target, conditions, selection)
    model.selection(selection)
    _require(given, holdout, time, labels, fates, rows, seed)
    way, given = way_of(model, given)
    _require_effect(given, labels, holdout)
    if draws is not None and not 1 <= draws <= MOST_DRAWS:
        raise InputError(f"--draws is {draws}, but must be from 1 to {MOST_DRAWS}.")
    if way and labels is None and model.timeline.find(way[1]) not in model.timeline.times:
        raise InputError(f"--to {way[1]} is no fitted time. To score it, use --holdout {way[1]}.")
    seeds = range(seed, seed + (draws if draws and labels is None else 1))
    n = samples.most_rows(model.problem, rows or (IMAGES if model.problem.is_images else ROWS))
    features, embed = _features(model, features)

    def ends_of(leg: Bridge) -> dict[str, End]:
        if source is None:
            return samples.from_run(leg, n, seed)
        return samples.from_inputs(leg, given, n, seed)

    comparisons = []
    if holdout is not None:
        leg, at, data = middle_of(model, given, holdout, time)
        ends, middle = ends_of(leg), (at, samples.halves(data, n, seed))
        if leg.problem.growth:
            ends = samples.midway(leg, ends, at, seed)
        for direction in _directions(leg):
            name = f"{end_names(leg, given)[direction is Direction.BACKWARD]} to unseen {data.name}"
            found = _averaged([compare(leg, ends, direction, s, embed, middle) for s in seeds])
            comparisons.append({"name": f"{name}, at t = {at:.3g}", **found})
    else:
        first, last = map(model.timeline.find, way) if way else (-math.inf, math.inf)
        for leg, (a, b) in zip(model.legs, pairwise(model.timeline.times), strict=True):
            if b <= min(first, last) or a >= max(first, last):
                continue
            ends = ends_of(leg)
            for direction in _directions(leg)[:: 1 if first < last else -1]:
                name = " to ".join(direction.order(*end_names(leg, given)))
                found = _averaged([compare(leg, ends, direction, s, embed) for s in seeds])
                comparisons.append({"name": name, **found})
    table = None
    if labels is not None:
        request = Request(draws=draws or DRAWS, seed=seed)
        table = table_of(model, given, way, labels, request, fates, noises)
    standardised = model.problem.recipe.scale in ("columns", "quantiles")
    return {
        "scored": "held-out rows" if source is None else "given rows",
        "units": "column spreads" if standardised else "the data's units",
        "features": features,
        "comparisons": comparisons,
        "transitions": table,
    }


def _require(
    given: Given,
    holdout: Any,
    time: float | None,
    labels: str | None,
    fates: Location | None,
    rows: int | None,
    seed: int,
) -> None:
    faults = {
        "A target needs a source beside it.": given.source is None and given.target is not None,
        "--time says when the rows of --holdout stand, so it needs some.": time is not None
        and holdout is None,
        "--fates needs --labels, the column that holds the fates.": fates and labels is None,
        f"--rows is {rows}, but must be 2 or more.": rows is not None and rows < 2,
        f"--seed is {seed}, but must be 0 or more.": seed < 0,
    }
    refuse_first(faults)
    if fates is not None:
        require_writable(os.fspath(fates))


def _require_effect(given: Given, labels: str | None, holdout: Any) -> None:
    opens = any(each is not None for each in (given.source, labels, holdout))
    faults = {}
    for name in given.options:
        flag = {"start": "from", "end": "to"}.get(name, name.replace("_", "-"))
        faults[f"--{flag} is an option of fit. Leave it out."] = name in ("order", "descriptors")
        faults[f"--{flag} is for rows that you give. Give a SOURCE."] = not opens
    refuse_first(faults)


def _averaged(found: list[dict[str, Any]]) -> dict[str, Any]:
    """One comparison with the mean scores of several."""
    scores: dict[str, dict[str, float | None]] = {name: {} for name in found[0]["scores"]}
    for name, own in scores.items():
        for key in found[0]["scores"][name]:
            values = [each["scores"][name][key] for each in found]
            own[key] = None if None in values else float(np.mean(values))
    return found[0] | {"scores": scores}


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
