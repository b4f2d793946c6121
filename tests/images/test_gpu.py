"""The GPU path: on the CPU as far as it goes, and on a GPU where there is one."""

import warnings
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sbridge
from sbridge.core.unet import UNet
from sbridge.engine import hardware, transport
from sbridge.engine.descent import Descent

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def ends(squares):
    return squares(24, (1, 8, 8)), -squares(24, (1, 8, 8), 1)


class Waits(TorchDispatchMode):
    """Records the operations for which the host would have to wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.all, self.waiting = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.all.add(operation)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            self.waiting.add(operation)
        return operation(*args, **(kwargs or {}))


def test_no_step_reads_a_value_back(ends, tiny_fit, monkeypatch):
    modes = []

    def watched(function):
        def call(*args):
            modes.append(mode := Waits())
            with mode:
                return function(*args)

        return call

    monkeypatch.setattr(Descent, "run", watched(Descent.run))
    monkeypatch.setattr(transport, "_states", watched(transport._states))
    tiny_fit(*ends, rounds=2)
    assert any(torch.ops.aten.convolution_backward.default in mode.all for mode in modes)
    assert not set().union(*(mode.waiting for mode in modes))


def test_the_network_compiles_as_one_graph_and_fits_the_same(ends, tiny_fit, monkeypatch):
    """Code generation is left out: on a CPU it takes minutes and a C++ compiler."""
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def traced(function):
        return compile_(function, backend=backend, fullgraph=True)

    monkeypatch.setattr(torch, "compile", traced)
    settings = {"network.patch": 2, "coupling.warmup": 0.5}
    eager, compiled = (tiny_fit(*ends, settings, rounds=2, compile=on) for on in (False, True))
    assert len(graphs) >= 2  # the trainer's and the simulator's
    np.testing.assert_equal(compiled.tensors, eager.tensors)


@pytest.mark.parametrize(
    ("training", "setting"), [(True, "train.accumulate"), (False, "--simulators")]
)
def test_running_out_of_memory_names_a_setting(training, setting, ends, tiny_fit, monkeypatch):
    forward = UNet.forward

    def full(self, *args):
        if self.training == training:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return forward(self, *args)

    monkeypatch.setattr(UNet, "forward", full)
    with pytest.raises(sbridge.RunError, match=f"out of memory.*2.00 GiB.*{setting}"):
        tiny_fit(*ends)


@needs_gpu
@pytest.mark.parametrize("compile_", [False, True])
def test_a_gpu_fit_agrees_with_the_cpu_on_its_drift(compile_, ends, tiny_fit, tmp_path):
    tiny_fit(*ends, run=tmp_path / "run", device="cuda", preset="gpu", compile=compile_)
    there, here = (
        sbridge.load(tmp_path / "run", device=device, precision="float32")
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(there.drift(ends[0], 0.5), here.drift(ends[0], 0.5), atol=1e-2)
    assert there.translate(ends[0]).mean() > 0


@needs_gpu
def test_a_gpu_waits_no_more_often_in_a_longer_round(ends, tiny_fit, recwarn):
    warnings.simplefilter("always")
    counts, options = [], {"device": "cuda", "method": "bridge-matching", "rounds": 1}
    torch.cuda.set_sync_debug_mode("warn")
    try:
        for steps in (2, 2, 4):  # the first also sets the libraries up
            recwarn.clear()
            tiny_fit(*ends, {"train.steps": steps, "coupling.shards": 1}, **options)
            counts.append(sum("synchroniz" in str(each.message) for each in recwarn))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0 < counts[1] == counts[2]


def test_without_a_compiler_the_gpu_preset_runs_eagerly(monkeypatch, caplog):
    def no_compiler(function):
        raise RuntimeError("Failed to find C compiler.\nA long trace")

    monkeypatch.setattr(torch, "compile", no_compiler)
    monkeypatch.setattr(hardware, "_can_compile", cache(hardware._can_compile.__wrapped__))
    card = hardware.Hardware(torch.device("cuda"), torch.bfloat16)
    assert not card.compiles("gpu") and not card.compiles("gpu")
    assert caplog.text.count("Failed to find C compiler.") == 1
