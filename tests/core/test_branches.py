import numpy as np
import pytest
import torch

from sbridge.benchmarks.problems import Mixture
from sbridge.core import bridge_gain, simulate
from sbridge.core.branches import Branches


def drift_of(branches):
    return lambda x, t: branches(x[:, None], t[:, None, None])[:, 0]


def uneven(eps, seed):
    """Two branches with unlike gains and axes."""
    torch.manual_seed(seed)
    roots = 0.3 * torch.randn(2, 3, 3)
    gains, centres = roots @ roots.mT + 0.3 * torch.eye(3), torch.tensor([[3.0, 0, 0], [-3, 1, 0]])
    return gains, centres, Branches.of(gains, centres, torch.tensor([0.0, 1.0]), eps)


@pytest.mark.parametrize("eps", [0.02, 1.0])
def test_branches_that_are_fitted_to_samples_have_the_true_drift(eps):
    problem, rng = Mixture(8, eps, 3), np.random.default_rng(0)
    x0, x1 = (torch.tensor(draw(40_000, rng)).float() for draw in (problem.source, problem.target))
    members = torch.eye(5)[(x1 @ torch.tensor(problem.centres).float().T).argmax(1)]
    drift = drift_of(Branches.fit(x0, x1, members, eps, rough=False))
    for t in (0, 0.3, 0.9):
        x = x0[:2000].lerp(torch.tensor(problem.conditional(x0[:2000].numpy(), rng)).float(), t)
        true = problem.drift(x.numpy(), t)
        error = drift(x, torch.full((len(x),), t)).numpy() - true
        assert np.square(error).mean() < 0.02 * np.square(true).mean()


def test_one_branch_is_the_gaussian_bridge():
    torch.manual_seed(0)
    x0, x1 = torch.randn(2, 5000, 3) @ torch.randn(2, 3, 3)
    found = Branches.fit(x0, x1 + 2, torch.ones(5000, 1), 0.5, rough=False)
    turn, exact = found.turns[:, 0], bridge_gain(x0.T.cov(), x1.T.cov(), 0.5)
    assert torch.allclose(turn * found.gains @ turn.T, exact, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_drift_leads_to_the_conditional_law_that_the_gains_state(seed):
    (gains, centres, branches), x = uneven(0.5, seed), torch.tensor([0.05, 0.4, -0.3])
    ends = simulate(drift_of(branches), x.expand(20_000, 3), 0.5**0.5, steps=60)
    chances = (branches.log_weights + (x @ gains @ x / 2 + centres @ x) / 0.5).softmax(0)
    first = ends[:, 0] > 0
    assert abs(first.float().mean() - chances[0]) < 0.015
    for k, rows in enumerate((ends[first], ends[~first])):
        assert torch.allclose(rows.mean(0), centres[k] + gains[k] @ x, atol=0.04)
        assert torch.allclose(rows.T.cov(), 0.5 * gains[k], atol=0.04)


def test_the_true_branches_surprise_least():
    gains, centres, true = uneven(0.5, 0)
    x0 = torch.randn(20_000, 3)
    x1 = simulate(drift_of(true), x0, 0.5**0.5)
    for wrong in ((1.3 * gains, centres), (gains, centres + 0.3)):
        other = Branches.of(*wrong, true.log_weights, 0.5)
        assert true.surprise(x0, x1) < other.surprise(x0, x1) - 0.02
