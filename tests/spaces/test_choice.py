"""Which space rows get, before any training."""

import json

import numpy as np
import pandas as pd
import pytest

from sbridge.benchmarks.problems import Mixture
from sbridge.data.rows import Rows
from sbridge.plan.noise import least_noise
from sbridge.plan.problem import Problem
from sbridge.verbs.prepare import make_job, prepare


def problem_of(a, b, **options):
    """As a run stores it."""
    header = prepare(make_job(a, b, options), a, b).header()
    return Problem.from_header(json.loads(json.dumps(header, allow_nan=False)))


def normal(seed, *spreads):
    return np.random.default_rng(seed).normal(size=(600, len(spreads))) * spreads


def pixels(seed):
    rng = np.random.default_rng(seed)
    return rng.random((600, 40)) * (rng.random((600, 40)) < np.linspace(0, 0.8, 40))


def rare_cluster(seed):
    return normal(seed, 1, 1) + 60 * (np.arange(600) < 20)[:, None]


RNG, KNOWN = np.random.default_rng(0), Mixture(2, 0.1, 1)
EUCLIDEAN = {
    "components": [normal(seed, *10 / np.arange(1, 31) ** 0.7) for seed in (0, 1)],
    "pixels": [pixels(0), pixels(1)],
    "clusters": [KNOWN.source(600, RNG), KNOWN.target(600, RNG)],
    "rare cluster": [rare_cluster(0), rare_cluster(1)],
}


@pytest.mark.parametrize("sigma", [None, 0.3])
@pytest.mark.parametrize("kind", EUCLIDEAN)
def test_well_behaved_arrays_keep_their_geometry(kind, sigma):
    a, b = EUCLIDEAN[kind]
    found, plain = (problem_of(a, b, sigma=sigma, scale=s).frame for s in (None, "shared"))
    assert found.unit == plain.unit
    assert (found.enter("source", Rows(a)).values == plain.enter("source", Rows(a)).values).all()


@pytest.mark.parametrize("names", [["var1", "var2"], ["PC1", "PC2"], ["heat", "rain"]])
def test_names_do_not_choose_the_space(names):
    def scale(spread, sigma):
        a, b = (pd.DataFrame(normal(seed, 1, spread), columns=names) for seed in (0, 1))
        return problem_of(a, b, sigma=sigma).recipe.scale

    assert [scale(2, None), scale(2, 0.3), scale(1e6, 0.3)] == ["quantiles", "robust", "quantiles"]


@pytest.mark.parametrize("sigma", [None, 0.3])
@pytest.mark.parametrize("fault", ["fill", "codes", "outlier", "Cauchy"])
def test_a_wild_column_does_not_shrink_the_rest(fault, sigma):
    a, b = normal(0, 2, 2, 2), normal(1, 2, 2, 2)
    if fault == "Cauchy":
        a[:, 0] = np.random.default_rng(2).standard_cauchy(600)
    elif fault == "outlier":
        a[0, 0] = 100
    else:
        a[: 1 if fault == "fill" else 40, 0] = -9999
    frame = problem_of(a, b, sigma=sigma).frame
    assert frame.unit == pytest.approx(2, rel=0.15)
    assert frame.enter("source", Rows(a), RNG).values.std(0) == pytest.approx(1, abs=0.3)


def test_a_rare_flag_beside_a_wide_column_is_in_other_units():
    a, b = (np.c_[normal(seed, 1) > 1.6, normal(seed + 2, 100)] for seed in (0, 1))
    assert problem_of(a, b).recipe.scale == "quantiles"


def test_wide_noise_shows_no_directions():
    a, b = normal(0, *[1] * 1000)[:100], normal(1, *[2] * 1000)[:100]
    assert problem_of(a, b).bridged.width == 2


def test_the_default_sigma_is_as_small_as_the_rows_support():
    def share(a, b):
        frame = prepare(make_job(a, b, {}), a, b).problem.frame
        return least_noise(frame, a.shape[1], len(a))

    def plain(*spreads):
        return share(normal(0, *spreads), normal(1, *spreads))

    assert plain(1, 1) < plain(*[1] * 8) < plain(*[1] * 60) <= 0.3
    assert plain(*[1] * 59, 0.2) < 0.1
    assert share(*EUCLIDEAN["clusters"]) > 3 * plain(1, 1)


def test_real_rows_come_back_from_a_run_on_the_values_that_they_share():
    frame = problem_of(*EUCLIDEAN["pixels"]).frame
    x = EUCLIDEAN["pixels"][1]
    back = frame.leave("target", frame.enter("target", Rows(x))).values
    assert ((back == 0) == (x == 0)).all() and back == pytest.approx(x, abs=1e-6)


def test_batches_that_only_moved_ask_for_no_noise_to_split_clusters():
    batch = np.arange(600) % 3
    a, b = normal(0, 1, 1, 1), normal(1, 1, 1, 1) + 6 * np.eye(3)[batch]
    a, b = (pd.DataFrame(x, columns=[*"xyz"]).assign(batch=batch) for x in (a, b))
    assert problem_of(a, b, within="batch").recipe.sigma < 0.1
