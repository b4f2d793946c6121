import numpy as np
import pytest
import torch
from scipy.special import softmax

from sbridge.benchmarks.problems import Mixture
from sbridge.core.mixture import Potential
from sbridge.core.potential import first_components


def potential_of(log_w, r, gain, eps):
    potential = Potential(r.shape[1], len(r), eps).double().requires_grad_(False)
    potential.assign(log_w, r, gain)
    return potential


def drift_of(potential, x, t):
    return potential(torch.tensor(x)[None], torch.full((1, 1, 1), t).double())[0].numpy()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("t", [0, 0.25, 0.875])
def test_the_drift_points_at_the_posterior_mean_of_the_end(seed, t):
    rng, eps = np.random.default_rng(seed), 0.6
    log_w, r, gain = rng.normal(size=4), rng.normal(size=(4, 3)), rng.uniform(0.2, 2, (4, 3))
    x = rng.normal(size=(20, 1, 3))
    precision, h = (1 / gain + t / (1 - t)) / eps, (x / (1 - t) + r / gain) / eps
    terms = h**2 / precision - np.log(gain * precision) - r**2 / (eps * gain)
    end = (softmax(log_w + terms.sum(2) / 2, 1)[..., None] * h / precision).sum(1)
    found = drift_of(potential_of(log_w, r, gain, eps), x[:, 0], t)
    assert found == pytest.approx((end - x[:, 0]) / (1 - t))


def test_it_contains_the_mixture_benchmark():
    problem = Mixture(2, 1, 0)
    gain = np.full((5, 2), problem.keep)
    potential = potential_of(np.zeros(5), (1 - gain) * problem.centres, gain, 1)
    x = problem.source(50, np.random.default_rng(0))
    assert drift_of(potential, x, 0.5) == pytest.approx(problem.drift(x, 0.5))
    starts = torch.tensor(x[:1]).expand(100_000, 2)
    ends = potential.draw(starts, torch.Generator().manual_seed(0)).numpy()
    mean, covariance = problem.moments(x[0])
    assert ends.mean(0) == pytest.approx(mean, abs=0.04)
    assert np.cov(ends.T) == pytest.approx(covariance, abs=0.15)


def test_first_components_are_picked_as_often_as_their_clusters_are_large():
    rng = np.random.default_rng(0)
    x0 = rng.normal(size=(1000, 1))
    x1 = np.resize([-1.0, -1, -1, 3], (1000, 1)) + 0.1 * rng.normal(size=(1000, 1))
    potential = potential_of(*first_components(x0, x1, 6, 0.1, rng), 0.1)
    ends = potential.draw(torch.tensor(x0), torch.Generator().manual_seed(0))
    assert float((ends > 1).double().mean()) == pytest.approx(0.25, abs=0.03)
