"""What the ends' laws settle of the plan. Version 0's record keeps it, so a resume plans alike."""

import logging
from typing import Any

from sbridge.engine.smoothed import SmoothedRows
from sbridge.methods.couplings import COPULA, OT
from sbridge.methods.table import first_coupling
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

log = logging.getLogger(__name__)

ON_OT = {"coupling.start", "coupling.block", "coupling.pool"}
IDLE = {"train.steps": 1, "train.lr": 1e-12, "coupling.shards": 1, "coupling.shard": 1024}


def choices(run: Run, problem: Problem) -> dict[str, Any]:
    """Settings that replace the recipe's defaults, and never one that was asked for."""
    laws, asked = SmoothedRows(run, problem).laws.values(), run.header["asked"]
    ends = [each[()].smoothing for each in laws if () in each and each[()].share == 1]
    if len(ends) < 2 or not all(end.law.frame for end in ends) or ON_OT & asked.keys():
        return {}
    if first_coupling(problem.recipe) is not OT or not problem.method.schedule.coupled:
        return {}
    tuned = any(
        key.startswith(("rounds", "train.", "coupling.", "network.", "init.")) for key in asked
    )
    # Between Gaussians the base is the bridge, and training could only add noise to it.
    idle = all(end.is_gaussian for end in ends) and not tuned
    if idle:
        log.info("Both ends look Gaussian, so their bridge needs no training (--rounds insists).")
    return {"coupling.start": COPULA.name} | (IDLE if idle else {})
