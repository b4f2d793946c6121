"""The benchmarks' own answers and scores, each by two routes."""

from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.fits import TINY

from sbridge.benchmarks import scoring
from sbridge.benchmarks.problems import Bends, Mixture, Product
from sbridge.cli.main import main


@pytest.mark.parametrize("kind", [Mixture, Product, Bends])
def test_the_drift_the_sampler_and_the_moments_agree(kind):
    problem, rng, steps = kind(2, 0.5, seed=0), np.random.default_rng(0), 50
    start = problem.source(1, rng)
    x = np.repeat(start, 2000, 0)
    drawn = problem.conditional(x, rng)
    for step in range(steps):
        noise = np.sqrt(problem.eps / steps) * rng.standard_normal(x.shape)
        x = x + problem.drift(x, step / steps) / steps + noise
    mean, covariance = problem.moments(start[0])
    for ends in (drawn, x):
        assert np.abs(ends.mean(0) - mean).max() < 0.1 * np.sqrt(np.trace(covariance))
        assert np.abs(np.cov(ends.T) - covariance).max() < 0.12 * np.trace(covariance)


def test_a_shifted_sampler_scores_its_shift_above_the_floor():
    problem, rng = Mixture(4, 0.1, seed=0), np.random.default_rng(0)
    floor = scoring.conditional_error(problem, lambda x: problem.conditional(x, rng))
    shifted = scoring.conditional_error(problem, lambda x: problem.conditional(x, rng) + 0.5)
    variance = problem.target(50_000, rng).var(0).sum()
    assert shifted - floor == pytest.approx(100 * 4 * 0.5**2 / variance, rel=0.05)


def test_the_command_keeps_its_rows_in_parquet_and_mlflow(tmp_path, monkeypatch):
    pytest.importorskip("torchcfm")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scoring, "conditional_error", partial(scoring.conditional_error, each=20))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    tiny = [f"--set={key}={value}" for key, value in TINY.items()]
    chosen = ["--d", "2", "--eps", "1", "--rows", "500", "--methods", "bm2", "torchcfm"]
    assert main(["bench", "mixture", "--quick", *chosen, *tiny]) == 0

    (path,) = tmp_path.glob("runs/bench/mixture-*.parquet")
    rows = pq.read_table(path).to_pylist()
    assert [row["method"] for row in rows] == ["bm2", "torchcfm"]
    assert all(row["cbw_uvp"] > row["cbw_floor"] > 0 for row in rows)

    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("sbridge-bench").experiment_id])
    logged = client.get_metric_history(run.info.run_id, "path_kl")
    assert [point.value for point in logged] == [row["path_kl"] for row in rows]
