"""`sbridge bench`: run suites by name, and keep their rows in Parquet and MLflow."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sbridge.benchmarks import accuracy, climate, few_rows, genes, images, lineage, speed
from sbridge.benchmarks.accuracy import Options, Row
from sbridge.errors import InputError

DEFAULT = ("gaussians", "mixture", "products")


def _call(name: str, options: Options) -> Iterable[Row]:
    module, function = name.split(":")
    return getattr(import_module(f"sbridge.benchmarks.{module}"), function)()


SUITES: dict[str, Callable[[Options], Iterable[Row]]] = {
    "gaussians": accuracy.gaussians,
    "mixture": accuracy.mixture,
    "products": accuracy.products,
    "cells": accuracy.cells,
    "lineage": lineage.lineage,
    "genes": genes.genes,
    "atlas": genes.atlas,
    "climate": climate.climate,
    "rows": few_rows.few_rows,
    "kernels": partial(_call, "kernels:kernels"),
    "methods": partial(_call, "methods:gaussians"),
    "feedback": partial(_call, "methods:crossing"),
    "speed": speed.speed,
    "busy": partial(_call, "busy:busy"),
    "gpu": partial(_call, "gpu:gpu"),
    "memory": partial(_call, "memory:memory"),
    "scale": partial(_call, "scale:scale"),
    "soak": partial(_call, "soak:soak"),
    "image-speed": partial(_call, "image_speed:image_speed"),
    "images-unpaired": images.unpaired,
    "images-paired": images.paired,
}


def bench(names: Sequence[str], options: Options, out: Path, mlflow: str | None) -> None:
    """Print and store each row as it comes, so that a stop loses nothing."""
    if unknown := [name for name in names if name not in SUITES]:
        raise InputError(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(SUITES)}.")
    for name in names or (*DEFAULT, *(["cells"] if options.data else [])):
        path, rows = out / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.parquet", []
        for row in SUITES[name](replace(options, out=out)):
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
        files = [path]
        if name == "rows":
            files.append(path.with_suffix(".png"))
            few_rows.plot(rows, files[1])
        print(f"Wrote {' and '.join(map(str, files))}.")
        if mlflow != "off" and (mlflow or name != "gpu"):  # a first check needs only torch
            from sbridge.tracking.results import log_results

            log_results(mlflow, name, rows, files)


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
