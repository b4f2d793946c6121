import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import sbridge
from sbridge.core.spectral import SpectralBase
from sbridge.core.tiled import Tiled
from sbridge.metrics import psnr
from sbridge.model import panels

SIDES = st.integers(1, 12)


def picture(height, width, seed):
    """Flat patches with sharp edges, in 8 bits."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 3)
    return np.where(field > 0, 190, 60).astype(np.uint8)


def noisy(x):
    return (x + np.random.default_rng(x.size).normal(0, 25, x.shape)).clip(0, 255).astype(np.uint8)


def write(folder, pictures):
    folder.mkdir()
    for index, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def denoiser(tmp_path_factory):
    root, clean = tmp_path_factory.mktemp("crops"), [picture(90, 70 + i, i) for i in range(4)]
    ends = write(root / "noisy", map(noisy, clean)), write(root / "clean", clean)
    small = {"train.steps": 100, "network.width": 16, "train.batch": 16, "held_out": 4}
    return sbridge.fit(*ends, paired=True, crop=16, rounds=2, device="cpu", threads=1, set=small)


@given(st.integers(1, 4), SIDES, SIDES)
@settings(deadline=None, max_examples=20)
def test_the_transform_is_a_rotation_and_resizes_to_itself(channels, height, width):
    base, x = SpectralBase((channels, height, width), 0), torch.randn(9, channels * height * width)
    base.orient(x)
    base.gain.copy_(x[0])
    y = base.rotate(x)
    torch.testing.assert_close(y.norm(dim=1), x.norm(dim=1))
    torch.testing.assert_close(base.unrotate(y), x, atol=1e-5, rtol=0)
    torch.testing.assert_close(base.resized(height, width).gain, x[0], atol=1e-4, rtol=0)


@given(SIDES, SIDES, st.integers(0, 30), st.integers(0, 30))
@settings(deadline=None, max_examples=30)
def test_tiles_add_up_to_the_whole(height, width, taller, wider):
    x, t = torch.randn(2, 3, height + taller, width + wider), torch.rand(2)
    tiled = Tiled(lambda x, t, _: x[:, :1] * t.view(-1, 1, 1, 1), (1, height, width))
    torch.testing.assert_close(tiled(x, t, None), x[:, :1] * t.view(-1, 1, 1, 1))


def test_a_model_of_crops_restores_pictures_at_their_own_sizes(denoiser, tmp_path):
    clean = [picture(50, 83, 7), picture(11, 40, 8)]
    folder = write(tmp_path / "in", map(noisy, clean))
    denoiser.translate(folder, tmp_path / "out", mean=True)
    for index, truth in enumerate(clean):
        found, before = np.asarray(Image.open(tmp_path / f"out/{index}.png")), noisy(truth)
        assert found.shape == truth.shape
        assert psnr(found, truth) > psnr(before, truth) + 4
    assert [x.shape for x in denoiser.translate(folder, size=22)] == [(1, 22, 37), (1, 22, 80)]
    with pytest.raises(sbridge.InputError, match=r"cannot be written as \.npy"):
        denoiser.translate(folder, tmp_path / "out.npy")


@pytest.mark.parametrize("method", ["augmented", "i2sb"])
def test_panels_share_their_noise_and_so_leave_no_seams(method, tmp_path, tiny_fit, monkeypatch):
    clean = [picture(60, 60, i) for i in range(3)]
    ends = write(tmp_path / "a", map(noisy, clean)), write(tmp_path / "b", clean)
    bridge = tiny_fit(*ends, {"train.lr": 1e-9}, method=method, paired=True, crop=16, rounds=1)
    x = noisy(picture(140, 150, 9))[None, None] / 127.5 - 1
    whole, other = (bridge.translate(x, seed=seed) for seed in (0, 1))
    monkeypatch.setattr(panels, "PANEL", 64)
    error = (bridge.translate(x) - whole)[0, 0] ** 2
    assert 0 < max(error.mean(0).max(), error.mean(1).max()) < np.mean((other - whole) ** 2) / 5


def test_size_is_obeyed_or_refused(tmp_path, tiny_fit):
    folder = write(tmp_path / "in", [picture(20, 30, i) for i in range(12)])
    spectral, full = (
        tiny_fit(folder, folder, {"network.spectral": each}, size=8, rounds=1)
        for each in (True, False)
    )
    assert spectral.translate(folder).shape == (12, 1, 8, 8)
    assert spectral.translate(folder, size=18).shape == (12, 1, 18, 18)
    with pytest.raises(sbridge.InputError, match="takes pictures of 8 x 8 only"):
        full.translate(folder, size=18)
