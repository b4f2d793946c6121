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


def workers(seed, schooling, wage):
    rng = np.random.default_rng(seed)
    years = rng.normal(schooling, 2.5, 400).round()
    earned = (rng.lognormal(wage + years / 10, 0.5) * (rng.random(400) < 0.7)).round(2)
    named = {"years": years, "degree": years > 12, "earned": earned, "idle": earned == 0}
    return pd.DataFrame(named | {"age": rng.normal(40, 9, 400)}).astype(float)


def test_flags_agree_with_what_they_flag_in_a_stored_model_too(tmp_path):
    a, b = workers(0, 11, 1), workers(1, 13, 2)
    sbridge.fit(a, b, run=tmp_path, mlflow="off")
    y = sbridge.load(tmp_path).translate(workers(2, 11, 1))
    assert (y.degree == (y.years > 12)).all() and (y.idle == (y.earned == 0)).all()
    assert ((y.mean() - b.mean()).abs() < 0.2 * b.std()).all()
    assert y.earned[y.earned > 0].value_counts().max() < 8


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_could_be_real_stay_and_others_are_mended(seed):
    real, rng = workers(seed, 12, 1).to_numpy(), np.random.default_rng(seed)
    implied = rules_of(real).implications
    np.testing.assert_array_equal(implied.obeyed(real, rng), real)
    years, degree, earned, idle, age = implied.obeyed(x := rng.permuted(real, axis=0), rng).T
    assert (degree == (years > 12)).all() and (idle == (earned == 0)).all()
    assert (np.c_[degree, idle, age] == x[:, [1, 3, 4]]).all()


@pytest.mark.parametrize("seed", range(5))
def test_where_a_tail_ends_is_no_edge(seed):
    """Or a hotter day than any wet one could never come out wet."""
    rng = np.random.default_rng(seed)
    heat = rng.normal(15, 6, 4000)
    wet = rng.random(4000) < 1 / (1 + np.exp(heat / 2 - 6))
    assert heat[wet].max() < np.quantile(heat, 0.99) and rules_of(np.c_[heat, wet]) is None


def test_a_level_and_its_centred_copy_agree_on_a_level():
    rng = np.random.default_rng(0)
    marks = rng.integers(10, 20, (2, 500)) / 2
    x = np.c_[marks[0], marks[1] - 7.123]
    y = rules_of(np.c_[marks[0], marks[0] - 7.123]).obeyed(x, *np.outer([-99, 99, 0], [1, 1]))
    np.testing.assert_allclose(y, np.c_[marks[0], marks[0] - 7.123], atol=1e-6)
