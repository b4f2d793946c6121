"""Runs and exports that each released format stored must open, translate and resume.

Run this file to make the archive of the present format. A released archive is never made again:
format-1.zip and format-1-kinds.zip were written by the last release of format 1, and
genes-0.2.zip is what release 0.2.0 exported from a fit of `genes(0, 0.3)` to `genes(1, 3)`.
"""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from support import runs

import sbridge
from sbridge.storage.run import FORMAT, Run

HERE = Path(__file__).parent
ARCHIVES = {1: "format-1-kinds"} | {number: f"format-{number}" for number in range(2, FORMAT + 1)}
FIT = runs.SETTINGS | {"train.steps": 10, "coupling.shards": 1, "coupling.shard": 64, "sigma": 0.5}
FLOW = {"ode": True, "steps": 200}


def table(seed, day):
    rng = np.random.default_rng(seed)
    heat, rain = rng.normal(5 * day, 2, 80), (rng.random(80) > 0.3) * rng.gamma(2, 50, 80)
    return pd.DataFrame({"day": day, "site": ["a", "b"] * 40, "heat": heat, "rain": rain / 1e3})


def pictures(seed, level):
    return np.random.default_rng(seed).normal(level, 0.2, (40, 1, 4, 4)).astype(np.float32)


def counts(seed, mean):
    return np.random.default_rng(seed).poisson(mean, (60, 3)).astype(np.float32)


def genes(seed, level):
    rng = np.random.default_rng(seed)
    return np.log1p(rng.poisson(level * rng.gamma(1, 1, (150, 200))), dtype=np.float32)


# The inputs, the options, the rounds committed before the stop, and the rows to translate.
KINDS = {
    "table": (
        (table(0, 0), table(1, 1)),
        {"data.within": "site", "data.ignore": "day"},
        3,
        table(2, 0),
    ),
    "chain": ((pd.concat([table(d, d) for d in range(3)]),), {"data.by": "day"}, 8, table(3, 0)),
    "images": ((pictures(0, 0), pictures(1, 1)), {"network.width": 2}, 3, pictures(2, 0)[:4]),
    "counts": ((counts(0, 1), counts(1, 4)), {}, 3, counts(2, 1)),
}
PAIRED = {"paired": True, "coupling.block": None}
PAIRS = (counts(0, 2), counts(0, 2)[:, ::-1] + counts(1, 1)), PAIRED, 3, counts(2, 2)
STORED = {number: KINDS | ({"pairs": PAIRS} if number >= 3 else {}) for number in ARCHIVES}


def numbers(rows):
    return rows[["heat", "rain"]].to_numpy() if isinstance(rows, pd.DataFrame) else rows


def opened(folder):
    return sbridge.load(folder, device="cpu", precision="float32")


def test_the_first_stored_run_and_model_open_and_resume(tmp_path):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    for bridge in map(opened, (tmp_path / "run", tmp_path / "model")):
        found = [
            bridge.drift(runs.SOURCE, 0.3),
            bridge.drift(runs.TARGET, 0.6, reverse=True),
            bridge.translate(runs.SOURCE, **FLOW),
        ]
        assert np.stack(found) == pytest.approx(np.load(tmp_path / "results.npy"), abs=2e-3)
    assert sbridge.status(tmp_path / "run")["rounds_done"] == 2
    moved = sbridge.resume(tmp_path / "run", mlflow="off").translate(runs.SOURCE)
    assert sbridge.status(tmp_path / "run")["state"] == "finished"
    assert moved.mean(0) == pytest.approx(runs.TARGET.mean(0), abs=0.5)


@pytest.mark.parametrize(("number", "kind"), [(n, kind) for n in STORED for kind in STORED[n]])
def test_each_kind_of_stored_run_and_model_opens_and_resumes(number, kind, tmp_path):
    shutil.unpack_archive(HERE / f"{ARCHIVES[number]}.zip", tmp_path)
    (inputs, _, _, rows), folder = STORED[number][kind], tmp_path / kind
    for bridge in map(opened, (folder / "run", folder / "model")):
        found = numbers(bridge.translate(rows, **FLOW))
        assert found == pytest.approx(np.load(folder / "results.npy"), abs=5e-3)
    assert sbridge.status(folder / "run")["state"] != "finished"
    moved = numbers(sbridge.resume(folder / "run", mlflow="off").translate(rows))
    assert sbridge.status(folder / "run")["state"] == "finished"
    goal = numbers(inputs[-1][-80:])
    assert moved[:, 0].mean() == pytest.approx(goal[:, 0].mean(), rel=0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_repeating_the_call_of_a_stored_run_keeps_its_recipe(kind, tmp_path):
    shutil.unpack_archive(HERE / f"{ARCHIVES[1]}.zip", tmp_path)
    (inputs, options, _, _), run = KINDS[kind], tmp_path / kind / "run"
    with pytest.raises(sbridge.InputError, match=r"different fit: seed was 0 and is now 1\. "):
        sbridge.fit(*inputs, run=run, set=FIT | options, seed=1)
    with patch("sbridge.verbs.prepare.resolve", side_effect=AssertionError):
        sbridge.fit(*inputs, run=run, set=FIT | options)
    assert sbridge.status(run)["state"] == "finished"


def test_a_stored_model_of_genes_keeps_its_zeros_and_means(tmp_path):
    shutil.unpack_archive(HERE / "genes-0.2.zip", tmp_path)
    moved, real = opened(tmp_path).translate(genes(2, 0.3), seed=0), genes(3, 3)
    assert np.mean(moved == 0) == pytest.approx(np.mean(real == 0), abs=0.03)
    assert moved.mean() == pytest.approx(real.mean(), rel=0.03)


def store(folder, inputs, options, commits, rows):
    commit, left = Run.commit_round, iter(range(commits, 0, -1))

    def commit_until_stopped(*arguments, **keywords):
        record = commit(*arguments, **keywords)
        return runs.crash() if next(left) == 1 else record

    with pytest.raises(runs.Crash), patch.object(Run, "commit_round", commit_until_stopped):
        sbridge.fit(*inputs, run=folder / "run", set=FIT | options)
    for drivers in list(folder.rglob("drivers")):  # these name the machine
        shutil.rmtree(drivers)
    sbridge.export(folder / "run", folder / "model")
    np.save(folder / "results", numbers(opened(folder / "run").translate(rows, **FLOW)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for kind, case in STORED[FORMAT].items():
            store(Path(name, kind), *case)
        print(shutil.make_archive(str(HERE / ARCHIVES[FORMAT]), "zip", name))
