"""The core by itself, as a researcher would use it."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sbridge.core import VectorDrift, bridge_matching_loss, ot_pairs, simulate

GOLDEN, BRIDGE_MATCHED = 0.618, 0.546


@pytest.fixture
def normals():
    torch.manual_seed(0)
    x = torch.randn(2, 20_000, 1)
    return (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)


def moments(start, end):
    return [float(each) for each in (end.mean(), end.var(), (start * (end - end.mean())).mean())]


def matched(x, t):
    """The drift that bridge matching gives on independent unit normals, in either direction."""
    t = t.view(-1, *[1] * (x.ndim - 1))
    return x * (t - 1) / (1 - t * (1 - t))


def test_it_loads_none_of_the_pipelines_libraries():
    heavy = "ray", "mlflow", "zarr", "pyarrow", "pydantic", "ot", "scipy"
    code = f"import sys, sbridge.core; sys.exit(sorted(set({heavy}) & set(sys.modules)) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bm2_by_hand_finds_the_bridge_both_ways(normals):
    bm2 = runpy.run_path(Path(__file__).parents[2] / "examples/bm2_by_hand.py")["bm2"]
    x0, x1 = normals
    forward, backward = bm2(x0, x1 + 3, 1, steps=1200)
    assert moments(x0, simulate(forward, x0, 1)) == pytest.approx([3, 1, GOLDEN], abs=0.04)
    back = simulate(backward, x1 + 3, 1, reverse=True)
    assert moments(x1, back) == pytest.approx([0, 1, GOLDEN], abs=0.04)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_markovian_projection_minimises_the_loss_and_simulates_to_its_law(normals, reverse):
    factor = torch.ones((), requires_grad=True)

    def drift(x, t):
        return factor * matched(x, 1 - t if reverse else t)

    x0, x1 = normals.repeat(1, 10, 1)
    (slope,) = torch.autograd.grad(bridge_matching_loss(drift, x0, x1, 1, reverse=reverse), factor)
    assert abs(slope) < 0.01  # twice the drift would give 0.35
    end = simulate(drift, x0, 1, reverse=reverse)
    assert moments(x0, end) == pytest.approx([0, 1, BRIDGE_MATCHED], abs=0.02)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_target_points_at_the_far_end_for_rows_of_any_shape(reverse):
    x0, x1 = torch.randn(2, 50, 2, 3, 4, dtype=torch.float64)

    def pinned(x, t):
        t = t[:, None, None, None]
        return (x0 - x) / t if reverse else (x1 - x) / (1 - t)

    for t in (None, torch.linspace(0.1, 0.9, 50).double()):
        assert bridge_matching_loss(pinned, x0, x1, 0.7, reverse=reverse, t=t) < 1e-20
    start, end = (x1, x0) if reverse else (x0, x1)
    assert (simulate(pinned, start, 0.7, reverse=reverse) - end).std() < 0.1


def test_nothing_is_tied_to_the_cpu():
    x = torch.empty(8, 3, device="meta")
    assert bridge_matching_loss(matched, x, x, 1).is_meta and simulate(matched, x, 1).is_meta


def test_minibatch_pairs_have_the_bridges_covariance(normals):
    x0, x1 = ot_pairs(*normals[:, :2000], sigma=1)
    assert torch.hstack([x0, x1]).T.corrcoef()[0, 1] == pytest.approx(GOLDEN, abs=0.04)


def test_the_preconditioned_drift_starts_as_the_gaussian_bridge_and_learns_the_rest(normals):
    x0, z = normals
    x1 = 0.95 * z.sign() + 0.3 * torch.randn_like(z)
    drift = VectorDrift.between(x0, x1, 1, width=16, depth=1)
    untrained = simulate(drift, x0, 1)
    assert moments(x0, untrained) == pytest.approx([0, 1, GOLDEN], abs=0.04)
    optimiser = torch.optim.Adam(drift.parameters(), 1e-2)
    for rows in torch.randint(len(x0), (400, 256)):
        optimiser.zero_grad()
        bridge_matching_loss(drift, x0[rows], x1[rows], 1).backward()
        optimiser.step()
    between = [(end.abs() < 0.3).float().mean() for end in (untrained, simulate(drift, x0, 1))]
    assert between[1] < 0.08 < 0.2 < between[0]
