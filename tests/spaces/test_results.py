"""Whole fits on the columns that people have."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from support.fits import TINY

import sbridge
from sbridge.spaces.choice import PLAIN
from sbridge.spaces.codes import Codes
from sbridge.spaces.frame import Frame

QUICK = TINY | {"rounds": 2, "sampler.steps": 10, "precision": "float32"}


def fit(a, b, **options):
    return sbridge.fit(a, b, set=QUICK, **options)


def weather(seed, dry, heat, n=1000):
    rng = np.random.default_rng(seed)
    columns = {
        "heat": rng.normal(heat, 5, n),
        "rain": (rng.random(n) > dry) * rng.gamma(0.8, 7, n),
        "humidity": np.minimum(100, rng.normal(88, 12, n)),
        "cloud": rng.binomial(8, 0.6, n).astype(float),
    }
    return pd.DataFrame(columns)


A, B = weather(0, 0.1, 10), weather(1, 0.44, 0)


@pytest.fixture(scope="module")
def bridge():
    return fit(A, B)


def test_rescaling_a_column_at_one_end_changes_only_its_units(bridge):
    a, b = A.assign(rain=A.rain / 86400, heat=A.heat + 273.15), B.assign(heat=1.8 * B.heat + 32)
    found, expected = fit(a, b).translate(a), bridge.translate(A)
    assert found.to_numpy() == pytest.approx(
        expected.assign(heat=1.8 * expected.heat + 32).to_numpy(), abs=1e-3
    )


@pytest.mark.parametrize("scale", ["quantiles", "robust"])
def test_results_lie_where_the_targets_values_do(scale, tmp_path):
    settings = QUICK | {"train.steps": 100, "train.batch": 256, "network.width": 32}
    sbridge.export(sbridge.fit(A, B, scale=scale, sigma=0.2, set=settings), tmp_path / "model")
    for ode in (False, True):
        y = sbridge.load(tmp_path / "model").translate(A, ode=ode)
        for name, edge in (("rain", 0), ("humidity", 100)):
            assert (y[name] == edge).mean() == pytest.approx((B[name] == edge).mean(), abs=0.04)
        assert (y.rain.min(), y.humidity.max()) == (0, 100) and set(y.cloud) <= set(range(9))
        assert spearmanr(y.rain, A.rain)[0] > 0.8


def test_zeros_have_each_classes_share_when_the_classes_differ_in_size():
    def end(seed, share, dry):
        rng = np.random.default_rng(seed)
        wet = rng.random(2000) < share
        return (rng.gamma(2, 1, (2000, 1)) + 3 * wet[:, None]) * np.c_[wet | (not dry)], wet

    (a, first), (b, last) = end(0, 0.8, False), end(1, 0.3, True)
    y = sbridge.fit(a, b, conditions=(first, last), sigma=0.3).translate(a, condition=first)
    assert (y[first] == 0).mean() < 0.02 and (y[~first] == 0).mean() > 0.95


@pytest.mark.parametrize("shift", [4, 60])
def test_a_warmer_input_stays_warmer_and_leaves_the_other_columns(bridge, shift):
    y, warm = (bridge.translate(x, ode=True) for x in (A, A.assign(heat=A.heat + shift)))
    assert (warm.heat - y.heat).mean() == pytest.approx(shift, rel=0.2)
    assert spearmanr(warm.humidity, y.humidity)[0] > 0.95


def test_the_flow_gives_one_answer_whatever_the_seed(bridge):
    assert bridge.translate(A, ode=True).equals(bridge.translate(A, ode=True, seed=1))


def test_the_drift_is_the_rate_of_the_path_between_the_ends(bridge):
    before, middle, after = (bridge.translate(A, time=t) for t in (0.4, 0.5, 0.6))
    assert middle.rain.min() >= 0 and middle.heat.mean() == pytest.approx(5, abs=0.5)
    rate = ((after - before) / 0.2).mean()
    assert bridge.drift(middle, 0.5).mean().to_numpy() == pytest.approx(rate.to_numpy(), abs=0.4)


def test_one_wide_channel_and_a_fill_value_erase_nothing():
    rng = np.random.default_rng(0)
    a, b = (np.c_[rng.uniform(0, 1e4, 600), rng.normal(k, 1, (600, 5))] for k in (0, 3))
    a[0, 1], b[:30, 2] = -9999, -9999
    y = fit(a, b).translate(a)
    assert np.diag(spearmanr(a, y)[0], 6).min() > 0.9
    assert y[:, 1:].std(0) == pytest.approx(1, abs=0.15)


def test_no_row_leaks_between_conditions_that_lie_far_apart():
    rng, site = np.random.default_rng(0), np.repeat(list("abcd"), 300)
    step = np.repeat([0, 6, 12, 18], 300)
    a, b = (pd.DataFrame({"site": site, "x": rng.normal(k * step)}) for k in (0, 1))
    settings = {"rounds": 3, "train.steps": 60, "train.batch": 256, "network.width": 16}
    y = sbridge.fit(a, b, within="site", set=settings).translate(a)
    assert (y.x - step).std() == pytest.approx(1, abs=0.1)
    assert spearmanr(y.x - step, a.x)[0] > 0.85


def genes(seed, n, raised):
    """Two types of cell, of which only the first responds."""
    rng, kind = np.random.default_rng(seed), np.arange(n) % 2
    level = np.full((n, 300), 0.3)
    level[kind == 0, :60], level[kind == 1, 60:120] = 4, 4
    level[kind == 0, 120:150] += raised
    return np.log1p(rng.poisson(level)).astype(np.float32), kind == 0


def test_wide_rows_keep_their_remainder_and_take_the_targets_values():
    (a, _), (b, _), (x, responds) = genes(0, 200, 0), genes(1, 200, 5), genes(2, 400, 0)
    settings = {"rounds": 4, "train.steps": 60, "network.width": 16, "precision": "float32"}
    bridge = sbridge.fit(a, b, set=settings)
    y = bridge.translate(x)
    assert bridge.problem.bridged.width < 10 and y.min() == 0
    assert (y == 0).mean() == pytest.approx((b == 0).mean(), abs=0.03)
    assert y.var(0).sum() == pytest.approx(b.var(0).sum(), rel=0.1)
    assert y[responds, 120:150].mean() > 1.5 and y[~responds, 120:150].mean() < 0.4
    assert np.corrcoef(x[:, 200:].ravel(), y[:, 200:].ravel())[0, 1] > 0.85
    scores = sbridge.evaluate(bridge)["comparisons"][0]["scores"]
    assert scores["bridge"]["energy_distance"] < scores["no change"]["energy_distance"] / 3


def test_pairs_of_counts_are_kept_exactly():
    b = A.assign(cloud=A.cloud + 1)
    assert (sbridge.fit(A, b, paired=True).translate(A).cloud == b.cloud).mean() > 0.98


def test_few_wide_rows_get_the_targets_spread():
    a, b = np.random.default_rng(0).normal(size=(2, 30, 250))
    assert sbridge.fit(a, b).translate(a).std(0).mean() == pytest.approx(b.std(0).mean(), rel=0.04)


def test_pairs_cannot_be_smoothed():
    with pytest.raises(sbridge.InputError, match="partners"):
        fit(A, B, paired=True, smoothing=1)


@pytest.mark.parametrize("code", [-999, -99.9, 1e20, -32768, -4321])
@pytest.mark.parametrize("sigma", [None, 0.5])
def test_a_code_that_the_fit_never_saw_counts_as_missing(code, sigma, caplog):
    a, b = np.random.default_rng(0).normal([[[0]], [[3]]], 1, (2, 300, 2))
    bridge, x = fit(a, b, sigma=sigma), a.copy()
    x[:40, 0] = code
    y, clean = (bridge.translate(rows, ode=True) for rows in (x, a))
    assert abs(y[:40, 0] - 3).max() < 4 and y[:40, 0].std() > 0.5 and x[0, 0] == code
    assert spearmanr(y[:40, 1], a[:40, 1])[0] > 0.9 and np.allclose(y[40:], clean[40:], atol=1e-4)
    assert "40 cells" in caplog.text and "far outside" not in caplog.text


def test_far_values_among_neighbours_and_small_counts_are_no_codes():
    codes = Codes(Frame(PLAIN, PLAIN, PLAIN, 1.0), "source", {"low": [15, 0], "high": [25, 1]})
    x = np.array([[-9.9, 14], [-9.9, 14], [-8.4, 0], [-999, 1], [20, 0]])
    assert np.argwhere(codes.found(x)).tolist() == [[3, 0]]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_results_have_the_decimals_of_the_target_and_its_sums(kind):
    rng = np.random.default_rng(0)
    a = np.c_[rng.normal(size=(400, 2)), rng.dirichlet([2, 2, 2], 400)]
    shares = rng.multinomial(100, [0.2, 0.3, 0.5], 400) / 100
    b = np.c_[rng.normal(280, 5, 400).round(1), rng.normal(size=400), shares].astype(kind)
    y = fit(a, b).translate(a)
    assert (y[:, 0] == y[:, 0].round(1)).all() and len(np.unique(y[:, 0])) > 100
    assert (y[:, 2:] == y[:, 2:].round(2)).all() and np.allclose(y[:, 2:].sum(1), 1)
    assert (y[:, 1] != y[:, 1].round(6)).mean() > 0.9


def test_the_cheapest_results_are_about_as_cheap_as_the_targets():
    rng = np.random.default_rng(0)
    a, b = (
        pd.DataFrame({"price": 300 + rng.gamma(0.9, 3000, n), "size": rng.normal(size=n)})
        for n in (900, 150)
    )
    assert sbridge.fit(a, b).translate(a, draws=4).price.min() > 200
