from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import sbridge
from sbridge.data.images import Images
from sbridge.data.selection import Schema
from sbridge.engine import trainer
from sbridge.engine.trainer import Trainer
from sbridge.metrics import psnr
from sbridge.plan.defaults import resolve
from sbridge.spaces.frame import Frame
from sbridge.spaces.space import Space
from sbridge.verbs.prepare import make_job

JOBS = Path(__file__).parents[2] / "jobs"
PLAIN = Space(np.array(0.0), np.array(1.0))


def recipe_for(shape, rows, asked, detail=1.0):
    schema, frame = (
        Schema(kind="image", shape=shape),
        Frame(PLAIN, PLAIN, PLAIN, 0.5, finest=detail),
    )
    return resolve(asked, schema, [rows, rows], frame, "shared")


def write(folder, images):
    folder.mkdir()
    for index, image in enumerate(images):
        pixels = ((image.transpose(1, 2, 0).squeeze() + 1) * 127.5).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def test_folders_translate_both_ways_under_their_names(tmp_path, squares, tiny_fit):
    dark = write(tmp_path / "dark", squares(24, (3, 9, 7)))
    light = write(tmp_path / "light", -squares(24, (3, 9, 7), 1))
    bridge = tiny_fit(dark, light, set={"train.flip": True, "coupling.half": True})
    assert bridge.problem.recipe.network.kind == "unet"
    for folder, reverse in ((dark, False), (light, True)):
        out = tmp_path / f"from-{folder.name}"
        bridge.translate(folder, out, reverse=reverse)
        pixels = np.stack([Image.open(out / file.name) for file in folder.iterdir()])
        assert pixels.shape == (24, 9, 7, 3)
        assert (pixels.mean() < 128) == reverse


def smooth(n, shape, seed=0, blur=1.5):
    """Gaussian fields whose channels go together."""
    z = np.random.default_rng(seed).standard_normal((n, *shape), np.float32)
    return gaussian_filter(z + z[:, :1], (0, 0, blur, blur))


def test_fields_take_the_targets_spectrum_and_keep_its_variance(tiny_fit):
    source, target = smooth(100, (2, 24, 24), 0, 3), smooth(100, (2, 24, 24), 1, 0.3)
    bridge = tiny_fit(source, target, {"train.lr": 1e-6, "sampler.steps": 1}, rounds=2, sigma=2)
    moved = bridge.translate(source)
    for measure in (np.var, lambda x: np.diff(x).var(), lambda x: np.diff(x, axis=1).var()):
        assert measure(moved) == pytest.approx(measure(target), rel=0.05)


def test_a_mean_keeps_a_real_pattern_and_drops_a_chance_one(tiny_fit):
    x, hill = smooth(24, (1, 36, 36)), np.linspace(-3, 3, 36, dtype=np.float32)
    tensors = tiny_fit(x, x + hill, rounds=1, scale="shared").tensors
    flat, sloped = (tensors[f"average/drifts.0.base.mean{i}"].reshape(36, 36) for i in (0, 1))
    assert np.ptp(flat) == 0
    assert np.corrcoef(sloped.mean(0), hill)[0, 1] > 0.99 and sloped.std() > 1


def test_the_mean_of_a_paired_fit_beats_its_linear_start_and_its_draws(squares, tiny_fit):
    clean = squares(300, (1, 8, 8))
    noisy = clean + np.random.default_rng(0).normal(0, 0.6, clean.shape).astype(np.float32)
    settings = {"train.steps": 60, "train.batch": 32, "network.width": 16, "sampler.steps": 6}
    linear, trained = (
        tiny_fit(noisy[50:], clean[50:], each, paired=True, rounds=2)
        for each in ({"train.lr": 1e-9}, settings)
    )
    start, mean, draw = (
        psnr(bridge.translate(noisy[:50], mean=mean), clean[:50])
        for bridge, mean in ((linear, True), (trained, True), (trained, False))
    )
    assert start > psnr(noisy[:50], clean[:50]) + 2
    assert mean > start + 2 and mean > draw


def test_mirror_images_in_training_leave_left_and_right_apart(tiny_fit):
    x = smooth(300, (1, 8, 8), blur=0.5)
    y = np.roll(x, 1, 3)
    settings = {"train.steps": 500, "train.batch": 16, "network.width": 16, "network.mirrors": True}
    bridge = tiny_fit(x[50:], y[50:], settings, paired=True, rounds=2, precision="float32")
    assert np.mean((bridge.translate(x[:50], mean=True) - y[:50]) ** 2) < y.var() / 4


@pytest.mark.parametrize(("shift", "blur"), [(0, 1), (1, 1), (0, 2)])
def test_smooth_pairs_are_mirrored_unless_they_are_shifted_or_streaked(shift, blur, tiny_fit):
    sharp = smooth(40, (1, 16, 16))
    blurred = gaussian_filter(np.roll(sharp, shift, 2), (0, 0, 1, blur)).round(2)
    bridge = tiny_fit(blurred, sharp, paired=True, rounds=1)
    assert bridge.problem.recipe.network.mirrors == ((shift, blur) == (0, 1))


@pytest.mark.parametrize("rows", [150, 5000])
def test_unpaired_photographs_are_mirrored_and_rolled_if_they_are_few(rows):
    network = recipe_for((3, 32, 32), rows, {}, detail=0.2).network
    assert network.mirrors == network.shifts == (rows == 150)


@pytest.mark.parametrize("turned", [False, True])
def test_pairs_are_rolled_only_if_they_line_up(turned, tiny_fit):
    x = smooth(40, (1, 16, 16))
    bridge = tiny_fit(x, (x.swapaxes(2, 3) if turned else x).round(1), paired=True, rounds=1)
    assert bridge.problem.recipe.network.shifts != turned


def test_a_few_noisy_pairs_are_not_memorised(tiny_fit):
    clean = smooth(224, (1, 12, 12))
    noisy = clean + np.random.default_rng(1).normal(0, 0.3, clean.shape).astype(np.float32)
    settings = {"train.steps": 60, "train.batch": 32, "network.width": 16}
    linear, trained = (
        psnr(bridge.translate(noisy[24:], mean=True), clean[24:], 1)
        for each in ({"train.lr": 1e-9}, settings)
        for bridge in [tiny_fit(noisy[:24], clean[:24], each, paired=True, rounds=2)]
    )
    assert trained > linear - 0.2  # of Gaussian fields, the linear filter is the best there is


def test_unpaired_pictures_take_the_targets_look_and_keep_their_layout(tiny_fit):
    """Soft hills become flat patches, which no linear filter can do."""
    soft, patches = smooth(400, (1, 12, 12)), np.sign(smooth(400, (1, 12, 12), 1))
    soft /= soft.std()
    settings = {"network.spectral": True, "train.steps": 50, "train.batch": 32, "network.width": 16}
    bridge = tiny_fit(soft[50:], patches, settings | {"sampler.steps": 4}, rounds=4)
    x = soft[:50]
    moved, draws = bridge.translate(x), bridge.translate(x, draws=2)
    assert np.mean(np.abs(moved) < 0.5) < 0.75 * np.mean(np.abs(x) < 0.5)
    flow, draw = (np.mean(np.sign(each) != np.sign(x)) for each in (moved, draws))
    assert flow < 0.12 < draw
    np.testing.assert_array_equal(moved, bridge.translate(x, ode=True))
    assert not np.array_equal(*draws)
    mean = bridge.translate(x[:4], mean=True)
    assert np.mean((mean - bridge.translate(x[:4], mean=True, draws=200, seed=1)) ** 2) < 0.02


@pytest.mark.parametrize(
    "asked",
    [
        {"method": "imf"},
        {"method": "ot-cfm"},
        {"method": "bridge-matching", "train.reverse": False},
        {"paired": True},
        {"preset": "gpu"},
    ],
)
def test_the_flow_is_chosen_only_where_one_network_learns_both_ways_at_once(asked):
    usual, other = (recipe_for((3, 32, 32), 4000, each, 0.2) for each in ({}, asked))
    assert usual.sampler.flow and usual.network.shared
    assert not (other.sampler.flow or other.network.shared) and other.sigma < usual.sigma / 3


def test_the_flow_is_refused_without_a_way_back():
    with pytest.raises(sbridge.InputError, match=r"sampler\.flow needs both directions"):
        recipe_for((3, 32, 32), 100, {"paired": True, "sampler.flow": True})


def test_sigma_for_draws_of_photographs_grows_with_the_budget():
    digits, short, long = (
        recipe_for(shape, 4000, asked, detail)
        for shape, asked, detail in [
            ((1, 14, 14), {}, 0.6),
            ((3, 32, 32), {"sampler.flow": False}, 0.2),
            ((3, 32, 32), {"preset": "gpu"}, 0.2),
        ]
    )
    assert (digits.network.spectral, short.network.spectral) == (False, True)
    assert 2 * short.sigma < long.sigma < digits.sigma / 2


@pytest.mark.parametrize("method", ["i2sb", "ddbm"])
def test_a_paired_fit_deblurs_fields_too_large_to_rotate(method, squares, tiny_fit):
    sharp = 100 * squares(200, (1, 3, 343))
    sharp = np.maximum.reduce([np.roll(sharp, 11 * k, (0, 3)) for k in range(20)])
    blurred = gaussian_filter(sharp, (0, 0, 0, 1.5))
    settings = {"train.steps": 70, "network.width": 16, "network.patch": 4, "sampler.steps": 1}
    bridge = tiny_fit(blurred[20:], sharp[20:], settings, method=method, paired=True, rounds=2)
    assert psnr(bridge.translate(blurred[:20]), sharp[:20]) > psnr(blurred[:20], sharp[:20]) + 3


def test_classes_steer_one_network_shared_by_both_directions(squares, tiny_fit):
    x, labels = squares(40, (2, 5, 5)), np.repeat(["up", "down"], 20)
    y = x + np.where(labels == "up", 5, -5)[:, None, None, None].astype(np.float32)
    bridge = tiny_fit(x, y, method="alpha-dsbm", conditions=(labels, labels), sigma=0.5)
    moves = (bridge.translate(x, condition=labels) - x).mean((1, 2, 3))
    assert (moves[:20] > 4).all() and (moves[20:] < -4).all()


def test_a_lone_networks_halved_batch_learns_what_the_whole_does(squares, tiny_fit, monkeypatch):
    x, fits = squares(24, (1, 10, 10)), []
    for cores in (1, 2):
        monkeypatch.setattr(trainer, "cpu_count", lambda cores=cores: cores)
        fits.append(tiny_fit(x.swapaxes(2, 3), x, paired=True, precision="float32"))
    whole, halved = (bridge.run.record(3)["metrics"]["loss/forward"] for bridge in fits)
    assert halved == pytest.approx(whole, rel=1e-4)
    whole, halved = (bridge.tensors["average/drifts.0.body.head.weight"] for bridge in fits)
    assert 0 < np.abs(halved - whole).max() < 0.01 * np.abs(whole).max()  # it starts at zero


@pytest.mark.parametrize(("spectral", "paired"), [(False, False), (True, False), (True, True)])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(
    spectral, paired, tmp_path, squares, tiny_fit, monkeypatch
):
    """Weights are channels-last, so the optimiser's moments must come back in that layout.

    A spectral fit's directions, or its batch's halves, add to one gradient from two threads.
    """
    tiny_fit = partial(tiny_fit, paired=paired, set={"network.spectral": spectral})
    ends, train = (squares(24, (1, 10, 10)), squares(24, (1, 10, 10), 1)), Trainer.train
    whole = tiny_fit(*ends)

    def until_the_last(self, round_, *more):
        if round_.last:
            raise sbridge.RunError("stopped")
        return train(self, round_, *more)

    with monkeypatch.context() as patch, pytest.raises(sbridge.RunError, match="stopped"):
        patch.setattr(Trainer, "train", until_the_last)
        tiny_fit(*ends, run=tmp_path / "run")
    np.testing.assert_equal(tiny_fit(*ends, run=tmp_path / "run").tensors, whole.tensors)


@pytest.mark.parametrize(
    "setting", [{"network.kind": "unet"}, {"train.flip": True}, {"network.spectral": True}]
)
def test_vectors_refuse_what_needs_images(setting):
    with pytest.raises(sbridge.InputError, match=r"needs rows of shape \(channels, height, width"):
        recipe_for((6,), 100, setting)


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 14, 14), (4, 32, 32), (3, 256, 256), (99, 7, 50)])
def test_presets_fit_cells_in_channels_and_generations_in_memory(preset, shape):
    for rows in (10, 5000, 10**6):
        recipe = recipe_for(shape, rows, {"preset": preset})
        assert shape[0] * recipe.network.patch**2 <= recipe.network.width
        assert recipe.coupling.shards * recipe.coupling.shard * np.prod(shape) < 2**29


def test_pairs_are_fitted_one_way_with_less_noise():
    apart, paired = (
        recipe_for((1, 28, 28), 1000, {"method": "bridge-matching", "paired": paired})
        for paired in (False, True)
    )
    assert apart.train.reverse and not paired.train.reverse
    assert paired.sigma < apart.sigma / 3


@pytest.mark.parametrize(
    ("name", "shape"), [("emnist-to-mnist", (1, 28, 28)), ("images-256", (3, 256, 256))]
)
def test_job_files_resolve_and_run_when_shrunk(name, shape, tmp_path, squares, tiny_fit):
    path = JOBS / f"{name}.yaml"
    job = make_job(path, None, {})
    recipe = recipe_for(shape, 5000, job.asked())
    assert (job.data.size, recipe.preset) == (shape[1], "gpu")
    assert recipe.train.accumulate % job.trainers == 0

    folder = write(tmp_path / "images", squares(12, (shape[0], 8, 8)))
    settings = job.asked() | {"train.batch": 8, "data.size": 6}
    bridge = tiny_fit(folder, folder, settings, rounds=2)
    assert np.isfinite(bridge.translate(folder)).all()


def test_a_fit_decodes_each_image_once(tmp_path, tiny_fit):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(40, 8, 8))):
        folder = tmp_path / "ab"[index % 2]
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    with patch.object(Images, "retain"):
        expected = tiny_fit(tmp_path / "a", tmp_path / "b", rounds=1)
    with patch.object(Images, "_decode", autospec=True, side_effect=Images._decode) as decode:
        bridge = tiny_fit(tmp_path / "a", tmp_path / "b", rounds=1)
    assert decode.call_count == 40
    np.testing.assert_equal(bridge.tensors, expected.tensors)
