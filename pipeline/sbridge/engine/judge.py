"""The last round's verdict on one direction, as numbers for its record. `status` words them."""

from collections.abc import Callable

import numpy as np

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.engine import verdict
from sbridge.engine.rows import RealRows
from sbridge.engine.smoothed import SmoothedRows
from sbridge.methods.gaussian import gaussian_bridge
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

MOST_ROWS, MOST_VALUES = 2000, 2**20
FEWEST_UNSEEN = 10  # for nearness to mean anything


def judge(
    run: Run,
    problem: Problem,
    direction: Direction,
    move: Callable[[Rows], np.ndarray],
    settle: Callable[[np.ndarray], np.ndarray],
    most: int,
) -> dict[str, float]:
    """`move` carries rows across, and `settle` puts values on the finish's support.

    Training rows show whether the bridge fits, and held-out ones whether that carries over.
    """
    real, frame, recipe = RealRows(run, problem), problem.frame, problem.recipe
    (start, finish), rng = direction.ends, numpy_stream(recipe.seed, "verdict", direction)
    most = min(most, MOST_ROWS, max(MOST_VALUES // problem.bridged.width, 128))
    n = min(real.count(start), real.count(finish), most)
    if recipe.paired:
        starts, goals = direction.order(*real.paired(n, rng))
    else:
        goals, starts = real.partners(real.draw(finish, n, rng), start, rng)
    unseen, unseen_goals = (real.held_out(end, rng)[:most] for end in (start, finish))
    results, unseen_results = (rows.holding(move(rows)) for rows in (starts, unseen))

    def values(rows: Rows, end: str = finish, result: bool = False) -> np.ndarray:
        if frame.basis is not None:
            return rows.values.astype(np.float64)
        return settle(frame.at(end, rows.values)) if result else frame.leave(end, rows).values

    def miss(x: np.ndarray, rows: Rows = starts, against: Rows = goals) -> verdict.Miss:
        sides = (x, rows.condition), (values(against), against.condition)
        ours, theirs = (_features(problem, *side) for side in sides)
        return verdict.miss(ours, theirs, rng)

    before, after, wanted = values(starts, start), values(results, result=True), values(goals)
    later = values(unseen_results, result=True)
    y0, y1 = (_flat(rows.values) for rows in (starts, goals))
    plain = gaussian_bridge(y0, y0, y1, 1, problem.interpolant.eps, rng).reshape(before.shape)
    fitted, alike = miss(after), real.partners(unseen.holding(later), finish, rng)
    held = miss(alike[0].values, *alike)
    found = {
        "miss": max(fitted, held).size,
        "miss_column": max(fitted, held).column if not problem.is_images else -1,
        "miss_trained": fitted.size,
        "miss_unmoved": miss(before).size if frame.basis is None else np.nan,
        "miss_shifted": miss(before - before.mean(0) + wanted.mean(0)).size,
        "miss_gaussian": miss(values(starts.holding(plain), result=True)).size,
        "mark": verdict.column_mark(n, n, problem.bridged.width),
    }
    if fitted.size > 1 and recipe.smoothing:
        smoothed = SmoothedRows(run, problem).partners(starts, finish, rng)[1]
        found["miss_smoothed"] = miss(values(smoothed, result=True), smoothed).size
    if recipe.smoothing:
        found["straightened_column"] = verdict.straightened(_flat(after), _flat(wanted))
    if problem.inputs.keys() >= {start, finish}:
        found |= _kept(problem, run, _flat(before), _flat(after), _flat(wanted), rng)
    if recipe.paired:
        own, other = (
            np.square(_flat(unseen_results.values - x)).mean(1)
            for x in (unseen_goals.values, np.roll(unseen_goals.values, 1, 0))
        )
        chance = other.mean() + 1e-12
        found["pair_error"] = own.mean() / chance
        found["pair_noise"] = np.hypot(own.std(), other.std()) / np.sqrt(len(own)) / chance
    elif len(unseen) >= FEWEST_UNSEEN:
        found["nearness"] = verdict.nearness(*map(_flat, (later, values(unseen_goals), wanted)))
    return {f"verdict/{direction}/{k}": float(v) for k, v in found.items() if np.isfinite(v)}


def _kept(
    problem: Problem,
    run: Run,
    before: np.ndarray,
    after: np.ndarray,
    wanted: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, float]:
    columns = verdict.kept(before, after)
    if np.isnan(columns).all():
        return {}
    found = {"kept": np.nanmedian(columns), "kept_least": np.nanmin(columns)}
    # A sigma that was asked for may forget as much as it likes, and so may other methods.
    bound = problem.method.schedule.coupled and "sigma" not in run.header["asked"]
    if bound and not (problem.is_images or problem.recipe.paired or problem.schema.condition_width):
        found["erased_column"] = verdict.erased(before, after, wanted, rng)
    return found


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1)


def _features(problem: Problem, x: np.ndarray, condition: np.ndarray | None) -> np.ndarray:
    """With the condition, so that one class's miss cannot cancel another's."""
    x = verdict.textures(x) if problem.is_images else _flat(x)
    return x if condition is None else np.hstack([x, condition])
