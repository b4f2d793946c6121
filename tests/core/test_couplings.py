import numpy as np
import pytest
import torch

from sbridge.core import couplings
from sbridge.core.couplings import draw_partners, entropic_plan, ot_pairs, squared_distances
from sbridge.engine.partners import near_condition, same_class


def normals(*shape):
    return torch.tensor(np.random.default_rng(0).standard_normal(shape))


def test_the_plan_between_unit_normals_is_the_bridge():
    """With the weight eps, not 2 eps, the covariance would be 0.781."""
    x = normals(600, 1)
    x = (x - x.mean()) / x.std()
    plan = entropic_plan(squared_distances(x, x), 1)
    assert (x.T @ plan.double() @ x).item() == pytest.approx(0.618, abs=0.015)


def test_with_no_noise_one_dimension_is_sorted():
    x0, x1 = normals(2, 100, 1)
    assert (x0.argsort(0) == ot_pairs(x0, 3 * x1 + 5, 0)[1].argsort(0)).all()


@pytest.mark.parametrize("eps", [1e-6, 1e-2, 1e3])
def test_no_eps_loses_the_marginals(eps):
    x0, x1 = normals(2, 128, 20)
    plan = entropic_plan(squared_distances(x0, x1 + 100), eps)
    assert np.abs(np.concatenate([plan.sum(0), plan.sum(1)]) - 1 / 128).sum() < 0.04


@pytest.mark.parametrize("eps", [1e-5, 1e-2, 1])
@pytest.mark.parametrize("columns", [150, 200])
def test_annealing_reaches_the_plan_that_the_exact_potentials_lead_to(eps, columns, monkeypatch):
    x0, x1 = normals(2, 200, 3)
    cost = squared_distances(x0, (x1 + 3 * x1.sign())[:columns])
    with monkeypatch.context() as patch:
        patch.setattr(couplings, "MOST_HALVINGS", -99)
        exact = entropic_plan(cost, eps)
    if eps > 1e-5:
        monkeypatch.setattr("ot.emd", None)
    assert (entropic_plan(cost, eps) - exact).abs().sum() < 0.1


def test_partners_are_drawn_in_proportion():
    drawn = draw_partners(
        torch.tensor([0, 0.3, 0, 0.1]).tile(20_000, 1), torch.arange(20_000) / 20_000
    )
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0, 0.75, 0, 0.25], abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_partners_share_a_condition(seed):
    rng = np.random.default_rng(seed)
    labels0, labels1 = rng.integers(5, size=60), np.resize(np.arange(4), 30)
    partners = same_class(labels0, labels1, rng)
    assert ((partners < 0) == (labels0 == 4)).all()
    assert (labels1[partners] == labels0)[partners >= 0].all()
    near = near_condition(labels0[:, None] * 1.0, labels1[:, None] * 1.0, rng)
    assert (labels1[near] == labels0.clip(max=3)).all()
