"""Default fits on photographs, beside CycleGAN and Pix2Pix with the same CPU seconds."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from torch.nn import functional as F

from sbridge.benchmarks.accuracy import Options, Row
from sbridge.benchmarks.gans import cyclegan, pix2pix
from sbridge.core.spectral import SpectralBase
from sbridge.data.containers import open_source
from sbridge.data.images import Images
from sbridge.data.selection import Schema, Selection
from sbridge.errors import InputError
from sbridge.evaluation.realism import MODEL, feature_map
from sbridge.metrics import kernel_distance, psnr
from sbridge.model.bridge import Bridge
from sbridge.verbs.fit import fit

SIDE, CROPS, TESTED = 32, 4000, 150
SHOWN, ZOOM, LABEL = 12, 2, 96  # pictures across a grid, their enlargement, and a label's width


def unpaired(options: Options) -> Iterator[Row]:
    """Realism is the kernel distance to the real test images, over that of the unchanged ones."""
    train, test = _domains(options.path("an .npz file of two kinds of pictures"))
    features, names = feature_map(MODEL, (-1, 1)), list(train)
    a, b = train.values()
    bridge, seconds = _timed_fit(a, b, options)
    peers, shown = cyclegan(a, b, seconds), {}
    seen = {name: features(x) for name, x in test.items()}
    for back, (start, finish) in enumerate((names, names[::-1])):
        x = shown[start] = test[start]
        results = {
            "bridge": bridge.translate(x, reverse=bool(back)),
            "bridge --noise 1": bridge.translate(x, reverse=bool(back), noise=1),
            "CycleGAN": peers[back](x),
        }
        for method, moved in results.items():
            moved = shown[method + " " * back] = moved.clip(-1, 1)
            ours, unchanged = (
                kernel_distance(each, seen[finish]) for each in (features(moved), seen[start])
            )
            scores = {"distance": ours / unchanged, "move": float(np.mean((moved - x) ** 2))}
            yield {"to": finish, "method": method, **scores, "cpu_seconds": seconds}
    _draw(shown, options.out / "images-unpaired.png")


def paired(options: Options) -> Iterator[Row]:
    """Crops from the left three quarters of each photograph train, and crops from the rest test."""
    photographs = _photographs(options.path("a folder of photographs"))
    features, rng = feature_map(MODEL, (-1, 1)), np.random.default_rng(0)
    tasks = {
        "blur": lambda x: gaussian_filter(x, (0, 1.2, 1.2)),
        "noise": lambda x: x + 0.2 * rng.standard_normal(x.shape, np.float32),
        "low-resolution": _coarsened,
    }
    for task, degrade in tasks.items():
        pairs = [np.stack([_in_8_bits(degrade(x)), x]) for x in photographs]
        parts = [np.split(x, [x.shape[-1] * 3 // 4], -1) for x in pairs]
        (a, b), (x, truth) = (
            _crops([each[i] for each in parts], n) for i, n in enumerate((CROPS, TESTED))
        )
        bridge, seconds = _timed_fit(a, b, options, paired=True)
        results = {
            "input": x,
            "linear filter": _filtered(a, b, x),
            "Pix2Pix": pix2pix(a, b, seconds)[0](x),
            "bridge --mean": bridge.translate(x, mean=True),
            "bridge": bridge.translate(x),
        }
        real = features(truth)
        for method, found in results.items():
            scores = {
                "psnr": psnr(found.clip(-1, 1), truth, 2),
                "distance": kernel_distance(features(found), real),
            }
            yield {"task": task, "method": method, **scores, "cpu_seconds": seconds}
        _draw(results | {"truth": truth}, options.out / f"images-{task}.png")


def _timed_fit(a: np.ndarray, b: np.ndarray, options: Options, **more: Any) -> tuple[Bridge, float]:
    began = time.process_time()
    bridge = fit(a, b, threads=1, device="cpu", **options.fit, **more)
    return bridge, time.process_time() - began


def _domains(path: Path) -> list[dict[str, np.ndarray]]:
    """The training and the test images of each kind, from -1 to 1."""
    try:
        stored = np.load(path)
        first, second = (key[:-6] for key in stored.files if key.endswith("_train"))
        return [
            {
                name: stored[f"{name}_{part}"].transpose(0, 3, 1, 2) / np.float32(127.5) - 1
                for name in (first, second)
            }
            for part in ("train", "test")
        ]
    except OSError, ValueError, KeyError, AttributeError:
        raise InputError(
            f"{path} must be an .npz file with A_train, A_test, B_train and B_test, for any names "
            "A and B, each of bytes (images, height, width, channels)."
        ) from None


def _photographs(folder: Path) -> list[np.ndarray]:
    source = open_source(folder, "the photographs", Selection())
    if not isinstance(source, Images) or min(min(each.size) for each in source.facts) < 4 * SIDE:
        raise InputError(f"{folder} must be a folder of photographs, {4 * SIDE} pixels or more.")
    source.adopt(Schema(kind="image", shape=(3, *source.keep_whole(None))), Selection())
    return [source.read(slice(row, row + 1))[0] for row in range(source.rows)]


def _coarsened(x: np.ndarray) -> np.ndarray:
    small = F.interpolate(torch.tensor(x)[None], scale_factor=0.25, mode="area")
    return F.interpolate(small, x.shape[1:], mode="bicubic")[0].numpy()


def _in_8_bits(x: np.ndarray) -> np.ndarray:
    return np.rint((x.clip(-1, 1) + 1) * 127.5) / 127.5 - 1


def _crops(pairs: list[np.ndarray], n: int) -> np.ndarray:
    """(2, n, channels, side, side), from each pair of pictures in turn."""
    rng, views = (
        np.random.default_rng(0),
        [sliding_window_view(x, (SIDE, SIDE), (2, 3)) for x in pairs],
    )
    chosen = (views[index % len(views)] for index in range(n))
    return np.stack(
        [x[:, :, rng.integers(x.shape[2]), rng.integers(x.shape[3])] for x in chosen], 1
    )


def _filtered(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The least-squares gain from a to b at each frequency and principal colour, applied to x."""
    base, (before, after) = (
        SpectralBase(a.shape[1:], 0),
        (z.mean((0, 2, 3), keepdims=True) for z in (a, b)),
    )
    flat = [torch.tensor(z).flatten(1) for z in (a - before, b - after, x - before)]
    base.orient(*flat[:2])
    u, v, w = map(base.rotate, flat)
    return (
        base.unrotate(w * (u * v).sum(0) / (u * u).sum(0).clamp(1e-12)).view(x.shape).numpy()
        + after
    )


def _draw(rows: dict[str, np.ndarray], path: Path) -> None:
    grid = np.block([list(x[:SHOWN]) for x in rows.values()]).repeat(ZOOM, 1).repeat(ZOOM, 2)
    levels = np.rint((grid.clip(-1, 1) + 1) * 127.5).astype(np.uint8)
    page = Image.new("RGB", (LABEL + levels.shape[2], levels.shape[1]), "white")
    page.paste(Image.fromarray(np.moveaxis(levels, 0, -1).squeeze()), (LABEL, 0))
    for index, title in enumerate(rows):
        ImageDraw.Draw(page).text((4, (index + 0.4) * page.height / len(rows)), title, "black")
    path.parent.mkdir(parents=True, exist_ok=True)
    page.save(path)
