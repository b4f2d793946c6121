"""What the command line says when the machine runs out of something, or a signal comes."""

import errno
import os
import signal

import numpy as np
import pytest
import torch
from support.runs import SOURCE, Crash, after_rounds, crash, fit, job_file

from sbridge.cli.main import main
from sbridge.engine import hardware


def fill_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (fill_disk, "TMPDIR"),
        (lambda *_: np.empty(2**60, np.uint8), "Memory ran out"),
        (lambda *_: torch.empty(2**60, dtype=torch.uint8), "Memory ran out"),
    ],
)
def test_a_shortage_is_one_line(fault, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sbridge.engine.ingest._dealt", fault)
    assert main(["fit", str(job_file(tmp_path))]) == 1
    said = capsys.readouterr().err
    assert advice in said.splitlines()[-1] and "Computing on the CPU, in float32." in said


def test_sigterm_leaves_no_part_of_an_output(tmp_path, monkeypatch):
    fit(tmp_path / "run")
    np.save(tmp_path / "x.npy", SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    assert main(["translate", "run", "x.npy", "--out", "y.npy"]) == 143
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "x.npy"]


def test_status_gives_the_time_since_the_last_commit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sbridge.storage.records.milliseconds", lambda: 0)
    with pytest.raises(Crash), after_rounds(crash):
        fit(tmp_path)
    monkeypatch.setattr("time.time", lambda: 200)
    main(["status", str(tmp_path)])
    assert "The last commit was 0:03:20 ago." in capsys.readouterr().out


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 64), ("250000 100000", 3)])
def test_cores_are_counted_within_the_container(quota, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(hardware, "CPU_QUOTA", tmp_path / "cpu.max")
    hardware.CPU_QUOTA.write_text(quota)
    assert hardware.cpu_count() == cores
