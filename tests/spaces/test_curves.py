"""What holds of a column's curve and support, whatever the column."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from sbridge.spaces.bundle import Bundle
from sbridge.spaces.curve import Curve, strays
from sbridge.spaces.support import Support

LAWS = {
    "normal": lambda rng, n: rng.normal(1, 2, n),
    "log-normal": lambda rng, n: rng.lognormal(0, 2, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "rain": lambda rng, n: (rng.random(n) > 0.4) * rng.gamma(0.8, 7, n),
    "capped": lambda rng, n: np.minimum(rng.normal(95, 12, n), 100),
    "counts": lambda rng, n: rng.poisson(3, n).astype(float),
    "flag": lambda rng, n: (rng.random(n) < 0.2).astype(float),
    "two peaks": lambda rng, n: rng.normal(size=n) + 100 * (rng.random(n) < 0.3),
    "constant": lambda rng, n: np.full(n, 7.0),
}
quick = settings(max_examples=60, deadline=None, derandomize=True)


def enter(curve, x, rng=None):
    return Bundle({0: curve}).enter(x, rng)


def leave(curve, z):
    return Bundle({0: curve}).leave(z)


@st.composite
def columns(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    return np.sort(LAWS[draw(st.sampled_from(list(LAWS)))](rng, draw(st.integers(10, 2000))))


@quick
@given(columns())
def test_values_enter_in_order_and_come_back(x):
    curve, usual = Curve.fit(x, 128), x[~strays(x)]
    z = enter(curve, usual, np.random.default_rng(0))
    assert leave(curve, z) == pytest.approx(usual, rel=1e-9, abs=1e-9)
    assert (np.diff(enter(curve, usual)) >= 0).all() and abs(z).max() < 4


@quick
@given(columns(), st.integers(-12, 12), st.sampled_from([0, -40, 273.15]))
def test_units_do_not_change_a_score(x, power, offset):
    other = (x + offset) * 10.0**power
    found, expected = (enter(Curve.fit(v, 128), v, np.random.default_rng(0)) for v in (other, x))
    assert found == pytest.approx(expected, abs=1e-6)


@quick
@given(columns())
def test_any_result_is_confined_to_what_the_values_show(x):
    support = Support.fit([x], (1,), {})
    assert (support.confine(x[:, None])[:, 0] == x).all()
    y = support.confine(np.linspace(-1e3, 1e3, 101)[:, None] + 0.3)
    assert x[0] < 0 or (y.min() >= 0 and (y.min() > 0) == (x[0] > 0))
    assert (x % 1).any() or not (y % 1).any()


@pytest.mark.parametrize("law", LAWS)
def test_normal_scores_leave_with_the_law_of_the_values(law):
    rng = np.random.default_rng(0)
    x = np.sort(LAWS[law](rng, 5000))
    y = leave(Curve.fit(x, 128), rng.normal(size=20_000))
    assert ks_2samp(x, y).statistic < 0.02
    assert law != "two peaks" or not ((y > 10) & (y < 90)).any()


@pytest.mark.parametrize("fills", [[-9999], [-9999] * 80, [-9999] * 9 + [1e20] * 30, [1e6, -3e5]])
def test_fill_values_are_no_part_of_the_curve(fills):
    x = np.sort(np.random.default_rng(0).normal(size=1000))
    spoiled = Curve.fit(np.sort(np.r_[x, fills]), 128)
    assert (enter(spoiled, x) == enter(Curve.fit(x, 128), x)).all()
    assert abs(enter(spoiled, np.array(fills, float))).max() < 4


@pytest.mark.parametrize(
    ("far", "is_code"), [(-99.9, True), (-999, True), (-97, False), (99, False)]
)
def test_repeated_nines_need_only_a_narrow_gulf(far, is_code):
    x = np.sort(np.r_[np.random.default_rng(0).normal(10, 8, 500), [far] * 50])
    assert (strays(x) == (is_code & (x == far))).all()


def test_an_edge_that_is_no_bound_goes_on():
    x = np.sort(np.random.default_rng(0).normal(0, 5, 1000))
    warmer = leave(Curve.fit(x / 2, 128), enter(Curve.fit(x, 128), x + 40))
    assert Support.fit([x / 2], (1,), {}).confine(warmer[:, None])[:, 0] == pytest.approx(
        x / 2 + 20
    )


def test_each_column_of_a_bundle_follows_its_own_curve():
    rng = np.random.default_rng(0)
    x = np.c_[rng.poisson(1, 200), rng.normal(size=200), np.ones(200), rng.gamma(1, 1, 200)]
    curves = {j: Curve.fit(np.sort(x[:, j]), 128) for j in (3, 0, 2)}
    z = Bundle(curves).enter(x)
    assert (z[:, 1] == x[:, 1]).all() and Bundle(curves).leave(z) == pytest.approx(x)
    assert all((z[:, j] == enter(curve, x[:, j])).all() for j, curve in curves.items())
    assert z[:, 3] == pytest.approx(np.interp(x[:, 3], curves[3].values, curves[3].scores))
