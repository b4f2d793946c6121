"""Whole fits against closed forms, and what must not change them."""

import numpy as np
import pytest
import torch
from support.fits import SMALL, TINY, with_blocks, wrong_base

import sbridge
from sbridge.core.gaussian import bridge_covariance
from sbridge.engine import hardware, trainer
from sbridge.engine.hardware import limited_threads

COV0 = np.array([[2, 0.9, 0, 0], [0.9, 1, 0.3, 0], [0, 0.3, 0.5, 0], [0, 0, 0, 1.5]])
COV1 = np.array([[0.6, -0.4, 0, 0.2], [-0.4, 2, 0, 0], [0, 0, 3, 1], [0.2, 0, 1, 1]])
MEAN0, MEAN1 = np.array([100, -50, 0, 3]), np.array([-200, 40, 1000, 0])


def ends(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(MEAN0, COV0, n), rng.multivariate_normal(MEAN1, COV1, n)


@pytest.mark.parametrize("method", ["bm2", "imf"])
@wrong_base()
def test_the_joint_law_of_distant_gaussians_is_recovered_both_ways(method):
    assert not np.allclose(COV0 @ COV1, COV1 @ COV0)
    settings = SMALL | {"rounds": 6, "train.steps": 50, "coupling.shard": 8192}
    bridge = sbridge.fit(*ends(10_000), method=method, sigma=1, set=with_blocks(method, settings))
    (x0, x1), exact = (
        ends(20_000, seed=1),
        bridge_covariance(torch.tensor(COV0), torch.tensor(COV1), 1.0).numpy(),
    )
    for pairs in ((x0, bridge.translate(x0)), (bridge.translate(x1, reverse=True), x1)):
        joint = np.hstack(pairs)
        assert np.linalg.norm(np.cov(joint.T) - exact) < 0.05 * np.linalg.norm(exact)
        assert joint.mean(0) == pytest.approx(np.r_[MEAN0, MEAN1], abs=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1e-6, 0), (1, 1e9)])
def test_a_change_of_units_gives_the_same_bridge_in_those_units(scale, offset):
    x0, x1 = ends(200)
    settings = TINY | {"rounds": 3, "precision": "float32"}
    plain = sbridge.fit(x0, x1, set=settings)
    moved = sbridge.fit(x0 * scale + offset, x1 * scale + offset, set=settings)
    assert moved.sigma == pytest.approx(plain.sigma * scale, rel=1e-4)
    back = (moved.translate(x0 * scale + offset) - offset) / scale
    assert back == pytest.approx(plain.translate(x0), abs=0.01)


def test_directions_end_on_the_same_bits_side_by_side_and_in_turn(monkeypatch):
    apart = sbridge.fit(*ends(200), rounds=3, threads=1, set=TINY)
    monkeypatch.setattr(trainer, "is_own", lambda kind: True)
    in_turn = sbridge.fit(*ends(200), rounds=3, threads=1, set=TINY)
    np.testing.assert_equal(apart.tensors, in_turn.tensors)


def test_a_narrow_fit_has_the_same_bits_on_any_number_of_cores(monkeypatch):
    found, teams, train = [], set(), trainer.Trainer.train
    monkeypatch.setattr(
        trainer.Trainer, "train", lambda *given: teams.add(torch.get_num_threads()) or train(*given)
    )
    for cores in (2, 16):
        monkeypatch.setattr(hardware, "cpu_count", lambda cores=cores: cores)
        found.append(sbridge.fit(*ends(300), rounds=3, set=TINY).tensors)
    np.testing.assert_equal(*found)
    assert teams == {1}


def test_the_number_of_cores_changes_no_translation():
    bridge, x = sbridge.fit(*ends(200), rounds=1, set=TINY), np.tile(MEAN0, (9000, 1))
    moved = []
    for cores in (1, 2):
        with limited_threads(cores):
            moved.append(bridge.translate(x))
            assert torch.get_num_threads() == cores
    np.testing.assert_array_equal(*moved)
    assert len(np.unique(moved[0], axis=0)) == len(x)  # no two pieces share their noise


def test_constant_features_stay_constant():
    x0, x1 = (np.insert(x, 1, 7.0, axis=1) for x in ends(200))
    bridge = sbridge.fit(x0, x1, rounds=3, set=TINY)
    assert bridge.translate(x0)[:, 1] == pytest.approx(7, abs=0.01)


def test_more_features_than_rows_translate_to_the_targets_range():
    rng = np.random.default_rng(0)
    bridge = sbridge.fit(
        rng.normal(size=(30, 200)), rng.normal(5, 2, (30, 200)), rounds=3, set=TINY
    )
    moved = bridge.translate(rng.normal(size=(100, 200)))
    assert (moved.mean(), moved.std()) == pytest.approx((5, 2), abs=0.3)
