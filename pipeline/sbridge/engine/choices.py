"""What the rows settle of the plan. Version 0's record keeps it, so a resume plans alike."""

import logging
from typing import Any

import torch

from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.engine.arrival import arrives
from sbridge.engine.model import Model
from sbridge.engine.smoothed import GLANCE, SmoothedRows, is_linear_gaussian
from sbridge.engine.trust import regresses
from sbridge.laws.choice import WIDEST
from sbridge.laws.linear import unexplained
from sbridge.methods.couplings import COPULA, INDEPENDENT, OT, TAUGHT
from sbridge.methods.table import first_coupling
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round, schedule
from sbridge.storage.run import Run

log = logging.getLogger(__name__)

Settings = dict[str, Any]

ON_OT = {"coupling.start", "coupling.block", "coupling.pool"}
TUNING = ("rounds", "train.", "coupling.", "network.", "init.")
CURVE_STEPS = 60  # a round, at the least: a thin ridge is slow to learn
MOST_DECAY = 2.0  # at twice this, a network learns nothing
SPARSE_PAIRS, NOISY = 100, 0.4  # pairs a feature, and a share of noise, that call for all of it
ONE_PHASE = {"coupling.warmup": 1, "coupling.anchor": 0}
IDLE = {
    "train.steps": 1,
    "train.lr": 1e-12,
    "coupling.start": INDEPENDENT.name,
    "coupling.shards": 1,
    "coupling.shard": 2,
}


def choices(run: Run, model: Model) -> dict[str, Settings]:
    """Settings that replace the recipe's defaults, and never one that was asked for.

    The `savings` leave out training that an untrained `model` does not need. They hold for the
    rounds that were first planned, so that any which are asked for later do train.
    """
    problem, asked = model.problem, run.header["asked"]
    recipe, real = problem.recipe, SmoothedRows(run, problem)
    if regresses(problem) and recipe.network.kind == "mlp" and "train.weight_decay" not in asked:
        return {"choices": {"train.weight_decay": _decay(real, problem)}}
    if first_coupling(recipe) is not OT or not problem.method.schedule.coupled:
        return {}
    if ON_OT & asked.keys():
        return {}
    tuned = any(key.startswith(TUNING) for key in asked)
    return {
        "choices": _start(real, problem, asked),
        "savings": {} if tuned else _savings(real, model),
    }


def _decay(real: SmoothedRows, problem: Problem) -> float:
    """Pairs cannot be smoothed, so a decay keeps the network from knowing each by its origin.

    It also blurs, so there is less of it where pairs are many, or follow a curve closely.
    """
    n, width = real.count("source"), problem.bridged.width
    rng, noise = numpy_stream(problem.recipe.seed, "decay"), 1.0
    if width <= WIDEST:
        ends = real.paired(min(n, GLANCE), rng)
        x0, x1 = (torch.from_numpy(rows.values).flatten(1) for rows in ends)
        told = [] if ends[0].condition is None else [torch.tensor(ends[0].condition).float()]
        noise = min(unexplained(torch.hstack([x, *told]), y, rng) for x, y in ((x0, x1), (x1, x0)))
    decay = MOST_DECAY * min(SPARSE_PAIRS * width / n, 1) ** 0.75 * min(noise / NOISY, 1)
    return max(round(decay, 3), problem.recipe.train.weight_decay)


def _scattered(real: SmoothedRows, problem: Problem) -> bool:
    """Whether the conditions are too many for each to have a law."""
    conditioned = problem.schema.condition_width and problem.recipe.smoothing
    return bool(conditioned) and not any(real.laws.values())


def _start(real: SmoothedRows, problem: Problem, asked: Settings) -> Settings:
    # OT among the few rows of each of many conditions pairs them at random. The base does better.
    few = real.count("source") <= GLANCE
    if few and _scattered(real, problem) and "coupling.warmup" not in asked:
        return {"coupling.warmup": 0}
    curved = any(each.carry is not None for laws in real.laws.values() for each, _ in laws.values())
    if curved and "train.steps" not in asked:
        return {"train.steps": max(problem.recipe.train.steps, CURVE_STEPS)}
    ends = real.whole_laws()
    return {"coupling.start": COPULA.name} if ends and all(end.law.frame for end in ends) else {}


def _is_gaussian(real: SmoothedRows, problem: Problem) -> bool:
    """Whether each end is one Gaussian, about means that the base can follow."""
    if not _scattered(real, problem):
        if not all(map(real.is_one_gaussian, Direction.FORWARD.ends)):
            return False
        if real.labelled or not problem.schema.condition_width:
            return True
    return all(is_linear_gaussian(real, problem, end) for end in problem.inputs)


def _savings(real: SmoothedRows, model: Model) -> Settings:
    """A drift that is a bridge already, and arrives, could gain only noise from training."""
    problem = model.problem
    gaussian = _is_gaussian(real, problem)
    done = [way for way in Direction if gaussian or arrives(real, model, way)]
    if len(done) == 2:
        log.info("A closed form fits both ends, so nothing is trained (--rounds insists).")
        return ONE_PHASE | IDLE
    if not done or problem.recipe.network.shared:
        return {}
    log.info("A closed form fits the %s, so only the other way is trained.", done[0].ends[1])
    steps = max(problem.recipe.train.steps // 2, 1)  # a lone direction takes both's
    return ONE_PHASE | {"coupling.start": TAUGHT[done[0]].name, "train.steps": steps}


def planned(run: Run, problem: Problem) -> list[Round]:
    record, totals = run.record(0), run.totals()
    recipe = problem.recipe.but(record.get("choices", {}))
    first = schedule(recipe.but(record.get("savings", {})), totals[:1])
    return first + schedule(recipe, totals)[len(first) :]
