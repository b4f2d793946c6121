"""The benchmarks of hardware, as far as a CPU takes them."""

from pathlib import Path

import pytest
import yaml

from sbridge.benchmarks import busy, gpu, scale
from sbridge.core.drift import Drift
from sbridge.engine.descent import Descent
from sbridge.engine.memory import peaks
from sbridge.errors import RunError
from sbridge.verbs.prepare import make_job

ROOT = Path(__file__).parents[2]
GIB = 2**30
MACHINES = {"g6.12xlarge": (24e9, 192 * GIB), "g6.2xlarge": (24e9, 32 * GIB)}  # a card, the host


def test_the_gpu_check_passes_and_gives_each_loop_s_speed():
    rows = list(gpu.gpu())
    assert [row["agrees"] for row in rows if "agrees" in row] == [True, True]
    assert rows[0]["exact_resume"]
    assert [row["loop"] for row in rows if row.get("times_eager")] == 2 * ["training", "simulating"]


def test_the_gpu_check_fails_on_wrong_values_and_on_lost_state(monkeypatch):
    scaled, calls = Drift.scaled, iter(range(10**6))
    monkeypatch.setattr(gpu, "CASES", {k: {"vectors": v["vectors"]} for k, v in gpu.CASES.items()})
    monkeypatch.setattr(Descent, "restore", lambda self, arrays: None)
    with pytest.raises(RunError, match=r"\d+, vectors resume to other bits"):
        list(gpu.gpu())
    monkeypatch.setattr(Drift, "scaled", lambda *given: scaled(*given) * (1 + next(calls) % 2))
    with pytest.raises(RunError, match="vectors disagree"):
        list(gpu.gpu())


def test_the_shipped_job_is_the_one_measured_and_fits_the_shipped_cluster():
    job = make_job(ROOT / "jobs/images-256.yaml", None, {})
    assert (job.asked(), job.trainers, job.simulators) == (busy.JOB, busy.TRAINERS, busy.SIMULATORS)
    assert all(path.startswith("s3://") for path in (job.source, job.target, job.run))
    nodes = yaml.safe_load((ROOT / "cluster.yaml").read_text())["available_node_types"]
    assert nodes["trainer"]["resources"]["GPU"] == job.trainers
    for kind, peak in peaks(busy.shipped_problem(), job).items():
        card, host = MACHINES[nodes[kind]["node_config"]["InstanceType"]]
        assert 1e9 < peak.device < card / 2
        assert peak.host * nodes[kind]["resources"]["GPU"] < 0.8 * host


def test_the_model_starts_from_the_measurement_and_finds_what_stalls():
    measured = {"card": "H100", "trainers_busy": 0.9, "simulators_busy": 0.8}
    measured |= {
        "true_round_seconds": 15,
        "true_commit_seconds": 10,
        "driver_seconds_a_shard": 0.01,
    }
    small, large = scale.modelled(measured, 4), scale.modelled(measured, 256)
    assert (small["trainers_busy"], small["simulators_busy"]) == (0.9, 0.8)
    assert large["limit"] == "driver" and large["trainers_busy"] < 0.1
