"""Every verb on 500 rows, where start-up is all: from Python, the command line and Ray."""

import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import yaml

import sbridge
from sbridge.benchmarks.floors import (
    Row,
    beside,
    best_seconds,
    counted_products,
    fit_products,
    import_seconds,
    python_seconds,
)
from sbridge.metrics import classifier_auc

CLASSIFIERS = 10  # that evaluate trains: five candidates, in two directions
BARE_RAY = """
import ray, torch
from sbridge.cluster.connect import connect
with connect("local"):
    ray.get([ray.remote(lambda: __import__("torch").ones(1).item()).remote() for _ in range(2)])
"""
BARE_MLFLOW = """
import pathlib, tempfile, torch
from sbridge.tracking import address
from sbridge.tracking import logbook
from sbridge.tracking import mirror
import os; os.environ.update(mirror.PRIVATE)
with tempfile.TemporaryDirectory() as folder:
    logbook.connect(address.Address(folder + "/mlflow.db", True))
"""


def interfaces(x0: np.ndarray, x1: np.ndarray) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "a.npy", x0)
        np.save(folder / "b.npy", x1)
        floors = yield from _in_python(folder, x0, x1)
        yield from _as_commands(folder, floors)
        yield from _on_ray(folder, floors)


def _in_python(
    folder: Path, x0: np.ndarray, x1: np.ndarray
) -> Generator[Row, None, dict[str, float]]:
    """Yields the rows, and returns each verb's floor with everything imported."""
    run, generator = folder / "run", folder / "generator"
    noise = sbridge.fit("gaussian", x1, run=generator, rounds=2, mlflow="off")
    fitting = best_seconds(lambda: sbridge.fit(x0, x1, run=run, mlflow="off"), 1)
    bridge = sbridge.load(run)
    rounds, moving = bridge.problem.recipe.rounds, partial(bridge.translate, x0)
    rows = sbridge.evaluate(run)["comparisons"][0]["rows"]
    trees = CLASSIFIERS * best_seconds(lambda: classifier_auc(x0[:rows], x1[:rows]))
    reading = best_seconds(lambda: [file.read_bytes() for file in run.glob("[rw]*/*")])
    floors = {
        "fit": fit_products(bridge),
        "resume": fit_products(bridge) / rounds,
        "status": reading,
        "translate": counted_products(bridge, moving),
        "sample": counted_products(noise, lambda: noise.sample(len(x0))),
        "evaluate": trees,
        "report": trees,
        "export": reading,
    }
    sbridge.report(run, out=folder / "first.html", mlflow="off")
    verbs: dict[str, Callable[[], object]] = {
        "resume": lambda: sbridge.resume(run, rounds=rounds + 1, mlflow="off"),
        "status": lambda: sbridge.status(run),
        "translate": moving,
        "sample": lambda: noise.sample(len(x0)),
        "evaluate": lambda: sbridge.evaluate(run),
        "report": lambda: sbridge.report(run, out=folder / "report.html", mlflow="off"),
        "export": lambda: sbridge.export(run, folder / "model"),
    }
    yield beside("fit", "python", fitting, floors["fit"])
    for verb, work in verbs.items():
        yield beside(verb, "python", best_seconds(work, 1), floors[verb])
    return floors


def _command(folder: Path, line: str) -> float:
    return python_seconds("-m", "sbridge", *line.split(), folder=folder)


def _as_commands(folder: Path, floors: dict[str, float]) -> Iterator[Row]:
    more = sbridge.status(folder / "run")["rounds_total"] + 1
    lines = {
        "--help": "argparse",
        "status run": "argparse, json",
        "fit a.npy b.npy --run plain --mlflow off": "torch, ot",
        f"resume run --rounds {more} --mlflow off": "torch",
        "translate run a.npy --out c.npy": "torch",
        "sample generator -n 500": "torch",
        "evaluate run": "torch, sklearn.ensemble",
        "report run --mlflow off": "torch, sklearn.ensemble, matplotlib.figure",
        "export run --out exported": "torch",
    }
    for line, modules in lines.items():
        verb = line.split()[0]
        floor = import_seconds(modules) + floors.get(verb, 0)
        yield beside(verb, "command", _command(folder, line), floor)
    tracked = _command(folder, "fit a.npy b.npy --run tracked --mlflow mlflow.db")
    yield beside("fit with MLflow", "command", tracked, python_seconds("-c", BARE_MLFLOW))


def _on_ray(folder: Path, floors: dict[str, float]) -> Iterator[Row]:
    """The floor starts a private Ray, and imports torch in the driver and in two workers."""
    from sbridge.cluster.loopback import loopback_cluster

    start = python_seconds("-c", BARE_RAY)
    more = sbridge.status(folder / "run")["rounds_total"] + 1
    for line in (
        "fit a.npy b.npy --run rayed --mlflow off",
        f"resume run --rounds {more} --mlflow off",
        "translate run a.npy --out d.npy",
    ):
        verb = line.split()[0]
        yield beside(verb, "ray", _command(folder, f"{line} --ray local"), start + floors[verb])
    job = {"source": "a.npy", "target": "b.npy", "run": "submitted", "mlflow": "off"}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    with loopback_cluster(jobs=True, num_cpus=2) as cluster:
        seconds = _command(folder, f"submit job.yaml --address http://{cluster.webui_url} --wait")
    yield beside("submit", "ray", seconds, start + floors["fit"])
