"""Bridges under dX = f X dt + g dW, against the formulas of that process itself."""

from functools import cache

import numpy as np
import pytest
from scipy.integrate import quad
from support.fits import SMALL, wrong_base

import sbridge
from sbridge.benchmarks.methods import standard

SIGMA, MEANS, SPREADS = 1.2, np.array([-3.0, 5.0]), np.array([1.0, 1.5])
REFERENCES = {
    "rising": ({"schedule": [0.3, 1.8]}, lambda t: 0, lambda t: 0.3 + 1.5 * t),
    "ve": ({"kind": "ve"}, lambda t: 0, lambda t: np.exp(2 * (t - 1))),
    "vp": ({"kind": "vp"}, lambda t: -0.1 - 1.8 * t, lambda t: np.sqrt(0.2 + 3.6 * t)),
    "ou": ({"kind": "ou", "rate": 1}, lambda t: -1, lambda t: 1),
}
CASES = [("bm2", "rising"), ("imf", "ve"), ("imf", "vp"), ("bm2", "ou")]


@cache
@wrong_base()
def fitted(method, name):
    rng = np.random.default_rng(0)
    ends = [
        mean + spread * standard(20_000, rng) for mean, spread in zip(MEANS, SPREADS, strict=True)
    ]
    settings = SMALL | {"rounds": 6, "train.steps": 40, "coupling.anchor": 0}
    settings |= {"coupling.start": "independent", "coupling.warmup": 0.2}
    reference = REFERENCES[name][0]
    return sbridge.fit(*ends, method=method, sigma=SIGMA, reference=reference, set=settings)


class Truth:
    """The joint normal law of (x0, xt, x1)."""

    def __init__(self, name, t):
        _, f, g = REFERENCES[name]

        def alpha(t):
            return np.exp(quad(f, 0, t)[0])

        rho, whole = (quad(lambda s: (SIGMA * g(s) / alpha(s)) ** 2, 0, end)[0] for end in (t, 1))
        eps, r, now, last = alpha(1) * whole, rho / whole, alpha(t), alpha(1)
        c = np.sqrt(SPREADS.prod() ** 2 + eps**2 / 4) - eps / 2
        weights = np.array([[1, 0], [now * (1 - r), now * r / last], [0, 1]])
        self.mean = weights @ MEANS
        self.covariance = weights @ [[SPREADS[0] ** 2, c], [c, SPREADS[1] ** 2]] @ weights.T
        self.covariance[1, 1] += now**2 * whole * r * (1 - r)
        pull = (SIGMA * g(t) / now) ** 2
        self.drifts = (
            lambda x: f(t) * x + pull * (now / last * self.end(2, x) - x) / (whole - rho),
            lambda x: -f(t) * x + pull * (now * self.end(0, x) - x) / rho,
        )

    def end(self, index, x):
        slope = self.covariance[index, 1] / self.covariance[1, 1]
        return self.mean[index] + slope * (x - self.mean[1])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("method", "name"), CASES)
def test_the_path_has_the_law_of_the_bridge(method, name, reverse):
    x = MEANS[int(reverse)] + SPREADS[int(reverse)] * standard(30_000, np.random.default_rng(1))
    states = fitted(method, name).translate(x, time=[0, 0.3, 1], reverse=reverse)[..., 0]
    truth = Truth(name, 0.3)
    spreads = np.sqrt(np.diag(truth.covariance))
    assert np.abs((states.mean(1) - truth.mean) / spreads).max() < 0.04
    assert np.abs((np.cov(states) - truth.covariance) / np.outer(spreads, spreads)).max() < 0.04
    stopped = fitted(method, name).translate(x, time=0.3, reverse=reverse)
    assert stopped.var() == pytest.approx(truth.covariance[1, 1], rel=0.04)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("t", [0.3, 0.7])
@pytest.mark.parametrize(("method", "name"), CASES)
def test_the_drift_is_that_of_the_bridge(method, name, t, reverse):
    truth = Truth(name, t)
    x = truth.mean[1] + truth.covariance[1, 1] ** 0.5 * standard(300, np.random.default_rng(1))
    found = fitted(method, name).drift(x, t, reverse=reverse)
    assert np.abs(found - truth.drifts[reverse](x)).mean() < 0.1
