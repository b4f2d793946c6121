import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL

import sbridge
from sbridge.engine import simulator
from sbridge.spaces import latent
from sbridge.spaces.latent import Autoencoder

CPU = torch.device("cpu"), torch.float32


def save_autoencoder(folder, seed):
    torch.manual_seed(seed)
    down, up = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
    AutoencoderKL(3, 3, down, up, [8, 8], norm_num_groups=2).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def autoencoder(tmp_path_factory):
    return save_autoencoder(tmp_path_factory.mktemp("autoencoder"), 0)


@pytest.fixture
def ends(squares):
    return squares(24, (3, 8, 8)), -squares(24, (3, 8, 8), 1)


def test_latents_are_bridged_and_decoded(autoencoder, ends, tiny_fit, tmp_path):
    bridge = tiny_fit(*ends, latent=autoencoder, run=tmp_path / "run")
    assert bridge.run.shards.read("data-source", 0)["x"].shape == (20, 4, 4, 4)
    assert not [name for name in bridge.run.shards.cached() if "pixels" in name]
    coder = Autoencoder.named(autoencoder)
    start, goal = (coder.decode(coder.encode(x, *CPU), 3, *CPU).mean(0) for x in ends)
    moved = bridge.translate(ends[0])
    assert np.abs(moved.mean(0) - goal).mean() < np.abs(start - goal).mean() / 2
    assert sbridge.evaluate(bridge, features="none")["comparisons"][0]["rows"] == 4
    preview = bridge.run.preview(3)
    assert (preview["forward"].shape, preview["paths"].shape) == ((4, 3, 8, 8), (9, 4, 3, 8, 8))
    decoded = coder.decode(coder.encode(ends[1], *CPU), 3, *CPU)
    assert np.abs(decoded - preview["target"][0]).mean((1, 2, 3)).min() < 0.01

    sbridge.export(bridge, tmp_path / "model")
    stored = json.loads((tmp_path / "model/model.json").read_text())["legs"][0]["autoencoder"]
    assert (stored["name"], stored["revision"]) == (autoencoder, coder.revision)
    np.testing.assert_array_equal(sbridge.load(tmp_path / "model").translate(ends[0]), moved)


def test_encoding_resumes_where_it_stopped(autoencoder, ends, tiny_fit, tmp_path, monkeypatch):
    whole, encode, done = tiny_fit(*ends, latent=autoencoder), simulator.encode_block, []

    def counted(*arguments):
        if len(done) == 3 and stopping:
            raise sbridge.RunError("stopped")
        done.append(arguments[-2:])
        return encode(*arguments)

    monkeypatch.setattr(simulator, "encode_block", counted)
    stopping = True
    with pytest.raises(sbridge.RunError, match="stopped"):
        tiny_fit(*ends, latent=autoencoder, run=tmp_path)
    stopping = False
    np.testing.assert_equal(
        tiny_fit(*ends, latent=autoencoder, run=tmp_path).tensors, whole.tensors
    )
    assert len(done) == len(set(done)) == 4


def test_other_weights_and_unfit_rows_are_refused(autoencoder, ends, tiny_fit, tmp_path):
    with pytest.raises(sbridge.InputError, match="sides that 2 divides, not 7 x 8"):
        tiny_fit(*(x[..., :7] for x in ends), latent=autoencoder)
    with pytest.raises(sbridge.InputError, match="values from -1 to 1"):
        tiny_fit(*(255 * x for x in ends), latent=autoencoder)
    copy = shutil.copytree(autoencoder, tmp_path / "copy")
    bridge = tiny_fit(*ends, latent=str(copy), rounds=1)
    save_autoencoder(copy, 1)
    latent._load.cache_clear()
    with pytest.raises(sbridge.InputError, match="weights have changed"):
        bridge.translate(ends[0])
