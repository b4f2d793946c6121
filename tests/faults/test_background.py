"""A round is committed while the next trains, and no guarantee is lost by that."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load
from support.runs import bits, fit, unbroken

from sbridge.engine.executor import TrainersLost
from sbridge.engine.simulator import Simulator
from sbridge.engine.trainer import Trainer
from sbridge.errors import RunError
from sbridge.storage.run import Run
from sbridge.storage.tensors import encode

ITERATING = {"rounds": 6, "coupling__warmup": 0.2}


@pytest.fixture
def slow_commits(monkeypatch):
    """Each commit waits until the next round has ended. `faults` maps a version to its commit."""
    train, commit, make = Trainer.train, Trainer.commit, Simulator.make
    ended, faults = {version: threading.Event() for version in range(8)}, {}
    ended[7].set()

    def trained(trainer, round_, *rest):
        try:
            train(trainer, round_, *rest)
        finally:
            ended[round_.version].set()

    def committed(trainer, version):
        assert version == 1 or ended[version + 1].wait(60), "training waited for the commit"
        return faults.pop(version, commit)(trainer, version)

    def made(simulator, generation, index):
        assert (generation.version or 0) <= simulator._run.version()
        return make(simulator, generation, index)

    unbroken(**ITERATING)
    monkeypatch.setattr(Trainer, "train", trained)
    monkeypatch.setattr(Trainer, "commit", committed)
    monkeypatch.setattr(Simulator, "make", made)
    return faults, commit


@pytest.mark.parametrize("landed", [False, True])
def test_trainers_that_are_lost_in_a_commit_change_no_bit(slow_commits, landed, tmp_path):
    def lost(trainer, version):
        if landed:
            commit(trainer, version)
        raise TrainersLost

    faults, commit = slow_commits
    faults[3] = lost
    fit(tmp_path, **ITERATING)
    assert not faults and bits(tmp_path) == unbroken(**ITERATING)


def test_no_round_is_committed_after_one_that_failed(slow_commits, tmp_path):
    def failing(trainer, version):
        raise RunError("The store is down.")

    slow_commits[0][3] = failing
    with pytest.raises(RunError, match="is down"):
        fit(tmp_path, **ITERATING)
    assert Run.open(tmp_path).version() == 2
    fit(tmp_path, **ITERATING)
    assert bits(tmp_path) == unbroken(**ITERATING)


def test_a_lag_of_two_keeps_the_weights_that_it_needs(tmp_path):
    fit(tmp_path, rounds=9, coupling__lag=2, simulators=2)
    assert bits(tmp_path) == unbroken(rounds=9, coupling__lag=2, keep="all")


KINDS = st.sampled_from(["?", "u1", "i4", "i8", "f2", "f4", ">f4", "f8"])


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(
        st.text('aé/"', min_size=1),
        arrays.arrays(KINDS, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    )
)
def test_safetensors_reads_what_is_written(tensors):
    turned = {name: array.T for name, array in tensors.items()}
    np.testing.assert_equal(load(bytes(encode(turned))), turned)
