"""Samplers with exact drifts between unit normals, at sigma = 1."""

import numpy as np
import pytest
import torch

from sbridge.core import samplers
from sbridge.core.base import GaussianBase, Moments
from sbridge.core.drift import Drift
from sbridge.core.paths import Interpolant

GOLDEN = (5**0.5 - 1) / 2
BRIDGE_MATCHED = np.exp(-np.pi / 27**0.5)


def brownian(t, later):
    return later - t


def markov_drift(c):
    return lambda x, t: x * (c - 1 + t * (1 - 2 * c)) / (1 + t * (1 - t) * (2 * c - 1))


def even(steps, first=0):
    return np.linspace(first, 1, steps + 1).tolist()


@pytest.fixture
def law(monkeypatch):
    """Runs a linear sampler without sampling error.

    A state is its coefficients on the start and on each draw of noise, so dot products of states
    are covariances.
    """

    def run(sampler):
        units = iter(torch.eye(600, dtype=torch.float64))
        monkeypatch.setattr(samplers, "normal_like", lambda x, stream: next(units))
        return torch.stack(list(sampler(next(units)))).numpy()

    return run


def errors(end, covariance):
    return np.abs([end @ end - 1, end[0] - covariance])


def order(error_with):
    return np.log2(error_with(64).sum() / error_with(128).sum())


@pytest.mark.parametrize(("c", "result"), [(0, BRIDGE_MATCHED), (GOLDEN, GOLDEN)])
def test_heun_is_of_order_two(law, c, result):
    def error_with(steps):
        states = law(lambda x: samplers.heun(markov_drift(c), x, even(steps), brownian, None))
        return errors(states[-1], result)

    assert order(error_with) == pytest.approx(2, abs=0.1)
    assert error_with(16).max() < 0.005


def test_heun_is_exact_for_the_linear_part_of_a_bridge(law):
    def growth(t, later):
        return torch.tensor((1 - later + later * GOLDEN) / (1 - t + t * GOLDEN))

    states = law(
        lambda x: samplers.heun(lambda x, t: 0 * x, x, [0, 0.3, 1], brownian, None, growth)
    )
    assert errors(states[-1], GOLDEN).max() < 1e-6


def test_the_posterior_sampler_is_of_order_one_and_falls_short_in_variance(law):
    def end(steps):
        drift = markov_drift(GOLDEN)
        return law(lambda x: samplers.posterior(drift, x, even(steps), brownian, None))[-1]

    assert order(lambda steps: errors(end(steps), GOLDEN)) == pytest.approx(0.9, abs=0.15)
    assert end(16) @ end(16) < 0.9


def test_a_known_end_gives_the_bridge_on_any_grid(law):
    t = np.array([0.07, 0.5, 0.6, 1])
    states = law(lambda x: samplers.pinned(x, -2 * x, [0, *t], brownian, None))
    assert states[:, 0] == pytest.approx(1 - 3 * t)
    noise = states[:, 1:] @ states[:, 1:].T
    assert noise == pytest.approx(np.minimum.outer(t, t) - np.outer(t, t))


def gaussian_drift(start, finish, eps):
    """An untrained drift is the Gaussian bridge between its ends' moments."""
    base = GaussianBase(len(start), 0, rotated=True)
    base.fit(*(Moments(torch.zeros(1, len(cov)), cov) for cov in (start, finish)), eps)
    return BaseAlone(base, torch.nn.Identity(), Interpolant(eps)).given(None, start)


class BaseAlone(Drift):
    def residual(self, y, at, context):
        return torch.zeros_like(y)


@pytest.mark.parametrize("level", [0, 0.5, 2])
@pytest.mark.parametrize("thin", ["neither", "start", "finish"])
@torch.no_grad()
def test_any_level_of_noise_keeps_the_marginal_of_a_thin_end(level, thin):
    stream, eps = torch.Generator().manual_seed(0), 0.1
    roots = {end: torch.randn(4, 4, generator=stream).double() / 2 for end in ("start", "finish")}
    if thin in roots:
        roots[thin] *= torch.tensor([1, 1, 1e-3, 0])
    start, finish = (root.T @ root for root in roots.values())
    drifts = gaussian_drift(start, finish, eps), gaussian_drift(finish, start, eps)
    x = torch.randn(40_000, 4, generator=stream) @ roots["start"].float()
    grid = Interpolant(eps).grid(30 * max(1, level**2))
    *_, y = samplers.remixed(*drifts, level, x, grid, lambda t, s: level**2 * eps * (s - t), stream)
    assert y.T.cov().numpy() == pytest.approx(finish.numpy(), abs=0.04)
    assert y.std(0).numpy() == pytest.approx(finish.diag().sqrt().numpy(), rel=0.05, abs=1e-3)


@pytest.mark.parametrize("churn", [0, 0.33, 1])
def test_the_hybrid_sampler_keeps_the_law_given_the_origin(law, churn):
    """The pairs are x1 = -0.6 x0 + 0.8 z."""

    def sampler(x0):
        def drift(x, t):
            return (-0.36 * (x - x0) - 1.6 * x0) / (1 - 0.36 * t)

        return samplers.hybrid(
            drift, x0, (np.array(even(200)) ** 2).tolist(), brownian, None, churn
        )

    end = law(sampler)[-1]
    assert end[0] == pytest.approx(-0.6, abs=2e-3)
    assert end @ end == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("keep", [0.3, 0.9])
def test_denoising_a_noised_row_keeps_the_square_of_its_correlation(law, keep):
    def velocity(x, t):
        return x * (2 * t - 1) / (t**2 + (1 - t) ** 2)

    t = keep / (keep + np.sqrt(1 - keep**2))

    def error_with(steps):
        def sampler(x0):
            x = t * x0 + (1 - t) * samplers.normal_like(x0, None)
            return samplers.denoise(velocity, x, even(steps, t), None)

        return errors(law(sampler)[-1], keep**2)

    assert error_with(64).max() < 1e-3
    assert order(error_with) == pytest.approx(2, abs=0.15)
