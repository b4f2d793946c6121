import pytest
import torch

from sbridge.core.base import GaussianBase, Moments
from sbridge.core.drift import CLOCK_SIZE
from sbridge.core.mlp import MLP, VectorDrift
from sbridge.core.paths import Interpolant


def random_drift(potential):
    torch.manual_seed(0)
    base, mean = GaussianBase(3, 0, rotated=True), torch.zeros(1, 3)
    start, finish = (
        torch.tensor([4.0, 1, 0.2]).diag(),
        torch.tensor([[1, 0.5, 0], [0.5, 2, 0], [0, 0, 1]]),
    )
    base.fit(Moments(mean, start), Moments(mean, finish), 0.1, None)
    drift = VectorDrift(base, MLP(3, CLOCK_SIZE, 0, 8, 2, potential), Interpolant(0.1))
    for parameter in drift.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return drift


@pytest.mark.parametrize("potential", [True, False])
def test_a_potential_makes_the_first_drift_free_of_curl(potential):
    x = torch.tensor([[0.3, -1.0, 0.2]])
    given = random_drift(potential).given(None, x)
    jacobian = torch.autograd.functional.jacobian(lambda x: given(x, 0.0), x).reshape(3, 3)
    assert torch.allclose(jacobian, jacobian.T, atol=1e-4) == potential


def test_the_handwritten_derivatives_match_finite_differences():
    body = random_drift(potential=True).body.double()
    x, clock = (
        torch.randn(2, 3, 3).double().requires_grad_(),
        torch.randn(2, 1, CLOCK_SIZE).double(),
    )
    assert torch.autograd.gradcheck(lambda x: body(x, torch.ones(3).double(), clock, None), x)


def test_far_from_the_data_the_drift_grows_no_faster_than_the_row():
    x = torch.tensor([[1e3, -1e3, 1e3]])
    given = random_drift(potential=True).given(None, x)
    assert given(1000 * x, 0.5).norm() < 1100 * given(x, 0.5).norm()


@pytest.mark.parametrize("potential", [True, False])
def test_fading_multiplies_the_residual_at_every_time(potential):
    x, t, drift = torch.randn(5, 3), torch.rand(5, 1), random_drift(potential)
    before = drift.given(None, x).residual(x, t)
    drift.fade(0.4)
    torch.testing.assert_close(drift.given(None, x).residual(x, t), 0.4 * before)
