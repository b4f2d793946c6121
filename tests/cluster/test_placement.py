import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sbridge.cluster.admission import shortage
from sbridge.cluster.placement import SIMULATOR, TRAINER, Capacity, Placement
from sbridge.data.selection import Schema
from sbridge.engine.hardware import Hardware
from sbridge.plan.job import Deployment, Job
from sbridge.verbs.preset import with_preset


def place(nodes, **deployment):
    return Placement.choose(Deployment(**{"ray": "auto"} | deployment), 4, Capacity(nodes))


def test_a_trainer_and_its_simulators_share_one_gpu():
    nodes = [{"CPU": 16, "GPU": 1}]
    placement = place(nodes, simulators=3)
    assert placement.trainer["GPU"] + 3 * placement.simulator["GPU"] <= 1
    assert placement.simulators_on(nodes) == 3


def test_whole_gpus_are_given_where_there_are_enough():
    nodes = [{"CPU": 32, "GPU": 8}] * 2
    placement = place(nodes, trainers=4)
    assert placement.trainer == placement.simulator == {"CPU": 4, "GPU": 1}
    assert placement.simulators_on(nodes) == 12
    assert "GPU" not in place(nodes, device="cpu").trainer


def test_two_ranks_never_share_a_gpu():
    nodes = [{"CPU": 32, "GPU": 2}]
    assert "3 × trainer" in shortage(place(nodes, trainers=3), Capacity(nodes))


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_simulators_may_have_cpu_nodes_of_their_own(device):
    placement = place([{"CPU": 8, "GPU": 1, TRAINER: 1}, {"CPU": 8, SIMULATOR: 2}], device=device)
    assert placement.trainer == {"CPU": 4, "GPU": 1, TRAINER: 1}
    assert placement.simulator == {"CPU": 4, SIMULATOR: 1}


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 64), st.integers(0, 8), st.integers(1, 8), st.integers(1, 32))
def test_everyone_fits_on_one_machine(cpus, gpus, trainers, simulators):
    nodes, trainers = [{"CPU": cpus, "GPU": gpus}], min(trainers, gpus or trainers)
    placement = place(nodes, ray="local", trainers=trainers, simulators=simulators)
    assert placement.simulators_on(nodes) >= simulators


@pytest.fixture
def nodes(monkeypatch, tmp_path):
    """The resources of Ray's nodes. This process is on the first, with a CPU build of torch."""
    found = []

    def listed():
        return [{"NodeID": i, "Alive": True, "Resources": each} for i, each in enumerate(found)]

    monkeypatch.setattr(ray, "nodes", listed)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_node_id=lambda: 0))
    monkeypatch.setattr("sbridge.cluster.admission.connect", nullcontext)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return found


def test_a_gpu_that_torch_cannot_use_is_not_one(nodes):
    nodes.append({"CPU": 8, "GPU": 1, "accelerator_type:M2": 1})
    assert "GPU" not in place(Capacity.now(Deployment(ray="auto")).nodes, trainers=2).trainer
    assert Hardware.choose(Deployment(), has_gpu=True).device.type == "cpu"


def test_the_preset_follows_the_trainers_and_not_the_driver(nodes, tmp_path):
    def preset(**settings):
        return with_preset(Job(ray="auto", **settings), images).preset

    images = Schema(kind="image", shape=(3, 8, 8))
    nodes.append({"CPU": 8})
    assert (preset(), preset(device="cuda")) == ("cpu", "gpu")
    shutil.copy(Path(__file__).parents[2] / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")
    assert (preset(), preset(device="cpu"), preset(preset="cpu")) == ("gpu", "cpu", "cpu")


@pytest.mark.parametrize(("flag", "grows"), [("", False), ("--no-monitor", True)])
def test_only_a_kuberay_with_an_autoscaler_is_waited_for(nodes, monkeypatch, flag, grows):
    nodes.append({"CPU": 8})
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "pod")
    monkeypatch.setenv("KUBERAY_GEN_RAY_START_CMD", f"ray start --head {flag} --block")
    capacity = Capacity.now(Deployment(ray="auto"))
    assert (shortage(place(capacity.nodes, device="cuda"), capacity) is None) == grows
