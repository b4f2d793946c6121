import subprocess
import sys

import numpy as np
import pytest

import sbridge
from sbridge.cli.main import main
from sbridge.methods import own

MODULE = """
import math, pathlib
import torch
from torch import nn

pathlib.Path("imported").touch()

class Net(nn.Module):
    def __init__(self, in_shape, out_shape, condition_size, width, depth):
        super().__init__()
        self.shape = out_shape
        self.layers = nn.Sequential(
            nn.Linear(math.prod(in_shape) + 1, width), nn.Dropout(0.1), nn.SiLU(),
            nn.Linear(width, math.prod(out_shape)),
        )

    def forward(self, x, t, condition):
        return self.layers(torch.cat([x.flatten(1), t[:, None]], 1)).view(-1, *self.shape)

class Misshapen(Net):
    def forward(self, x, t, condition):
        return x

class Other(nn.Module):
    pass

number = 3
"""
OWN = {"network.kind": "my_nets:Net"}
ROWS = np.random.default_rng(0).standard_normal((40, 2, 5), np.float32)


def forget():
    own.trusted.clear()
    sys.modules.pop("my_nets", None)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(own.TRUST, raising=False)
    yield
    forget()


def test_a_stored_name_is_imported_only_on_the_users_word(tiny_fit, tmp_path, monkeypatch, capsys):
    expected = tiny_fit(ROWS, ROWS + 3, OWN, run="run").translate(ROWS)
    assert abs(expected.mean() - 3) < 0.5
    forget()
    (tmp_path / "imported").unlink()
    np.save("x.npy", ROWS)
    translate = ["translate", "run", "x.npy", "--out", "y.npy"]
    for command in (translate, ["resume", "run", "--rounds", "4", "--mlflow", "off"]):
        assert main(command) == 2
        assert "SBRIDGE_TRUST=my_nets:Net" in capsys.readouterr().err
    monkeypatch.setenv(own.TRUST, "my_nets:Other")
    assert main(translate) == 2
    assert not (tmp_path / "imported").exists()

    monkeypatch.setenv(own.TRUST, "my_nets:Other,my_nets:Net")
    assert main(translate) == 0
    forget()
    monkeypatch.delenv(own.TRUST)
    sbridge.trust("my_nets:Net")
    np.testing.assert_array_equal(sbridge.load("run", device="cpu").translate(ROWS), expected)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("absent_module:Net", "cannot be imported"),
        ("my_nets:Absent", "cannot be imported"),
        ("my_nets:number", "not a subclass"),
        ("my_nets:Other", "It must take"),
        ("my_nets:Misshapen", r"returned shape \(2, 4, 5\), not \(2, 2, 5\)"),
        ("my_nets.Net", "package.module:Class"),
    ],
)
def test_a_wrong_network_is_refused_before_anything_is_written(kind, message, tiny_fit, tmp_path):
    with pytest.raises(sbridge.InputError, match=message):
        tiny_fit(ROWS, ROWS, {"network.kind": kind}, run="run")
    assert not (tmp_path / "run").exists()


def test_it_reaches_ray_workers_that_cannot_import_it(tiny_fit, tmp_path):
    here = tiny_fit(ROWS, ROWS + 3, OWN, threads=1)
    (tmp_path / "imported").unlink()
    np.save("x.npy", ROWS)
    script = f"""
import os, numpy as np, sbridge
sbridge.trust("my_nets:Net")
os.remove("my_nets.py")
x = np.load("x.npy")
sbridge.fit(x, x + 3, run="run", ray="local", device="cpu", threads=1, mlflow="off",
            set={here.header["asked"]!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240)
    np.testing.assert_equal(sbridge.load("run").tensors, here.tensors)
