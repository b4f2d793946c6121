"""Default fits on as few rows as users have."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import runs

import sbridge
from sbridge.benchmarks.accuracy import samples
from sbridge.benchmarks.problems import Bends, Mixture, Product
from sbridge.benchmarks.scoring import conditional_error
from sbridge.core import VectorDrift
from sbridge.engine.rows import RealRows
from sbridge.methods.gaussian import gaussian_bridge


@pytest.mark.parametrize(("kind", "most"), [(Mixture, 0.2), (Product, 0.5), (Bends, 0.8)])
def test_500_rows_give_far_less_error_than_the_gaussian_bridge(kind, most):
    problem, rng = kind(6, 0.3, 5), np.random.default_rng(0)
    x0, x1 = samples(problem, 5, 500)
    ours, plain = (
        conditional_error(problem, translate, 40, 200)
        for translate in (
            sbridge.fit(x0, x1, sigma=0.3**0.5).translate,
            lambda x: gaussian_bridge(x, x0, x1, 1, 0.3, rng),
        )
    )
    assert ours < most * plain


def test_what_held_out_rows_do_not_bear_out_is_faded(monkeypatch):
    problem = Bends(24, 0.5, 2)
    x0, x1 = samples(problem, 2, 1500)
    bridge = sbridge.fit(x0, x1, sigma=0.5**0.5, seed=2)
    factor = bridge.run.records(1)[-1]["metrics"]["trust/forward"]
    faded = conditional_error(problem, bridge.translate, 40, 200)
    learnt = VectorDrift.learnt
    monkeypatch.setattr(VectorDrift, "learnt", lambda *given: learnt(*given) / factor)
    assert faded < 0.9 * conditional_error(problem, bridge.translate, 40, 200)


@pytest.mark.parametrize("peaks", [0, 6])
def test_100_rows_are_not_memorised_however_long_the_fit(peaks, tmp_path):
    rng = np.random.default_rng(0)
    a, new, b, real = (rng.normal(size=(n, 30)) for n in (100, 500, 100, 500))
    for x in (b, real):
        x[::2, 0] += peaks
    sbridge.fit(a, b, run=tmp_path, mlflow="off")
    moved = sbridge.resume(tmp_path, rounds=18, mlflow="off").translate(new)
    assert np.median(cdist(moved, b).min(1)) > 0.95 * np.median(cdist(real, b).min(1))
    assert np.mean(np.abs(moved[:, 0] - 3) < 0.7) < 0.07  # a Gaussian puts 0.17 between the peaks


def test_between_gaussians_nothing_is_trained_unless_asked():
    steps = [
        sbridge.fit(runs.SOURCE, runs.TARGET, **asked).run.record(2)["steps"]
        for asked in ({}, {"rounds": 2})
    ]
    assert steps[0] == 2 < steps[1]


def test_rounds_that_are_added_to_an_idle_fit_train(tmp_path):
    idle = sbridge.fit(runs.SOURCE, runs.TARGET, run=tmp_path, mlflow="off")
    before, more = idle.translate(runs.SOURCE), idle.problem.recipe.rounds + 2
    after = sbridge.resume(tmp_path, rounds=more, mlflow="off").translate(runs.SOURCE)
    assert 1e-4 < np.abs(after - before).mean() < 0.1


def test_copies_of_rows_do_not_get_them_memorised():
    rng = np.random.default_rng(0)
    a, b, new, real = (rng.normal(size=(n, 20)) for n in (100, 100, 500, 500))
    moved = sbridge.fit(a.repeat(3, 0), b.repeat(3, 0)).translate(new)
    assert np.median(cdist(moved, b).min(1)) > 0.95 * np.median(cdist(real, b).min(1))


def test_rows_keep_their_places_when_each_condition_has_few():
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 80, (3, 250, 1)) / 20
    a, b, new = rng.normal(size=(3, 250, 8))
    b, wanted = (x + (age - 2.5) ** 2 for x, age in ((b, ages[1]), (new, ages[2])))
    bridge = sbridge.fit(a, b, conditions=(ages[0], ages[1]))
    assert np.mean((bridge.translate(new, condition=ages[2]) - wanted) ** 2) < 0.25


def test_a_straight_effect_of_the_condition_is_not_made_worse_by_training():
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 80, (3, 250, 1)) / 50
    a, b, new = rng.normal(size=(3, 250, 8)) + ages
    default, base = (
        sbridge.fit(a, b + 1, conditions=(ages[0], ages[1]), set=settings)
        for settings in ({}, {"train.lr": 1e-12, "train.steps": 1})
    )
    ours, plain = (
        np.mean((bridge.translate(new, condition=ages[2]) - new - 1) ** 2)
        for bridge in (default, base)
    )
    assert ours < 1.05 * plain


def test_a_curve_between_two_of_many_columns_is_kept():
    rng = np.random.default_rng(0)
    (a, b), new = rng.normal(size=(2, 400, 30)), rng.normal(size=(2000, 30))
    b[:, 1] = b[:, 0] ** 2 + 0.2 * b[:, 1]
    moved = sbridge.fit(a, b).translate(new)
    assert np.median(np.abs(moved[:, 1] - moved[:, 0] ** 2)) < 0.3  # real 0.13, Gaussian 1.1
    assert np.mean(moved[:, 2:] * new[:, 2:]) > 0.9


def test_a_plan_that_the_laws_changed_resumes_to_the_same_bits(tmp_path):
    with pytest.raises(runs.Crash), runs.after_rounds(None, runs.crash):
        runs.fit(tmp_path, coupling__block=None)
    run = sbridge.resume(tmp_path, mlflow="off", threads=1, precision="float32").run
    assert run.record(0)["choices"] == {"coupling.start": "copula"}
    assert runs.bits(tmp_path) == runs.unbroken(coupling__block=None)


def test_weights_decide_how_often_rows_are_drawn_and_where_results_land():
    rng, upper = np.random.default_rng(0), np.arange(600) % 2
    target = rng.normal(8 * upper, 1)[:, None]
    bridge = sbridge.fit(
        rng.normal(size=(600, 1)), target, sigma=1, weights=(None, 1 + 3.0 * upper)
    )
    drawn = RealRows(bridge.run, bridge.problem).draw("target", 5000, rng).values
    assert np.mean(drawn > np.mean([drawn.min(), drawn.max()])) == pytest.approx(0.8, abs=0.02)
    assert np.mean(bridge.translate(rng.normal(size=(5000, 1))) > 4) == pytest.approx(0.8, abs=0.04)
