"""The vector step obeys a CUDA graph's rules, shown with a stand-in that enforces them."""

import numpy as np
import pytest
import torch
from support.runs import fit
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sbridge.engine import graphs
from sbridge.engine.hardware import Hardware

SETTINGS = {"rounds": 2, "train__steps": 6, "train__accumulate": 2}
READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    """Replays operations on the same memory, with the same constants, and with no Python."""

    def __init__(self, step):
        super().__init__()
        self.calls, self.launches = [], 0
        with self:
            step()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not READS_BACK & set(operation.tags), operation
        assert operation != torch.ops.aten.lift_fresh.default, "a tensor was made on the host"
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, tree_leaves(result)))
        return result

    @torch.no_grad()
    def __call__(self):
        self.launches += 1
        for operation, args, kwargs, outputs in self.calls if self.launches > 1 else ():
            for old, new in zip(outputs, tree_leaves(operation(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_replayed_step_trains_as_the_step_itself(precision, monkeypatch, caplog):
    def failing(step):
        raise RuntimeError("operation not permitted when stream is capturing")

    plain, tapes = fit(precision=precision, **SETTINGS), []
    monkeypatch.setattr(Hardware, "graphs", lambda self, network: True)
    monkeypatch.setattr(graphs, "capture", failing)
    eager = fit(precision=precision, **SETTINGS)
    assert "without a CUDA graph" in caplog.text
    monkeypatch.setattr(graphs, "capture", lambda step: tapes.append(Tape(step)) or tapes[-1])
    replayed = fit(precision=precision, **SETTINGS)
    assert tapes and {tape.launches for tape in tapes} == {6 - graphs.EAGER_STEPS}
    np.testing.assert_equal(replayed.run.tensors(2), eager.run.tensors(2))
    for name, tensor in plain.tensors.items() if precision == "float32" else ():
        np.testing.assert_allclose(replayed.tensors[name], tensor, rtol=1e-3, atol=1e-4)
