"""Default fits to an end that has separate clusters."""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from support import runs

import sbridge
from sbridge.benchmarks.accuracy import samples
from sbridge.benchmarks.problems import Mixture
from sbridge.benchmarks.scoring import conditional_error

PROBLEM = Mixture(8, 0.3, 4)
ENDS, SIGMA = samples(PROBLEM, 4, 1500), 0.3**0.5


def trained_ways(bridge):
    metrics = bridge.run.record(bridge.run.version())["metrics"]
    return {key.removeprefix("loss/") for key in metrics if key.startswith("loss/")}


@pytest.mark.parametrize("reverse", [False, True])
def test_branches_give_the_coupling_and_teach_the_way_back(reverse):
    bridge = sbridge.fit(*ENDS[:: 1 - 2 * reverse], sigma=SIGMA)
    assert trained_ways(bridge) == {"forward" if reverse else "backward"}
    assert conditional_error(PROBLEM, lambda x: bridge.translate(x, reverse=reverse), 60, 300) < 1.5
    rng = np.random.default_rng(0)
    x0 = PROBLEM.source(4000, rng)
    x1 = PROBLEM.conditional(x0, rng)
    back = bridge.translate(x1, reverse=not reverse)
    assert np.mean(back * x1) == pytest.approx(np.mean(x0 * x1), rel=0.05)
    for centre in PROBLEM.centres:
        assert ks_2samp(back @ centre, x0 @ centre).statistic < 0.05
    assert sbridge.status(bridge)["verdict"] == "matched"


def test_clusters_that_branches_would_misshape_are_trained():
    rng = np.random.default_rng(0)
    source = rng.exponential(size=(2000, 3))
    target = rng.normal(size=(2000, 3)) + 12 * rng.integers(2, size=(2000, 1)) * np.eye(3)[0]
    bridge = sbridge.fit(source, target, sigma=0.3, scale="shared")
    assert any("branches" in name for name in bridge.tensors)
    assert trained_ways(bridge) == {"forward", "backward"}
    moved = bridge.translate(rng.exponential(size=(5000, 3)))[:, 1:]
    assert np.abs(np.mean(moved**3, 0)).max() < 0.5  # the branches alone leave 1.6


def test_a_shared_network_trains_both_ways_because_one_would_move_the_other():
    bridge = sbridge.fit(*(x[:400] for x in ENDS), sigma=SIGMA, method="alpha-dsbm")
    assert trained_ways(bridge) == {"forward", "backward"}


def test_a_taught_fit_resumes_to_the_same_bits_and_exports_its_branches(tmp_path):
    def fit(name):
        return sbridge.fit(*(x[:400] for x in ENDS), sigma=SIGMA, run=tmp_path / name, mlflow="off")

    with pytest.raises(runs.Crash), runs.after_rounds(None, runs.crash):
        fit("broken")
    wanted = fit("whole").translate(ENDS[0])
    assert np.array_equal(fit("broken").translate(ENDS[0]), wanted)
    sbridge.export(tmp_path / "whole", tmp_path / "model")
    assert np.array_equal(sbridge.load(tmp_path / "model").translate(ENDS[0]), wanted)
    longer = sbridge.resume(tmp_path / "whole", rounds=10, mlflow="off")
    assert trained_ways(longer) == {"forward", "backward"}
