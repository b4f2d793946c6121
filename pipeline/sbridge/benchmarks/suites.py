"""`sbridge bench`: run suites by name, and keep their rows in Parquet and MLflow."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sbridge.benchmarks import accuracy, climate, euler, speed
from sbridge.benchmarks.accuracy import Options, Row
from sbridge.errors import InputError

DEFAULT = ("gaussians", "mixture", "products")


def _call(name: str, options: Options, data: str | None = None) -> Iterable[Row]:
    module, function = name.split(":")
    arguments = [options.path(data)] if data else []
    return getattr(import_module(f"sbridge.benchmarks.{module}"), function)(*arguments)


SUITES: dict[str, Callable[[Options], Iterable[Row]]] = {
    "gaussians": accuracy.gaussians,
    "mixture": accuracy.mixture,
    "products": accuracy.products,
    "cells": accuracy.cells,
    "climate": climate.climate,
    "race": accuracy.race,
    "kernels": partial(_call, "kernels:kernels"),
    "methods": partial(_call, "methods:gaussians"),
    "feedback": partial(_call, "methods:crossing"),
    "potentials": partial(_call, "methods:potentials"),
    "evaluation": partial(_call, "evaluation:evaluation"),
    "speed": speed.speed,
    "euler": euler.euler,
    "overheads": partial(_call, "overheads:overheads"),
    "overlap": partial(_call, "overheads:overlap"),
    "memory": partial(_call, "memory:memory"),
    "scale": partial(_call, "scale:scale"),
    "soak": partial(_call, "soak:soak"),
    "image-speed": partial(_call, "image_speed:image_speed"),
    "images-unpaired": partial(_call, "images:unpaired", data="MNIST as a CSV file"),
    "images-paired": partial(_call, "images:paired", data="MNIST as a CSV file"),
}


def bench(names: Sequence[str], options: Options, out: Path, mlflow: str | None) -> None:
    """Print and store each row as it comes, so that a stop loses nothing."""
    if unknown := [name for name in names if name not in SUITES]:
        raise InputError(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(SUITES)}.")
    for name in names or (*DEFAULT, *(["cells"] if options.data else [])):
        path, rows = out / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.parquet", []
        for row in SUITES[name](options):
            rows.append(row)
            print(
                f"{name}: " + ", ".join(f"{key} {_shown(value)}" for key, value in row.items()),
                flush=True,
            )
            out.mkdir(parents=True, exist_ok=True)
            columns = dict.fromkeys(key for each in rows for key in each)
            pq.write_table(
                pa.table({key: [each.get(key) for each in rows] for key in columns}), path
            )
        files = [path, *([_plot_race(rows, path.with_suffix(".png"))] if name == "race" else [])]
        print(f"Wrote {' and '.join(map(str, files))}.")
        if mlflow != "off":
            from sbridge.tracking.results import log_results

            log_results(mlflow, name, rows, files)


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _plot_race(rows: list[Row], path: Path) -> Path:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.6), layout="constrained")
    panel = figure.subplots()
    for method in dict.fromkeys(row["method"] for row in rows):
        points = [(row["seconds"], row["path_kl"]) for row in rows if row["method"] == method]
        panel.loglog(*zip(*points, strict=True), "o-", label=method)
    panel.set(xlabel="seconds", ylabel="path KL", title="Mixture benchmark, d = 64, eps = 1")
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    figure.savefig(path, dpi=110)
    return path
