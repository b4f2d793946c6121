"""One comparison: a bridge, real rows and the baselines, each against the same real rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sbridge import metrics
from sbridge.core.direction import Direction
from sbridge.errors import InputError
from sbridge.evaluation.baselines import baselines
from sbridge.evaluation.samples import End, alike
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request

Features = Callable[[np.ndarray], np.ndarray]
ENERGY_ROWS = 5000  # a longer sample is scored in blocks of this many, to keep the time linear
WIDEST_CLASSIFIED, COMPONENTS = 256, 64


def compare(
    bridge: Bridge,
    ends: dict[str, End],
    direction: Direction,
    seed: int,
    features: Features | None = None,
    middle: tuple[float, End] | None = None,
) -> dict[str, Any]:
    """Scores at the far end, or at the time of `middle` against its rows."""
    problem = bridge.problem
    first, last = (ends[end] for end in direction.ends)
    time, goal = middle or (direction.clock(1.0), last)
    by_class = problem.schema.classes is not None
    # The fit never saw a middle time, so there any rows may start.
    starts = first.filled(len(goal.known.values)) if middle else first.unseen
    start, real, spare = alike([starts, goal.unseen, goal.spare], by_class)
    if len(start.values) < 2:
        raise InputError("Under 2 unseen rows share a class at both ends. Give more rows to score.")

    request = Request(direction is Direction.BACKWARD, [time], noise=problem.noise, seed=seed)
    moved = bridge.leg.move(start, request)[0, 0]
    # The baselines know nothing of curves: they work on the values, in units of one size.
    unit = problem.frame.spreads() / problem.frame.unit
    own, here, there = (
        rows.holding(rows.values / unit) for rows in (start, first.known, last.known)
    )
    eps = problem.interpolant.eps * problem.frame.unit**2
    simple = baselines(own, here, there, direction.clock(time), eps, by_class, seed)
    candidates = {"bridge": moved, "real rows": spare.values}
    candidates |= {name: x * unit for name, x in simple.items()} | {"no change": start.values}
    if problem.recipe.paired and middle is None:
        candidates["shuffled pairs"] = np.roll(real.values, 1, 0)
    scored = partial(problem.frame.scored, end=direction.ends[1])
    start, reference = (rows.holding(scored(rows.values)) for rows in (start, real))
    seen, scores = features(real.values) if features else reference.values, {}
    for name, values in candidates.items():
        x = scored(values)
        found: dict[str, float] = {}
        if name != "shuffled pairs":
            found = _realism(features(values), seen) if features else _distances(x, seen, seed)
        if name != "real rows":
            found["transport_cost"] = metrics.transport_cost(start.values, x)
            if problem.recipe.paired and middle is None:
                found["paired_error"] = metrics.transport_cost(x, reference.values)
                if problem.is_images:
                    black, white = brightness(bridge)
                    found["psnr"] = metrics.psnr(values, real.values, white - black)
        scores[name] = {key: v if math.isfinite(v) else None for key, v in found.items()}
    return {"direction": str(direction), "time": time, "rows": len(moved), "scores": scores}


def brightness(bridge: Bridge) -> tuple[float, float]:
    """The values of black and white: fixed for image files, and the training range for arrays."""
    if bridge.problem.schema.kind == "image":
        return -1.0, 1.0
    ends = bridge.problem.inputs.values()
    return min(np.min(end["low"]) for end in ends), max(np.max(end["high"]) for end in ends)


def _distances(x: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    blocks = math.ceil(len(x) / ENERGY_ROWS)
    energies = map(
        metrics.energy_distance, np.array_split(x, blocks), np.array_split(y, blocks), strict=True
    )
    return {
        "energy_distance": float(np.mean(list(energies))),
        "sliced_wasserstein": metrics.sliced_wasserstein(x, y, seed),
        "classifier_auc": metrics.classifier_auc(*_narrowed(x, y, seed), seed),
    }


def _narrowed(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Wide rows on their leading principal components, since trees take time for each column."""
    if x[0].size <= WIDEST_CLASSIFIED:
        return x, y
    from sklearn.utils.extmath import randomized_svd

    both = np.concatenate([x, y]).reshape(len(x) + len(y), -1)
    left, spreads, _ = randomized_svd(both - both.mean(0), COMPONENTS, random_state=seed % 2**32)
    return left[: len(x)] * spreads, left[len(x) :] * spreads


def _realism(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {
        "frechet_distance": metrics.frechet_distance(x, y),
        "kernel_distance": metrics.kernel_distance(x, y),
    }
