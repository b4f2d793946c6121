import numpy as np
import pytest
import torch

from sbridge.core.base import GaussianBase, Moments, covariance
from sbridge.core.drift import CLOCK_SIZE
from sbridge.core.gaussian import bridge_covariance
from sbridge.core.mlp import MLP, VectorDrift
from sbridge.core.paths import Interpolant

EPS = 0.5
COV0, COV1 = np.array([[1.5, 0.7], [0.7, 0.8]]), np.array([[0.6, -0.4], [-0.4, 1.6]])
ENDS = torch.tensor(COV0), torch.tensor(COV1)


def untrained(carry=None):
    base, origin = GaussianBase(2, 0, rotated=True), carry is not None
    base.fit(*(Moments(torch.zeros(1, 2), each) for each in ENDS), EPS, carry)
    body = MLP(2, CLOCK_SIZE, 2 * origin, 8, 1, potential=True)
    return VectorDrift(base, body, Interpolant(EPS), origin).requires_grad_(False)


@pytest.mark.parametrize("t", [0, 0.4, 0.9])
def test_an_untrained_drift_is_the_gaussian_bridge(t):
    cross = bridge_covariance(*ENDS, EPS).numpy()[:2, 2:]
    mixed = t * (1 - t) * (cross + cross.T + EPS * np.eye(2))
    variance = (1 - t) ** 2 * COV0 + t**2 * COV1 + mixed
    expected = (np.linalg.solve(variance, (1 - t) * cross + t * COV1) - np.eye(2)) / (1 - t)
    x = torch.eye(2)
    assert untrained().given(None, x)(x, t).numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("t", [0.2, 0.8])
def test_given_the_origin_the_input_has_unit_variance_and_nothing_linear_is_left(t):
    """DDBM's preconditioning, with the origin's share taken out too."""
    rng, n = np.random.default_rng(0), 100_000
    x0, rest = (rng.multivariate_normal([0, 0], cov, n) for cov in (COV0, COV1))
    x0, x1, z = (torch.tensor(x).float() for x in (x0, rest - 0.6 * x0, rng.normal(size=(n, 2))))
    drift = untrained(carry=torch.tensor(-0.6))
    x, target = drift.interpolant.point_and_target(x0, x1, torch.tensor(t), z)
    given = drift.given(None, x0)
    seen = given.enter(x, t) / drift.base.variance(torch.tensor(t), EPS).sqrt()
    assert np.cov(seen.T) == pytest.approx(np.eye(2), abs=0.03)
    assert (torch.hstack([seen, x0]).T @ (target - given(x, t)) / n).abs().max() < 0.03


@pytest.mark.parametrize(("n", "d"), [(60, 150), (100, 50)])
def test_few_rows_with_strong_factors_give_new_rows_their_true_lengths(n, d):
    """Whitened, a new row has a squared length of d."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n + 500, 4)) @ rng.normal(size=(4, d)) + rng.normal(size=(n + 500, d))
    x, new = torch.tensor(np.c_[x, np.zeros(len(x))]).float().split([n, 500])
    found = covariance(x - x.mean(0), full=True)
    assert not found[-1].any() and torch.allclose(found.diag().float(), x.var(0, correction=0))
    lengths = (new[:, :-1] @ found[:-1, :-1].inverse().float() * new[:, :-1]).sum(1)
    assert float(lengths.mean()) == pytest.approx(d, rel=0.15)
