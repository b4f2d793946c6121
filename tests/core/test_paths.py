from itertools import pairwise

import numpy as np
import pytest
import torch

from sbridge.core.paths import Interpolant
from sbridge.core.potential import EvenInterpolant


def normals(count, n=1000):
    return torch.randn(count, n, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("t", [0.05, 0.5, 0.9])
def test_the_brownian_target_points_at_the_end_and_is_flow_plus_score(t):
    (x0, x1, z), sigma = normals(3), 0.7
    x, target = Interpolant(sigma**2).point_and_target(x0, x1, torch.full_like(z, t), z)
    mean, spread = (1 - t) * x0 + t * x1, sigma * np.sqrt(t * (1 - t))
    flow = x1 - x0 + (1 - 2 * t) * (x - mean) / (2 * t * (1 - t))
    assert torch.allclose(x, mean + spread * z)
    assert torch.allclose(target, (x1 - x) / (1 - t))
    assert torch.allclose(target, flow + sigma**2 / 2 * (-z / spread))


@pytest.mark.parametrize("c", [0, 0.618, -0.9])
@pytest.mark.parametrize("t", [0.2, 0.7])
def test_regressing_the_target_gives_the_markov_drift(c, t):
    x0, other, z = normals(3, 200_000)
    x1 = c * x0 + np.sqrt(1 - c**2) * other
    x, target = Interpolant(1).point_and_target(x0, x1, torch.full_like(z, t), z)
    variance = (1 - t) ** 2 + t**2 + t * (1 - t) * (2 * c + 1)
    slope = float(x @ target / (x @ x))
    assert slope == pytest.approx((c - 1 + t * (1 - 2 * c)) / variance, abs=0.02)


def test_with_no_noise_the_target_is_the_move():
    x0, x1, z = normals(3)
    x, target = Interpolant(0).point_and_target(x0, x1, torch.full_like(z, 0.25), z)
    assert torch.allclose(x, 0.75 * x0 + 0.25 * x1)
    assert torch.allclose(target, x1 - x0)


@pytest.mark.parametrize("power", [0.5, 1, 2])
@pytest.mark.parametrize("t", [0.1, 0.6])
def test_drift_and_noise_give_the_path_its_variance(power, t):
    """Between ends at 0, (c²)' = 2 c target + g²."""
    path, h = Interpolant(0.8, power), 1e-5
    times = torch.tensor([t - h, t, t + h], dtype=torch.float64)
    c, target = path.point_and_target(0 * times, 0 * times, times, torch.ones_like(times))
    growth = 2 * c[1] * target[1] + path.variance(t - h, t + h) / (2 * h)
    assert float(growth) == pytest.approx(float(c[2] ** 2 - c[0] ** 2) / (2 * h))


@pytest.mark.parametrize("eps", [0, 0.1, 100])
@pytest.mark.parametrize("steps", [1, 7, 300])
def test_a_grid_rises_through_its_stops(eps, steps):
    grid = Interpolant(eps).grid(steps, (0.8, 0.3))
    assert (grid[0], grid[-1]) == (0, 0.8)
    assert 0.3 in grid
    assert all(t < later for t, later in pairwise(grid))


def test_a_potential_weighs_all_times_alike():
    path = EvenInterpolant(1)
    t = path.training_times((torch.arange(100_000) + 0.5) / 100_000)
    masses = np.histogram(t, 10, (0, 1), weights=path.weight(t))[0] / len(t)
    assert masses == pytest.approx(0.1, rel=0.01)
