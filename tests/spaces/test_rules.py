import numpy as np
import pandas as pd
import pytest

import sbridge
from sbridge.spaces.rules import rules_of


def table(seed, shares, kinds, gap):
    rng = np.random.default_rng(seed)
    soil, low = (100 * rng.dirichlet(shares, 500)).round(2), rng.normal(5, 8, 500)
    kind = np.eye(3, dtype=int)[rng.choice(3, 500, p=kinds)]
    named = dict(
        zip(["sand", "silt", "clay", "oak", "ash", "elm"], [*soil.T, *kind.T], strict=True)
    )
    return pd.DataFrame(named | {"low": low, "high": low + rng.gamma(1, gap, 500)})


def test_results_obey_the_targets_rules_and_keep_its_means():
    a, b = table(0, [2, 3, 4], [0.5, 0.3, 0.2], 2), table(1, [5, 2, 1], [0.3, 0.3, 0.4], 1)
    y = sbridge.fit(a, b).translate(a)
    assert np.allclose(y.sand + y.silt + y.clay, 100, atol=0.05) and y.clay.min() >= 0
    assert (y.oak + y.ash + y.elm == 1).all() and (y.low <= y.high).all()
    assert ((y.mean() - b.mean()).abs() < 0.15 * b.std()).all()


@pytest.mark.parametrize("seed", range(5))
def test_far_clusters_outliers_and_unlike_units_make_no_rule(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 5))
    wild = np.vstack([x, np.full(5, 1e4)])
    for rows in (x, x + 1000 * (x[:, :1] > 0), wild, x + 50 * np.arange(5), x * np.arange(5)):
        assert rules_of(rows) is None


def test_flags_out_of_order_tie_and_keep_their_shares():
    rng = np.random.default_rng(0)
    ill = rng.random(2000) < 0.5
    real = np.c_[ill & (rng.random(2000) < 0.95), ill].astype(float)
    x = np.where(rng.random(real.shape) < 0.1, 1 - real, real)
    y = rules_of(real).obeyed(x, np.zeros(2), np.ones(2), np.ones(2))
    assert (y[:, 0] <= y[:, 1]).all() and abs(y.mean(0) - x.mean(0)).max() < 0.06
