"""Default fits on folders of MNIST digits, scored on every fifth image, which no fit sees.

`mnist` is a CSV file with no header: 784 pixels from 0 to 255, then the label.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional as F

from sbridge.data.inputs import open_one
from sbridge.data.selection import Selection
from sbridge.errors import InputError
from sbridge.metrics import frechet_distance, kernel_distance, psnr
from sbridge.reporting.pictures import MOST_IMAGES, image_grid, png
from sbridge.verbs.fit import fit

Row = dict[str, Any]
SIDE, BLUR = 28, 2.0  # pixels
JUDGE_STEPS = 1200


def unpaired(mnist: str | Path, grids: Path | None = None, size: int = 14) -> list[Row]:
    """Digits 0-4 to 5-9, by BM² and by bridge matching on independent pairs with the same sigma.

    A small network, trained on the same training images, judges classes and gives the features.
    """
    images, labels, tested = _digits(mnist)
    rows, shown = [], {}
    with tempfile.TemporaryDirectory() as name:
        parts = {"A": labels < 5, "B": labels >= 5}
        for end, chosen in parts.items():
            _write(Path(name, f"train{end}"), images[chosen & ~tested])
            _write(Path(name, f"test{end}"), images[chosen & tested])
        train_a, train_b, shown["0-4"], real = (
            _read(Path(name, folder), size) for folder in ("trainA", "trainB", "testA", "testB")
        )
        known = np.concatenate([labels[chosen & ~tested] for chosen in parts.values()])
        judge = _judge(np.concatenate([train_a, train_b]), known)

        def scores(x: np.ndarray) -> Row:
            ours, theirs = (judge[:-1](torch.tensor(z)).numpy() for z in (x, train_b))
            return {
                "images": len(x),
                "share_in_5_to_9": float((judge(torch.tensor(x)).argmax(1) >= 5).float().mean()),
                "frechet": frechet_distance(ours, theirs),
                "kernel": kernel_distance(ours, theirs),
            }

        rows += [{"method": "real 5-9", **scores(real)}]
        rows += [{"method": "unmoved", **scores(shown["0-4"])}]
        for method, settings in (("bm2", {}), ("bridge-matching", {"train.reverse": False})):
            shown[method], cost = _translated(Path(name), method, size, set=settings)
            move = float(np.mean((shown[method] - shown["0-4"]) ** 2))
            rows.append({"method": method, **scores(shown[method]), "move": move, **cost})
    _draw(shown, grids, "unpaired")
    return rows


def paired(
    mnist: str | Path, grids: Path | None = None, methods: Sequence[str] = ("i2sb", "ddbm")
) -> list[Row]:
    """4x super-resolution, from a bicubic enlargement, and deblurring, at 28 x 28."""
    images, _, tested = _digits(mnist)
    small = F.avg_pool2d(torch.tensor(images), 4)
    tasks = {
        "super-resolution": F.interpolate(small, SIDE, mode="bicubic").numpy(),
        "deblurring": gaussian_filter(images, (0, 0, BLUR, BLUR)),
    }
    rows, truth = [], images[tested]
    for task, degraded in tasks.items():
        with tempfile.TemporaryDirectory() as name:
            _write(Path(name, "trainA"), degraded[~tested])
            _write(Path(name, "trainB"), images[~tested])
            _write(Path(name, "testA"), degraded[tested])
            shown = {"input": _read(Path(name, "testA"), SIDE)}
            before = psnr(shown["input"], truth, 2)
            for method in methods:
                shown[method], cost = _translated(Path(name), method, SIDE, paired=True)
                after = psnr(shown[method], truth, 2)
                decibels = {"input_psnr": before, "psnr": after, "gain": after - before}
                rows.append({"task": task, "method": method, **decibels, **cost})
        _draw(shown | {"truth": truth}, grids, task)
    return rows


def _digits(mnist: str | Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images from -1 to 1, their labels, and which are for testing."""
    try:
        table = np.loadtxt(mnist, np.uint8, delimiter=",", ndmin=2)
        images = table[:, :-1].reshape(len(table), 1, SIDE, SIDE).astype(np.float32) / 127.5 - 1
    except (OSError, ValueError) as error:
        raise InputError(f"{mnist} must hold 784 pixels and a label a line: {error}") from None
    return images, table[:, -1], np.arange(len(table)) % 5 == 0


def _write(folder: Path, images: np.ndarray) -> None:
    folder.mkdir()
    for index, pixels in enumerate(np.rint((images.clip(-1, 1) + 1) * 127.5).astype(np.uint8)):
        Image.fromarray(pixels[0]).save(folder / f"{index:06}.png")


def _read(folder: Path, size: int) -> np.ndarray:
    chunks = open_one(folder, Selection(size=size)).chunks()
    return np.concatenate([chunk.values for chunk in chunks])


def _translated(folder: Path, method: str, size: int, **options: Any) -> tuple[np.ndarray, Row]:
    """testA as a fit from trainA to trainB writes it, and what the fit took."""
    wall, cpu = time.perf_counter(), time.process_time()
    bridge = fit(folder / "trainA", folder / "trainB", method=method, size=size, **options)
    cost = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    bridge.translate(folder / "testA", folder / method)
    return _read(folder / method, size), {"sigma": bridge.sigma, **cost}


def _judge(images: np.ndarray, labels: np.ndarray) -> nn.Sequential:
    x, y = torch.tensor(images), torch.tensor(labels).long()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        judge = nn.Sequential(
            *(nn.Conv2d(1, 24, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(24, 48, 3), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), nn.Flatten()),
            *(nn.Dropout(0.3), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 10)),
        )
        judge(x[:1])
        optimiser = torch.optim.AdamW(judge.parameters(), 3e-3)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, JUDGE_STEPS)
        for rows in torch.randint(len(x), (JUDGE_STEPS, 64)):
            optimiser.zero_grad()
            F.cross_entropy(judge(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    return judge.eval().requires_grad_(False)


def _draw(shown: dict[str, np.ndarray], folder: Path | None, name: str) -> None:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        rows = {title: x[:: max(len(x) // MOST_IMAGES, 1)] for title, x in shown.items()}
        (folder / f"{name}.png").write_bytes(png(image_grid(rows, (-1, 1))))
