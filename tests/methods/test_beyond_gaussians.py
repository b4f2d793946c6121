"""Couplings that the Gaussian base does not give, so that only a working loop can pass."""

from functools import cache

import numpy as np
import pytest
from support.fits import FORWARD_ONLY, MIXTURE, SMALL, with_blocks

import sbridge
from sbridge.benchmarks.problems import Mixture
from sbridge.benchmarks.scoring import path_kl

PROBLEM = Mixture(2, 2, 0)
ITERATING = SMALL | {
    "smoothing": 0,  # with no laws there are no branches, which would hold the answer already
    "rounds": 12,
    "train.steps": 50,
    "train.batch": 1024,
    "network.width": 32,
    "network.depth": 2,
    "coupling.shard": 8192,
    "coupling.warmup": 0.2,
    "coupling.anchor": 0,
}
ONE_PHASE = ITERATING | {"coupling.warmup": None, "coupling.anchor": None, "train.reverse": False}
INDEPENDENT = {"coupling.start": "independent"}
CASES = {
    "bm2": ("bm2", ITERATING | INDEPENDENT),
    "imf": ("imf", ITERATING | INDEPENDENT),
    "ipf": ("ipf", ITERATING),
    "alpha-dsbm": ("alpha-dsbm", ITERATING | INDEPENDENT),
    "sf2m": ("sf2m", ONE_PHASE),
    "mixture": ("bridge-matching", MIXTURE),
    "one phase": ("bridge-matching", ONE_PHASE),
    "untrained": ("bm2", ITERATING | {"rounds": 1, "train.steps": 1, "train.lr": 1e-9}),
}


@cache
def errors(case):
    """The squared error of E[x1 | x0], and the path KL."""
    (method, settings), rng = CASES[case], np.random.default_rng(0)
    ends = PROBLEM.source(20_000, rng), PROBLEM.target(20_000, rng)
    bridge = sbridge.fit(
        *ends, method=method, sigma=PROBLEM.eps**0.5, set=with_blocks(method, settings)
    )
    x = ends[0][:2000]
    missed = ((bridge.drift(x, 0) - PROBLEM.drift(x, 0)) ** 2).sum(1).mean()
    return missed, path_kl(PROBLEM, bridge.drift)


@pytest.mark.parametrize("case", ["bm2", "imf", "ipf", "alpha-dsbm", "sf2m", "mixture"])
def test_the_bridge_is_found_where_one_phase_and_the_base_both_miss_it(case):
    assert errors(case)[0] < min(errors("one phase")[0], errors("untrained")[0]) / 3
    assert errors(case)[1] < errors("untrained")[1] / 8


def test_path_kl_of_a_constant_error():
    off = path_kl(PROBLEM, lambda x, t: PROBLEM.drift(x, t) + np.array([3, 4]))
    assert off == pytest.approx(25 / (2 * PROBLEM.eps))


@pytest.mark.parametrize("method", ["ot-cfm", "rectified-flow", "ddib"])
def test_a_deterministic_method_in_one_dimension_is_the_monotone_map(method):
    x0, z, new = np.random.default_rng(0).standard_normal((3, 5000, 1))
    bridge = sbridge.fit(
        x0, np.exp(z / 2), method=method, set=with_blocks(method, SMALL | {"coupling.shard": 8192})
    )
    assert np.abs(bridge.translate(new) - np.exp(new / 2)).mean() < 0.04  # a line errs by 0.13


@pytest.mark.parametrize("method", ["augmented", "ddbm"])
def test_seeing_the_origin_keeps_pairs_that_no_markov_drift_can(method):
    x0, new = np.random.default_rng(0).uniform(-2, 2, (2, 5000, 1))
    bridge = sbridge.fit(x0, np.cos(2 * x0), method=method, paired=True, set=FORWARD_ONLY)
    assert np.abs(bridge.translate(new) - np.cos(2 * new)).mean() < 0.15  # a line errs by 0.6
