import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.processes import assert_ended, wait_until

from sbridge.storage.run import Run
from sbridge.tracking import mirror
from sbridge.tracking.address import Address, resolve
from sbridge.tracking.logbook import Logbook
from sbridge.tracking.mirror import Mirror, log_file, mlflow_run_id


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = tmp_path / "odd name? 100%41"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    run = Run.create("run", {"recipe": {"bridge": {"sigma": 0.5}, "seed": 3}})
    run.commit_round(0, {}, {"w": np.zeros(1)})
    return run


def commit(run, *versions):
    rows = np.random.default_rng(0).standard_normal((3, 40, 4))
    preview = dict(zip(["source", "target", "forward"], rows, strict=True))
    for version in versions:
        metrics = {"loss/forward": 1 / version, "share/CD4+": 0.5}
        run.commit_round(version, {"metrics": metrics}, {"w": np.zeros(1)}, preview)


def query(sql, database="mlflow.db"):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def steps():
    return [step for (step,) in query("select step from metrics where key = 'loss/forward'")]


FIT = """
import time
from sbridge.storage.run import Run
from sbridge.tracking.mirror import Mirror
with Mirror(Run.open("run"), None):
    time.sleep(120)
"""


def test_one_mlflow_run_holds_each_round_once_through_kills_and_resumes(run, caplog, monkeypatch):
    commit(run, 1, 2)
    with subprocess.Popen([sys.executable, "-c", FIT]) as fit:
        try:
            wait_until(lambda: mlflow_run_id(run) and len(steps()) == 2)
            (child,) = psutil.Process(fit.pid).children()
            commit(run, 3)
        finally:
            fit.send_signal(signal.SIGKILL)
    assert_ended([child])
    assert query("select status from runs") == [("KILLED",)]

    # As if the kill had fallen between creating the MLflow run and noting its id.
    first = mlflow_run_id(run)
    shutil.rmtree("run/notes")
    with pytest.raises(ZeroDivisionError), Mirror(run, None) as tracked:
        commit(run, 4)
        tracked.update()
        raise ZeroDivisionError
    assert query("select run_uuid, status from runs") == [(first, "FAILED")]

    home = Path.cwd()
    monkeypatch.chdir(home.parent)
    with Mirror(run, None):
        commit(run, 5)
    Path("report.html").write_text("page")
    assert log_file(run, None, Path("report.html"))
    assert not Path("mlflow.db").exists()
    monkeypatch.chdir(home)

    assert query("select run_uuid, status from runs") == [(mlflow_run_id(run), "FINISHED")]
    assert sorted(steps()) == [1, 2, 3, 4, 5]
    assert query("select count(*) from metrics where key = 'share/CD4_'") == [(5,)]
    assert dict(query("select key, value from params")) == {"bridge.sigma": "0.5", "seed": "3"}
    (picture,) = Path("mlruns").glob(f"{first}/artifacts/pictures/round-00005.png")
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert (picture.parents[1] / "report.html").read_text() == "page"
    assert sorted(p.name for p in home.iterdir()) == ["mlflow.db", "mlruns", "run"]
    assert not caplog.records


def test_a_server_that_is_down_costs_one_warning_without_the_password(run, caplog, capfd):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unanswered.getsockname()[1]}"
        with Mirror(run, f"http://ada:hunter2@{place}/?token=hunter2") as tracked:
            for version in (1, 2, 3):
                commit(run, version)
                tracked.update()
    (warning,) = caplog.messages
    assert f"http://{place}/" in warning and "sbridge resume" in warning
    assert "hunter2" not in warning + "".join(capfd.readouterr())
    assert not any(b"hunter2" in p.read_bytes() for p in Path("run").rglob("*") if p.is_file())
    assert mlflow_run_id(run) is None


def test_without_mlflow_there_is_one_warning(run, caplog, monkeypatch):
    monkeypatch.setattr(mirror.importlib.util, "find_spec", lambda name: None)
    with Mirror(run, None) as tracked:
        tracked.update()
    (warning,) = caplog.messages
    assert "not installed" in warning


def test_the_option_beats_the_environment_which_beats_the_working_folder(run, monkeypatch):
    assert resolve(run, None) == Address(str(Path("mlflow.db").resolve()), True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    assert resolve(run, None) == Address("http://127.0.0.1:5000", False)
    assert resolve(run, "sqlite:///a/b.db") == Address(str(Path("a/b.db").resolve()), True)
    assert resolve(run, "off") is None


@pytest.mark.parametrize(
    "uri",
    ["postgresql://u:se/c@r?et@db/x", "postgresql://db/x?password=secret", "postgresql://t@db/x"],
)
def test_public_addresses_hold_no_secret(uri):
    address = Address(uri, False)
    assert address.public == "postgresql://db/x"
    assert address.explain(ValueError(uri)) == "ValueError"


def test_a_copy_gets_its_own_mlflow_run_and_a_moved_run_keeps_its_own(run):
    def mirrored(folder, *versions):
        opened = Run.open(folder)
        commit(opened, *versions)
        Logbook(opened, resolve(opened, None)).copy_rounds()
        found = f"from metrics where key = 'loss/forward' and run_uuid = '{mlflow_run_id(opened)}'"
        times = [(record["time"],) for record in opened.records(1)]
        assert query(f"select timestamp {found} order by step") == times
        return mlflow_run_id(opened)

    first = mirrored("run", 1)
    for name in ("copy", "backup"):
        shutil.copytree("run", name)
    copy = mirrored("copy", 2, 3)
    assert mirrored("run", 2) == first != copy == mirrored("copy")
    shutil.move("run", "moved")
    assert mirrored("moved", 3) == first
    shutil.rmtree("moved")
    assert mirrored(shutil.move("backup", "moved"), 2) not in (first, copy)
