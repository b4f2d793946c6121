"""Peak memory of a fit and a translation as the input grows. Linux only."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sbridge.benchmarks.costs import SBRIDGE, cost_of

WIDTH, ROWS_A_WRITE, CLASSES = 128, 2**15, 8
SHORT = ("rounds=6", "train.steps=40", "network.width=32", "sampler.steps=2", "coupling.block=256")


def memory(gigabytes: Sequence[float] = (1, 10)) -> list[dict[str, Any]]:
    """`gigabytes` counts both ends, which are sorted by class. It needs three times that on disk.

    The trainer, the simulator and the driver share one process, so its peak bounds any worker's.
    """
    results = []
    for size in gigabytes:
        with tempfile.TemporaryDirectory() as name:
            source, target, run, out = (f"{name}/{x}" for x in ("a.npy", "b.npy", "run", "c.npy"))
            rows = round(size * 1e9 / 2 / 4 / WIDTH)
            for seed, path in enumerate((source, target)):
                _write(Path(path), rows, seed)
            settings = [part for setting in SHORT for part in ("--set", setting)]
            fit = _peak("fit", source, target, "--run", run, "--mlflow", "off", *settings)
            translate = _peak("translate", run, source, "--out", out, "--steps", "1")
        results.append({"gigabytes": size, "rows": rows, "fit_mb": fit, "translate_mb": translate})
    return results


def _write(path: Path, rows: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, rows, ROWS_A_WRITE):
            block = rng.random((min(ROWS_A_WRITE, rows - first), WIDTH), np.float32)
            file.write((block + first * CLASSES // rows).data)


def _peak(*arguments: str) -> float:
    return cost_of([*SBRIDGE, *arguments])["peak_mb"]
