"""From N(-30, 1) to N(50, 1), where each method's theory gives the coupling."""

from functools import cache

import numpy as np
import pytest
from support.fits import FORWARD_ONLY, MIXTURE, SMALL, TINY, with_blocks, wrong_base

import sbridge
from sbridge.benchmarks.methods import MEANS, fit_gaussians, moments, predicted_covariance, standard
from sbridge.errors import InputError
from sbridge.methods.table import METHODS

TOLERANCE = 0.04
GOLDEN, BRIDGE_MATCHED = 0.618, 0.546
INDEPENDENT = {"coupling.start": "independent", "coupling.anchor": 0}
ITERATING = SMALL | {"rounds": 8, "train.steps": 40, "coupling.warmup": 0.25}
LONGER = {"rounds": 8, "train.steps": 125}  # for drifts far from the base, or mixed later
CASES = {
    "bm2": (ITERATING | INDEPENDENT, GOLDEN),
    "imf": (ITERATING | INDEPENDENT, GOLDEN),
    "ipf": (ITERATING | {"train.steps": 80}, GOLDEN),
    "alpha-dsbm": (ITERATING | INDEPENDENT, GOLDEN),
    "bridge-matching": (SMALL | LONGER, BRIDGE_MATCHED),
    "augmented": (SMALL, -0.6),
    "sf2m": (FORWARD_ONLY, GOLDEN),
    "ot-cfm": (FORWARD_ONLY, 1),
    "rectified-flow": (FORWARD_ONLY, 1),
    "interpolant": (FORWARD_ONLY | {"reference.kind": "trigonometric"}, BRIDGE_MATCHED),
    "i2sb": (FORWARD_ONLY | LONGER, 0.430),
    "ddbm": (FORWARD_ONLY, -0.6),
    "aligned": (FORWARD_ONLY | LONGER, 0.432),
    "feedback": (FORWARD_ONLY, -GOLDEN),
    "diffusion": (FORWARD_ONLY, 0),
    "sdedit": (FORWARD_ONLY, 0.49),
    "ddib": (SMALL, 1),
}


@cache
@wrong_base()
def fitted(method):
    return fit_gaussians(method, 20_000, set=with_blocks(method, CASES[method][0]))[0]


@pytest.mark.parametrize("method", METHODS)
def test_the_marginal_and_the_coupling_are_those_of_the_theory(method):
    bridge, covariance = fitted(method), CASES[method][1]
    assert predicted_covariance(bridge.problem.recipe) == pytest.approx(covariance, abs=1e-3)
    for reverse in {False, bridge.problem.recipe.train.reverse}:
        # The first-order sampler spends half of the tolerance, leaving less for sampling noise.
        found = moments(bridge, reverse, 50_000 if method == "i2sb" else 30_000)
        assert found == pytest.approx([0, 1, covariance], abs=TOLERANCE)


@pytest.mark.parametrize(("method", "c"), [("bridge-matching", 0), ("bm2", GOLDEN)])
@pytest.mark.parametrize("t", [0.25, 0.6])
def test_the_two_drifts_sum_to_the_score(method, c, t):
    y, shift = standard(200, np.random.default_rng(0)), MEANS[1] - MEANS[0]
    u, v = (fitted(method).drift(y + MEANS[0] + t * shift, t, reverse=r) for r in (False, True))
    variance = 1 + t * (1 - t) * (2 * c - 1)
    assert np.abs(u - shift - y * (c - 1 + t * (1 - 2 * c)) / variance).mean() < 0.06
    assert np.abs(u + v + y / variance).mean() < 0.08


@pytest.mark.parametrize("noise", [0, 0.5, 2])
@pytest.mark.parametrize("reverse", [False, True])
def test_another_level_of_noise_changes_only_the_coupling(noise, reverse):
    how = {"noise": noise} if noise else {"ode": True}
    found = moments(fitted("bridge-matching"), reverse, 30_000, **how)
    assert found == pytest.approx([0, 1, BRIDGE_MATCHED ** (noise**2)], abs=TOLERANCE)


@pytest.mark.parametrize("method", ["augmented", "ddbm"])
def test_the_flow_given_the_origin_keeps_the_pairs(method):
    assert moments(fitted(method), ode=True) == pytest.approx([0, 1, -0.6], abs=TOLERANCE)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_trajectory_follows_one_path(reverse):
    x = standard(30_000, np.random.default_rng(0)) + MEANS[reverse]
    t = np.array([1, 0.3, 0, 0.7])
    states = fitted("bm2").translate(x, time=t.tolist(), reverse=reverse)[..., 0]
    assert (states[0 if reverse else 2] == x[:, 0]).all()
    assert states.mean(1) == pytest.approx(np.interp(t, (0, 1), MEANS), abs=TOLERANCE)
    weights = np.stack([1 - t, t], 1)
    expected = weights @ [[1, GOLDEN], [GOLDEN, 1]] @ weights.T
    expected += np.minimum.outer(t, t) - np.outer(t, t)
    assert np.cov(states) == pytest.approx(expected, abs=TOLERANCE)


@wrong_base()
def test_after_a_reflow_paths_are_straight_and_one_step_is_enough():
    x0, x1 = (standard(5000, np.random.default_rng(seed)) for seed in (0, 1))
    bridge = sbridge.fit(x0, 5 + 2 * x1, method="rectified-flow", set=FORWARD_ONLY)
    assert np.abs(x0 + bridge.drift(x0, 0) - (5 + 2 * x0)).mean() < 0.08


def test_ddib_comes_back_to_its_start():
    x = standard(500, np.random.default_rng(0)) + MEANS[0]
    back = fitted("ddib").translate(fitted("ddib").translate(x), reverse=True)
    assert back == pytest.approx(x, abs=0.005)


@pytest.mark.parametrize("sign", [0, 1, -1], ids=["independent", "equal", "opposite"])
@wrong_base(4)
def test_a_potential_finds_the_bridge_from_any_coupling(sign, monkeypatch):
    def partners(self, rows, end, rng):
        return rows, rows.holding(sign * rows.values)

    if sign:
        monkeypatch.setattr("sbridge.engine.rows.RealRows.partners", partners)
    settings = MIXTURE | {"network.width": 1}
    bridge = fit_gaussians("bridge-matching", 20_000, set=settings)[0]
    assert moments(bridge, steps=1) == pytest.approx([0, 1, GOLDEN], abs=TOLERANCE)
    halfway = bridge.translate(standard(30_000, np.random.default_rng(0)) + MEANS[0], time=0.5)
    assert halfway.var() == pytest.approx(0.75 + GOLDEN / 2, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("method", "how", "reason"),
    [
        ("bm2", {"time": 1.5}, "from 0 .* to 1"),
        ("bm2", {"time": float("nan")}, "from 0 .* to 1"),
        ("bm2", {"draws": 0}, "draws"),
        ("bm2", {"steps": 0}, "steps"),
        ("bm2", {"noise": -1}, "noise"),
        ("bm2", {"noise": 1, "ode": True}, "one of them"),
        ("bm2", {"time": [0, 1], "draws": 2}, "cannot be combined"),
        ("sf2m", {"reverse": True}, "one direction only"),
        ("sf2m", {"ode": True}, "one direction only"),
        ("ddbm", {"noise": 0.5}, "no other level"),
        ("ot-cfm", {"noise": 0.5}, "no other level"),
        ("ddib", {"time": 0.5}, "no times between"),
    ],
)
def test_what_a_model_cannot_do_is_refused(method, how, reason):
    with pytest.raises(InputError, match=reason):
        fitted(method).translate(np.zeros((3, 1)), **how)


def test_a_drift_that_needs_more_or_does_not_exist_is_refused():
    x = np.zeros((3, 1))
    with pytest.raises(InputError, match="origin is needed"):
        fitted("ddbm").drift(x, 0.5)
    with pytest.raises(InputError, match="no one drift"):
        fitted("ddib").drift(x, 0)
    with pytest.raises(InputError, match="use translate"):
        fitted("bm2").sample(3)


def test_aligned_is_bridge_matching_on_pairs():
    """Whatever its penalty, the paper's second network leaves that as the best drift."""
    x = np.random.default_rng(0).standard_normal((100, 2))
    ours, plain = (
        sbridge.fit(x, -x, method=name, paired=True, rounds=1, set=TINY).translate(x)
        for name in ("aligned", "bridge-matching")
    )
    assert (ours == plain).all()
