"""Peak memory of a fit and a translation as each format grows. Linux only."""

import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from sbridge.benchmarks.costs import SBRIDGE, cost_of

WIDTH, TARGET_ROWS = 50, 5000
FORMATS = (".npy", ".parquet", ".csv", *[".h5ad"] * bool(importlib.util.find_spec("anndata")))
SHORT = ("rounds=2", "train.steps=1", "network.width=16", "sampler.steps=2", "coupling.block=256")


def memory(sizes: Sequence[int] = (500_000, 2_500_000)) -> Iterator[dict[str, Any]]:
    """The trainer, the simulator and the driver share a process, so its peak bounds a worker's."""
    settings = [f"--set={setting}" for setting in SHORT]
    for suffix in FORMATS:
        for rows in sizes:
            with tempfile.TemporaryDirectory() as name:
                source, target, out = (Path(name, end + suffix) for end in "abc")
                _write(source, rows)
                _write(target, TARGET_ROWS)
                run = f"{name}/run"
                commands = {
                    "fit": (source, target, "--run", run, "--mlflow", "off", *settings),
                    "translate": (run, source, "--out", out, "--steps", 1),
                }
                row = {"format": suffix, "rows": rows, "file_mb": source.stat().st_size // 10**6}
                for verb, words in commands.items():
                    cost = cost_of([*SBRIDGE, verb, *words])
                    row |= {f"{verb}_{key}": cost[key] for key in ("peak_mb", "cpu_seconds")}
                yield row


def _write(path: Path, rows: int) -> None:
    x = np.random.default_rng(rows).standard_normal((WIDTH, rows), np.float32)
    if path.suffix == ".npy":
        np.save(path, np.ascontiguousarray(x.T))
    elif path.suffix == ".h5ad":
        import anndata

        anndata.AnnData(x.T).write_h5ad(path)
    else:
        table = pa.table({"id": np.arange(rows)} | {f"x{i}": each for i, each in enumerate(x)})
        (pyarrow.csv.write_csv if path.suffix == ".csv" else pq.write_table)(table, path)
