from itertools import islice

import numpy as np
import pytest
import torch

from sbridge.core.gaussian import (
    bridge_covariance,
    diagonal_gain,
    gaussian_kl,
    imf_iterates,
    ipf_iterates,
    markov_projection,
)

ONE = torch.eye(1).double()
GOLDEN = (5**0.5 - 1) / 2


def covariances(seed, d=3):
    factors = np.random.default_rng(seed).standard_normal((2, d, 2 * d))
    return [torch.tensor(f @ f.T) / (2 * d) for f in factors]


def crosses(iterates, count):
    return [float(joint[0, 1]) for joint in islice(iterates, count)]


@pytest.mark.parametrize("sigma", [0.1, 1, 4])
def test_the_bridge_between_unit_normals(sigma):
    expected = np.sqrt(1 + sigma**4 / 4) - sigma**2 / 2
    assert float(bridge_covariance(ONE, ONE, sigma**2)[0, 1]) == pytest.approx(expected)
    assert float(diagonal_gain(ONE, ONE, sigma**2)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_bridge_has_the_brownian_kernel_between_its_ends(seed):
    joint = bridge_covariance(*covariances(seed), 0.7)
    assert joint.inverse().numpy()[:3, 3:] == pytest.approx(-np.eye(3) / 0.7, abs=1e-6)
    assert not np.allclose(joint[:3, 3:], joint[3:, :3], atol=1e-3)
    assert markov_projection(joint, 0.7).numpy() == pytest.approx(joint.numpy(), abs=1e-7)


def test_imf_between_unit_normals():
    found = crosses(imf_iterates(ONE, ONE, 1), 5)
    assert found == pytest.approx([0, 0.546, 0.611, 0.617, 0.618], abs=6e-4)
    assert found[1] == pytest.approx(np.exp(-np.pi / 27**0.5))


def test_alpha_imf_takes_part_of_each_step_and_ends_on_the_bridge():
    found = crosses(imf_iterates(ONE, ONE, 1, alpha=0.3), 40)
    assert found[1] == pytest.approx(0.3 * np.exp(-np.pi / 27**0.5))
    assert found[-1] == pytest.approx(GOLDEN, abs=1e-4)


def test_ipf_between_unit_normals():
    assert crosses(ipf_iterates(ONE, ONE, 1), 5) == pytest.approx([1, 1 / 2, 2 / 3, 3 / 5, 5 / 8])
    first_pass = next(islice(ipf_iterates(ONE, ONE, 1), 1, None))
    assert first_pass.diag().tolist() == pytest.approx([3 / 4, 1])


def test_a_markov_drift_cannot_mirror():
    assert markov_projection(ONE.new_tensor([[1, -1], [-1, 1]]), 1)[0, 1] > 0


@pytest.mark.parametrize("iterates", [imf_iterates, ipf_iterates])
@pytest.mark.parametrize("seed", range(2))
def test_every_iteration_comes_nearer_to_the_bridge(iterates, seed):
    ends = covariances(seed)
    truth = bridge_covariance(*ends, 0.7)
    divergences = [gaussian_kl(truth, joint) for joint in islice(iterates(*ends, 0.7), 8)]
    assert (np.diff(divergences) < 0).all()
    assert divergences[-1] < 0.01 * divergences[0]


def test_kl_between_normals():
    assert gaussian_kl(2 * ONE, ONE) == pytest.approx((1 - np.log(2)) / 2)
