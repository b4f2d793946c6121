import math

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist, pdist
from scipy.stats import foldnorm, norm

from sbridge import metrics
from sbridge.errors import InputError


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def test_energy_distance_equals_its_definition_across_blocks():
    x, y = normal(0, 600, 7), 1.3 * normal(1, 333, 7) + 0.2
    expected = cdist(x, y).mean() - pdist(x).mean() / 2 - pdist(y).mean() / 2
    assert metrics.energy_distance(x, y) == pytest.approx(expected, rel=1e-9)


def test_energy_distance_of_shifted_normals():
    expected = foldnorm(1 / math.sqrt(2), scale=math.sqrt(2)).mean() - 2 / math.sqrt(math.pi)
    found = metrics.energy_distance(normal(0, 4000, 1), normal(1, 4000, 1) + 1)
    assert found == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("distance", [metrics.energy_distance, metrics.kernel_distance])
def test_unbiased_distances_average_zero_on_one_law(distance):
    found = [distance(normal(2 * i, 60, 3), normal(2 * i + 1, 60, 3)) for i in range(200)]
    assert abs(np.mean(found)) < 3 * np.std(found) / math.sqrt(200)


def test_sliced_wasserstein_of_a_shift_and_of_unequal_samples():
    x, shift = normal(0, 200, 6), np.arange(6.0)
    expected = np.linalg.norm(shift) / math.sqrt(6)
    assert metrics.sliced_wasserstein(x, x + shift, 0) == pytest.approx(expected)
    assert metrics.sliced_wasserstein(x, np.repeat(x, 3, axis=0), 0) == pytest.approx(0, abs=1e-12)
    two, three = np.array([[0.0], [1.0]]), np.array([[0.0], [0.5], [1.0]])
    assert metrics.sliced_wasserstein(two, three, 0) == pytest.approx(math.sqrt(0.25 / 3))


def test_classifier_is_blind_on_one_law_and_near_optimal_on_a_shift():
    x, y = normal(0, 500, 2), normal(1, 500, 2)
    assert metrics.classifier_auc(x, y, 0) == pytest.approx(0.5, abs=0.06)
    best = norm.cdf(2 / math.sqrt(2))
    tiny = metrics.classifier_auc(x * 1e-30, (y + np.array([2, 0])) * 1e-30, 0)
    assert tiny == pytest.approx(best, abs=0.04)
    assert metrics.classifier_auc(x[:10], y[:10] + 50, 0) > 0.85


@pytest.mark.parametrize("rows", [300, 4])
def test_frechet_distance_equals_the_matrix_root_formula(rows):
    x, y = normal(0, rows, 5) @ normal(1, 5, 5), normal(2, 200, 5) @ normal(3, 5, 5) + 1
    cx, cy = np.cov(x.T), np.cov(y.T)
    shift = np.square(x.mean(0) - y.mean(0)).sum()
    expected = shift + np.trace(cx + cy - 2 * sqrtm(cx @ cy).real)
    assert metrics.frechet_distance(x, y) == pytest.approx(expected, rel=1e-6)


def test_kernel_distance_of_shifted_normals():
    # In one dimension the kernel compares three moments, with weights 3, 3 and 1.
    found = metrics.kernel_distance(normal(0, 5000, 1) + 1, normal(1, 5000, 1))
    assert found == pytest.approx(3 * 1**2 + 3 * 1**2 + 4**2, rel=0.15)


def test_cost_and_psnr_do_not_wrap_round_on_bytes():
    x, y = np.zeros((300, 2, 2), np.uint8), np.full((300, 2, 2), 51, np.uint8)
    assert metrics.transport_cost(y, x) == 4 * 51**2
    assert metrics.psnr(x, y, peak=255) == pytest.approx(20 * math.log10(5))
    assert metrics.psnr(x, x) == math.inf


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-120), (-3e125, 1e120)])
@pytest.mark.parametrize(
    ("distance", "power"),
    [
        (metrics.energy_distance, 1),
        (metrics.sliced_wasserstein, 1),
        (metrics.frechet_distance, 2),
        (metrics.transport_cost, 2),
        (metrics.kernel_distance, 0),
    ],
)
def test_distances_follow_the_units(distance, power, offset, scale):
    x, y = normal(0, 100, 3), normal(1, 100, 3) + 0.7
    moved = distance(x * scale + offset, y * scale + offset)
    assert moved / scale**power == pytest.approx(distance(x, y), rel=1e-5)


def test_samples_that_cannot_be_compared_are_refused():
    with pytest.raises(InputError, match="2 rows"):
        metrics.energy_distance(normal(0, 1, 3), normal(1, 9, 3))
    with pytest.raises(InputError, match="3 and of 4"):
        metrics.sliced_wasserstein(normal(0, 9, 3), normal(1, 9, 4))
    with pytest.raises(InputError, match="one shape"):
        metrics.transport_cost(normal(0, 9, 3), normal(1, 1, 3))
