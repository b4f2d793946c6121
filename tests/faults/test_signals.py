"""Ctrl-C and kill -9, through the command line."""

import signal
import subprocess
import sys

import psutil
import pytest
from support.processes import assert_ended, outside_sockets, wait_until
from support.runs import bits, job_file, unbroken

from sbridge.cli.main import main

ROUNDS = 20


@pytest.mark.parametrize(
    ("ending", "options"),
    [(signal.SIGINT, []), (signal.SIGKILL, []), (signal.SIGINT, ["--ray", "local"])],
    ids=["ctrl-c", "kill", "ctrl-c on ray"],
)
def test_repeating_the_command_ends_on_the_unbroken_bits(tmp_path, monkeypatch, ending, options):
    monkeypatch.chdir(tmp_path)
    job_file(tmp_path, rounds=ROUNDS)
    command = [sys.executable, "-m", "sbridge", "fit", "job.yaml", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        wait_until(lambda: (tmp_path / "run/rounds/000002.json").exists() or driver.poll())
        process = psutil.Process(driver.pid)
        process.suspend()
        family = [process, *process.children(recursive=True)]
        outside, sockets = outside_sockets(family), process.net_connections()
        driver.send_signal(ending)
        process.resume()
        said = driver.stderr.read()
    assert driver.returncode == (130 if ending == signal.SIGINT else -ending), said
    assert "Traceback" not in said
    assert outside == [] and bool(sockets) == bool(options)
    assert_ended(family)
    assert not (tmp_path / f"run/rounds/{ROUNDS:06d}.json").exists()
    assert main(["fit", "job.yaml"]) == 0
    assert bits("run") == unbroken(rounds=ROUNDS)
