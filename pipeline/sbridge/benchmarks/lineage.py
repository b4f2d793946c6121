"""Fates against lineage tracing (Weinreb et al. 2020), from day 2 to day 6, beside moscot.

The folder has larry.csv.gz, from github.com/scDiffEq/LARRY-dataset, with the columns day, type,
spring_x, spring_y and, for day-2 cells with a clone, its share of neutrophils, neu_fraction.
MOSCOT_PYTHON names a Python that has moscot. Each tool's cost is that of its whole commands.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

from sbridge.benchmarks.accuracy import Options, Row
from sbridge.benchmarks.costs import SBRIDGE, cost_of
from sbridge.data.cells import require_anndata

SIZES, FATES = (5000, 50_000), ("fate_Neutrophil", "fate_Monocyte")
PRIOR = 0.01  # of each fate, so that a cell with neither is undecided


def lineage(options: Options) -> Iterator[Row]:
    """--rows gives one size instead of the two."""
    table = pyarrow.csv.read_csv(options.path("the folder of larry.csv.gz") / "larry.csv.gz")
    every = table.to_pandas().query("day != 4")
    sizes = SIZES[: 2 - options.quick] if options.rows == Options.rows else (options.rows,)
    for seed in options.seeds:
        for size in sizes:
            order = every.sample(frac=1, random_state=seed)
            cells = order.iloc[np.argsort(order["neu_fraction"].isna(), kind="stable")[:size]]
            with tempfile.TemporaryDirectory() as folder:
                for row in _tools(cells, Path(folder), seed, options):
                    yield {"cells": size, "seed": seed, **row}


def _tools(cells: Any, folder: Path, seed: int, options: Options) -> Iterator[Row]:
    data, places = folder / "cells.h5ad", cells[["spring_x", "spring_y"]].to_numpy()
    obs = cells[["day", "type"]].astype("category").rename(index=str)
    require_anndata("This benchmark").AnnData(places, obs, obsm={"X_spring": places}).write_h5ad(
        data
    )
    first = (cells["day"] == 2).to_numpy()
    truth = cells["neu_fraction"].to_numpy()[first]
    known = np.isfinite(truth)
    smooth = KNeighborsRegressor(20).fit(places[first][known], truth[known]).predict(None)
    yield {"method": "other clones nearby", **_scores(np.c_[smooth, 1 - smooth], truth[known])}
    settings = [f"--set={each}" for each in options.fit.get("set", ())]
    for name, more in {"sbridge": [], "sbridge --unbalanced": ["--unbalanced"]}.items():
        run, out = folder / name, folder / f"{name}.csv"
        fit = ["fit", data, "--rep=X_spring", "--by=day", f"--seed={seed}", "--mlflow=off"]
        cost = cost_of(
            [*SBRIDGE, *fit, "--run", run, *more, *settings],
            [
                *SBRIDGE,
                "evaluate",
                run,
                "--labels=type",
                "--fates",
                out,
                "--rows=10",
                "--draws=100",
            ],
        )
        fates = np.column_stack(pyarrow.csv.read_csv(out).select(FATES).columns)
        yield {"method": name, **_scores(fates[known], truth[known]), **cost}
    if python := os.environ.get("MOSCOT_PYTHON"):
        script, out = Path(__file__).with_name("moscot_peer.py"), folder / "moscot.npy"
        cost = cost_of([python, "-P", script, data, out])
        yield {"method": "moscot", **_scores(np.load(out)[known], truth[known]), **cost}


def _scores(fates: np.ndarray, truth: np.ndarray) -> Row:
    bias = (fates[:, 0] + PRIOR) / (fates.sum(1) + 2 * PRIOR)
    return {"r": np.corrcoef(bias, truth)[0, 1], "auroc": roc_auc_score(truth > 0.5, bias)}
