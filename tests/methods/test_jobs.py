"""Every job file is valid as it stands, and runs when shrunk onto small data in this process."""

from pathlib import Path

import numpy as np
import pytest
from support.fits import TINY, wrong_base

import sbridge
from sbridge.methods.table import METHODS
from sbridge.plan.job import GAUSSIAN, Deployment
from sbridge.settings import read_job_file
from sbridge.verbs.prepare import make_job

JOBS = sorted((Path(__file__).parents[2] / "jobs").glob("*.yaml"))


def test_every_method_has_a_job_file():
    methods = {path.stem: make_job(path, None, {}).method for path in JOBS}
    assert all(methods.get(name) == name for name in METHODS)


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
@wrong_base(1, shift=2)
def test_a_job_runs_and_learns(path):
    job = make_job(path, None, {})
    places = {"source", "target", "pairs", "run", "data", *Deployment.model_fields}
    recipe = {key: value for key, value in read_job_file(path).items() if key not in places}
    shape = (1, 8, 8) if job.data.size or job.network.kind == "unet" else (2,)
    x0, x1 = np.random.default_rng(0).standard_normal((2, 80, *shape), np.float32)
    small = TINY | {"rounds": 3, "held_out": 8, "coupling.shard": 64, "coupling.shards": 1}
    small |= {"train.steps": 15, "train.lr": 0.05, "train.average": 0.5}
    if job.network.kind == "mixture":
        del small["network.depth"]
    bridge = sbridge.fit(
        GAUSSIAN if job.source == GAUSSIAN else x0,
        x1 + 20,
        pairs=[[0, 1], [2, 3]] if METHODS[job.method].semi_paired else None,
        set=small,
        **recipe,
    )
    assert bridge.problem.recipe.method == job.method
    assert bridge.translate(x0).mean() == pytest.approx(20, abs=1)
