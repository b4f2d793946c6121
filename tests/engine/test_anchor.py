import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support.fits import TINY

import sbridge
from sbridge.engine.anchor import FIRST_LEVEL, TOLERANCE, gap_noise, marginal_gap, steer
from sbridge.metrics import energy_distance


@pytest.mark.parametrize("d", [1, 3, 40])
def test_the_sliced_gap_is_the_relative_energy_distance(d):
    rng = np.random.default_rng(d)
    real, simulated = rng.normal(size=(1000, d)), rng.normal(0.3, 0.7, (1000, d))
    exact = energy_distance(simulated, real) / pdist(real).mean()
    assert marginal_gap(simulated, real, rng) == pytest.approx(exact, rel=0.2)


@pytest.mark.parametrize(("n", "d"), [(4000, 8), (450, 2), (450, 50), (50, 1)])
def test_sampling_noise_alone_brings_in_no_real_pairs(n, d):
    rng, level, levels = np.random.default_rng(0), FIRST_LEVEL, []
    for _ in range(30):
        ends = rng.normal(size=(4, 2, n, d))
        gaps = [marginal_gap(ours, real, rng) - gap_noise(real, rng) for ours, real in ends]
        levels.append(level := steer(level, gaps, 0.5))
    assert np.mean(np.greater(levels, 0)) < 0.1


def test_the_level_settles_where_the_gap_meets_the_tolerance():
    level = FIRST_LEVEL
    for _ in range(100):
        level = steer(level, [5 * TOLERANCE / (1 + 20 * max(level, 0))], 0.5)
    assert level == pytest.approx(0.2, abs=0.01)


def test_a_missed_marginal_raises_the_share_up_to_its_limit():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2000, 2)), rng.exponential(size=(2000, 2)) ** 2
    settings = TINY | {"coupling.shard": 1000, "coupling.anchor": 0.2, "train.lr": 1e-6}
    bridge = sbridge.fit(source, target, rounds=9, set=settings)
    records = bridge.run.records(1)
    levels = [r["metrics"]["anchor_level"] for r in records if "anchor_level" in r["metrics"]]
    assert levels == sorted(levels)
    assert 0 < levels[0] < levels[-1] == 0.2
