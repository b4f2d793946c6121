import numpy as np
import pytest
import torch
from scipy import stats

from sbridge.core import bridge_covariance
from sbridge.laws.choice import Smoothing, choose
from sbridge.laws.clusters import Clusters
from sbridge.laws.copula import copula_pairs
from sbridge.laws.factors import Factors


def chosen(x):
    x, aside = torch.tensor(x).float(), len(x) // 4
    return Smoothing.from_arrays(choose(x[aside:], x[:aside], x, np.random.default_rng(0)).arrays())


def draws(smoothing, x, copies=20):
    rows = torch.tensor(x).float().repeat(copies, 1)
    return smoothing.smooth(rows, np.random.default_rng(1)).numpy()


def flat(n, d, seed):
    turn = stats.ortho_group.rvs(d, random_state=seed)
    return np.random.default_rng(seed).uniform(-(3**0.5), 3**0.5, (n, d)) @ turn, turn


@pytest.mark.parametrize("seed", range(5))
def test_gaussian_rows_get_a_gaussian_nearer_to_the_truth_than_their_own_moments(seed):
    x = np.random.default_rng(seed).standard_normal((120, 30))
    found = chosen(x)
    assert found.is_gaussian and not found.misfit
    ours, plain = (np.linalg.norm(np.cov(y.T) - np.eye(30)) for y in (draws(found, x, 200), x))
    assert ours < plain / 3


@pytest.mark.parametrize("seed", range(3))
def test_separate_clusters_are_counted_and_keep_their_shares(seed):
    rng = np.random.default_rng(seed)
    centres, labels = 4 * rng.standard_normal((4, 12)), np.repeat(range(4), [200, 100, 60, 40])
    x = rng.permutation(centres[labels] + rng.standard_normal((400, 12)))
    found = chosen(x)
    assert isinstance(found.law, Clusters) and len(found.law.means) == 4 and not found.misfit
    nearest = np.linalg.norm(draws(found, x)[:, None] - centres, axis=2).argmin(1)
    assert np.bincount(nearest) / len(nearest) == pytest.approx([0.5, 0.25, 0.15, 0.1], abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_rotated_factors_are_found(seed):
    x, turn = flat(1000, 8, seed)
    found = chosen(x)
    assert isinstance(found.law, Factors) and not found.misfit
    directions = torch.nn.functional.normalize(found.directions).numpy()
    assert np.abs(turn @ directions.T).max(1).min() > 0.98
    assert stats.kurtosis(draws(found, x) @ turn.T).max() < -0.9  # flat is -1.2, and normal 0


def test_a_shape_that_neither_family_holds_has_a_misfit():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 5))
    x = x / np.linalg.norm(x, axis=1, keepdims=True) + 0.02 * rng.standard_normal(x.shape)
    assert chosen(x).misfit > 0.05


@pytest.mark.parametrize("seed", range(4))
def test_a_type_with_three_rows_is_not_smoothed_away(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((400, 10))
    x[:3, :4] += 10
    x = rng.permutation(x)
    assert (draws(chosen(x), x)[:, :4].min(1) > 6).mean() == pytest.approx(3 / 400, rel=0.35)


def test_what_the_rows_hold_exactly_stays_so():
    x = np.random.default_rng(0).standard_normal((300, 4))
    x[:, 2], x[:, 3] = x[:, 0] + x[:, 1], 0
    y = draws(chosen(x), x)
    assert max((y[:, 2] - y[:, 0] - y[:, 1]).std(), y[:, 3].std()) < 0.01


def test_copula_pairs_between_gaussians_are_the_bridge():
    roots = torch.tensor([[[1.2, 0], [0.6, 0.7]], [[0.8, 0], [-0.5, 1.1]]])
    laws = [Clusters(torch.ones(1), torch.zeros(1, 2), root[None]) for root in roots]
    pairs = torch.hstack(copula_pairs(*laws, 0.5, 100_000, np.random.default_rng(0)))
    exact = bridge_covariance(*(roots @ roots.mT).double(), 0.5)
    assert pairs.T.cov().numpy() == pytest.approx(exact.numpy(), abs=0.02)


def test_copula_pairs_have_the_laws_as_marginals():
    (x0, turn0), (x1, turn1) = flat(1000, 4, 0), flat(1000, 4, 1)
    pairs = copula_pairs(chosen(x0).law, chosen(x1).law, 0.1, 20_000, np.random.default_rng(0))
    for x, turn in zip(pairs, (turn0, turn1), strict=True):
        assert stats.kurtosis(x.numpy() @ turn.T).max() < -0.9
    assert (pairs[0] - pairs[1]).square().mean() < 0.4  # independent pairs give 2


@pytest.mark.parametrize("other", [0, 2])
def test_a_curve_among_many_plain_columns_is_not_smoothed_away(other):
    x = np.random.default_rng(other).standard_normal((400, 30))
    assert chosen(x).is_whole
    x[:, 1] = x[:, 0] * x[:, other] + 0.2 * x[:, 1]
    x[:, 1] = stats.norm.ppf(stats.rankdata(x[:, 1]) / 401)
    found = chosen(x)
    y, kept = draws(found, x, 1), sorted({0, 1, other})
    assert y[:, kept] == pytest.approx(x[:, kept], abs=1e-3)
    assert abs(np.mean(y[:, 3:] * x[:, 3:])) < 0.05 and y[:, 3:].std() == pytest.approx(1, abs=0.05)
    assert set(found.directions[30:].argmax(1).tolist()) == {0, 1, other}
