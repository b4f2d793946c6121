"""What the ends' laws settle of the plan. Version 0's record keeps it, so a resume plans alike."""

import logging
from typing import Any

from sbridge.engine.smoothed import GLANCE, SmoothedRows
from sbridge.methods.couplings import COPULA, OT
from sbridge.methods.table import first_coupling
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round, schedule
from sbridge.storage.run import Run

log = logging.getLogger(__name__)

ON_OT = {"coupling.start", "coupling.block", "coupling.pool"}
IDLE = {
    "train.steps": 1,
    "train.lr": 1e-12,
    "coupling.shards": 1,
    "coupling.shard": 1024,
    "coupling.anchor": 0,
}


def choices(run: Run, problem: Problem) -> dict[str, Any]:
    """Settings that replace the recipe's defaults, and never one that was asked for."""
    real, asked = SmoothedRows(run, problem), run.header["asked"]
    if first_coupling(problem.recipe) is not OT or not problem.method.schedule.coupled:
        return {}
    if ON_OT & asked.keys():
        return {}
    laws = real.laws.values()
    # OT among the few rows of each of many conditions pairs them at random. The base does better.
    scattered = problem.schema.condition_width and problem.recipe.smoothing and not any(laws)
    if scattered and real.count("source") <= GLANCE and "coupling.warmup" not in asked:
        return {"coupling.warmup": 0}
    ends = [each[()].smoothing for each in laws if () in each and each[()].share == 1]
    if len(ends) < 2 or not all(end.law.frame for end in ends):
        return {}
    tuned = any(
        key.startswith(("rounds", "train.", "coupling.", "network.", "init.")) for key in asked
    )
    # Between Gaussians the base is the bridge, and training could only add noise to it.
    idle = all(end.is_gaussian for end in ends) and not tuned
    if idle:
        log.info("Both ends look Gaussian, so their bridge needs no training (--rounds insists).")
    return {"coupling.start": COPULA.name} | (IDLE if idle else {})


def planned(run: Run, problem: Problem) -> list[Round]:
    """The run's rounds. Those that were asked for later train, even if the first were idle."""
    chosen, totals = run.record(0).get("choices", {}), run.totals()
    busy = {key: value for key, value in chosen.items() if key not in IDLE}
    first = schedule(problem.recipe.but(chosen), totals[:1])
    return first + schedule(problem.recipe.but(busy), totals)[len(first) :]
