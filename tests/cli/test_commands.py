"""The command line on .npy files: the main path, and what it refuses."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.fits import TINY

import sbridge
from sbridge.cli.main import main
from sbridge.cli.reference import reference

SMALL = [f"--set={key}={value}" for key, value in TINY.items()] + ["--mlflow=off", "--rounds=3"]
FIT = ["fit", "a.npy", "b.npy", "--run", "run", "--sigma", "1", *SMALL]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    a = rng.normal(size=(100, 3)).astype(np.float32)
    holed = np.where(np.arange(300).reshape(100, 3) == 22, np.inf, a)
    for name, x in {"a": a, "b": a[::-1] * 2 + 5, "wide": a[:, [0, 1, 2, 2]]}.items():
        np.save(name, x)
    np.save("inf", holed)
    np.save("few", a[:4])


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_fit_status_translate_and_extend(capsys):
    assert main(FIT) == 0
    assert "Next: sbridge translate run" in capsys.readouterr().out
    assert main(["resume", "run", "--rounds", "5", "--mlflow", "off"]) == 0
    capsys.readouterr()
    assert main(["status", "run", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["state"], facts["rounds_done"], facts["rounds_total"]) == ("finished", 5, 5)

    assert main(["translate", "run", "a.npy", "--out", "y.npy", "--draws", "2", "--seed", "3"]) == 0
    expected = sbridge.load("run").translate(np.load("a.npy"), draws=2, seed=3)
    assert expected.shape == (2, 100, 3)
    assert np.array_equal(np.load("y.npy"), expected)
    assert main(["translate", "run", "b.npy", "--out", "same.npy", "--reverse", "--time", "1"]) == 0
    assert np.array_equal(np.load("same.npy"), np.load("b.npy"))


def test_a_dry_run_prints_the_cost_and_writes_nothing(capsys):
    before = snapshot()
    assert main([*FIT, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("Rounds 1", "TFLOP", "Disk"))
    assert snapshot() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.npy", "absent.npy"], "absent.npy"),
        (["a.npy", "wide.npy"], "wide.npy"),
        (["inf.npy", "b.npy"], "inf.npy"),
        (["a.npy", "few.npy"], "4 rows"),
        (["a.npy", "b.npy", "--set", "train.bacth=3"], "train.batch"),
        (["a.npy", "b.npy", "--set", "train.batch=many"], "train.batch cannot be 'many'"),
        (["a.npy", "b.npy", "--sigma", "-1"], "sigma"),
        (["a.npy", "b.npy", "--sigma", "nan"], "sigma"),
        (["a.npy", "b.npy", "--method", "magic"], "imf"),
        (["a.npy", "b.npy", "--trainers", "2"], "--ray"),
        (["absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, cause, capsys):
    before = snapshot()
    assert main(["fit", *arguments, "--run", "run"]) == 2
    assert cause in capsys.readouterr().err
    assert snapshot() == before
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sigma: 1\nsigma: 2", "twice"),
        ("[1, 2]", "key: value"),
        ("sigma: [", "YAML"),
        ("a: &a {b: *a}", "deep"),
    ],
)
def test_a_bad_job_file_is_refused(text, cause, capsys):
    Path("job.yaml").write_text(text)
    assert main(["fit", "job.yaml", "--run", "run"]) == 2
    assert cause in capsys.readouterr().err


def test_nothing_is_overwritten(capsys):
    assert main(FIT) == 0
    Path("papers").mkdir()
    Path("papers/thesis.txt").write_text("years of work")
    before = snapshot()
    for arguments, cause in [
        ([*FIT, "--sigma", "2"], "sigma was 1.0 and is now 2.0"),
        ([*FIT, "--method", "imf"], "method was bm2"),
        (["fit", "b.npy", "a.npy", *FIT[3:]], "does not hold the rows"),
        ([*FIT, "--rounds", "2"], "planned for 3 rounds"),
        ([*FIT, "--run", "papers"], "thesis.txt"),
        (["translate", "run", "a.npy", "--out", "b.npy"], "b.npy"),
        (["translate", "run", "wide.npy", "--out", "y.npy"], "wide.npy"),
    ]:
        assert main(arguments) == 2
        assert cause in capsys.readouterr().err
    assert main(FIT) == 0
    assert snapshot() == before


def test_rows_far_outside_the_training_range_are_pointed_out(capsys):
    assert main(FIT) == 0
    np.save("far", np.load("a.npy") + 100)
    assert main(["translate", "run", "far.npy", "--out", "y.npy"]) == 0
    assert "100 of the 100 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["status", "run"], ["torch", "ray", "mlflow"]),
        (["translate", "run", "a.npy", "--out", "y.npy"], ["ray", "mlflow"]),
        ([*FIT, "--run", "other"], ["ray", "mlflow"]),
    ],
)
def test_a_command_loads_only_what_it_needs(arguments, unwanted):
    assert main(FIT) == 0
    script = (
        f"import sys; from sbridge.cli.main import main; assert main({arguments}) == 0; "
        f"assert not sys.modules.keys() & {unwanted}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference.md"
    assert page.read_text() == reference() + "\n", "Run `make reference`."


@pytest.mark.parametrize("name", ["fit", "resume", "status", "evaluate", "report", "export"])
def test_a_verbs_signature_can_be_inspected(name):
    assert inspect.signature(getattr(sbridge, name)).parameters
