"""Faults caused one by one, in this process."""

import errno
import shutil
from contextlib import suppress

import numpy as np
import obstore
import pyarrow.parquet as pq
import pytest
import torch
from support.runs import SETTINGS, Crash, after_rounds, bits, crash, fit, job_file, unbroken
from torch.nn.modules.module import register_module_forward_hook

import sbridge
from sbridge.data.files import bucket_of
from sbridge.engine.simulator import Simulator
from sbridge.errors import RunError
from sbridge.storage.run import Run
from sbridge.storage.shards import Shards
from sbridge.storage.store import FolderStore


@pytest.fixture
def halfway(tmp_path):
    """A run that crashed after its second round."""
    with suppress(Crash), after_rounds(None, crash):
        fit(tmp_path)
    assert sbridge.status(tmp_path)["rounds_done"] == 2
    return tmp_path


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


HARMS = {"delete": lambda p: p.unlink(), "empty": lambda p: p.write_bytes(b""), "flip": flip}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("files", ["couplings/*/*/x1/c.*", "data/*/*/x/c.*", "shards/0*/*.json"])
def test_damaged_shards_are_made_again(halfway, harm, files):
    paths = list(halfway.glob(files))
    for path in paths:
        HARMS[harm](path)
    fit(halfway)
    assert paths and bits(halfway) == unbroken()


def test_a_repair_that_gives_other_pairs_goes_on(halfway, monkeypatch, caplog):
    """As on a GPU whose kernels do not repeat."""
    write, expected = Shards.write, unbroken()

    def jittered(shards, name, index, arrays, facts):
        return write(shards, name, index, arrays | {"x1": arrays["x1"] + 1e-6}, facts)

    for path in halfway.glob("couplings/*-ot/*/x1/c.*"):
        flip(path)
    monkeypatch.setattr(Shards, "write", jittered)
    run = fit(halfway).run
    assert "other values" in caplog.text and bits(halfway) != expected
    for name in run.shards.cached():
        listed = pq.read_table(halfway / f"manifests/{name}.parquet")["path"].to_pylist()
        assert all((halfway / path).exists() for path in listed)


def test_a_deleted_cache_is_made_again(halfway):
    shutil.rmtree(halfway / "couplings")
    fit(halfway, simulators=3)
    assert bits(halfway) == unbroken()


def test_a_damaged_checkpoint_is_named(halfway):
    (path,) = halfway.glob("weights/000002-*")
    flip(path)
    with pytest.raises(RunError, match=f"{path.name} is damaged"):
        fit(halfway)


def test_every_reply_may_be_lost(tmp_path, monkeypatch):
    expected, create = unbroken(), FolderStore._create

    def lose_reply(store, key, content):
        if create(store, key, content):
            raise TimeoutError
        return False

    monkeypatch.setattr(FolderStore, "_create", lose_reply)
    fit(tmp_path)
    assert bits(tmp_path) == expected


def test_a_full_disk_stops_the_run_at_its_last_commit(halfway, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(RunError, match="is full"),
        after_rounds(lambda: patch.setattr("os.fsync", full)),
    ):
        fit(halfway)
    fit(halfway)
    assert bits(halfway) == unbroken()


@pytest.mark.parametrize(
    "lead", [1, 5]
)  # five rounds ahead, the other has pruned this one's shards
def test_the_driver_that_is_overtaken_stops(tmp_path, lead):
    def overtake():
        with suppress(Crash), after_rounds(*[None] * (lead - 1), crash):
            fit(tmp_path, rounds=9)

    with pytest.raises(RunError, match=r"Another driver.*round 2"), after_rounds(overtake):
        fit(tmp_path, rounds=9)
    fit(tmp_path, rounds=9)
    assert bits(tmp_path) == unbroken(rounds=9)


def test_a_driver_whose_checkpoint_another_has_pruned_says_so(tmp_path, monkeypatch):
    def overtaken(executor, *arguments):
        monkeypatch.undo()
        fit(tmp_path)
        return executor.train(*arguments)

    monkeypatch.setattr("sbridge.engine.executor.LocalExecutor.train", overtaken)
    with pytest.raises(RunError, match=r"Another driver.*round 1"):
        fit(tmp_path)
    assert bits(tmp_path) == unbroken()


def test_a_loss_that_is_not_finite_is_never_committed(tmp_path):
    with pytest.raises(RunError, match=r"[Rr]ound \d.*not finite"):
        fit(tmp_path, train__lr=1e30)
    run = Run.open(tmp_path)
    assert sbridge.status(tmp_path)["state"] == "failed"
    assert all(np.isfinite(tensor).all() for tensor in run.tensors(run.version()).values())


def test_simulated_rows_that_are_not_finite_are_never_committed(tmp_path, monkeypatch):
    monkeypatch.setattr(
        f"{Simulator.__module__}.transport", lambda model, way, x, *rest: [x.values * np.nan]
    )
    with pytest.raises(RunError, match="round 1 simulate rows that are not finite"):
        fit(tmp_path, coupling__warmup=0.25)
    assert not any("simulated" in name for name in Run.open(tmp_path).shards.generations())


@pytest.mark.parametrize("method", ["bm2", "imf"])
def test_retention_bounds_the_disk_and_changes_no_bit(tmp_path, method):
    def count():
        files = [*tmp_path.glob("weights/*"), *tmp_path.glob("couplings/*")]
        coming = [x for x in files if x.name[:6] > f"{len(counts) + 1:06d}"]  # timing varies
        counts.append((len(files) - len(coming), len(coming)))

    counts, phases = [], {"coupling__phases": 2} if method == "imf" else {}
    with after_rounds(*[count] * 16):
        fit(tmp_path, rounds=16, method=method, **phases)
    kept, coming = map(max, zip(*counts, strict=True))
    assert kept <= 11 and coming <= 2
    assert len(Run.open(tmp_path).records()) == 17
    assert bits(tmp_path) == unbroken(rounds=16, method=method, keep="all", **phases)


@pytest.mark.parametrize("method", ["bm2", "imf"])
def test_an_extension_survives_a_crash(tmp_path, method):
    for folder in (tmp_path / "whole", tmp_path / "broken"):
        fit(folder, method=method)
    sbridge.resume(tmp_path / "whole", rounds=7, mlflow="off", threads=1, precision="float32")
    with suppress(Crash), after_rounds(crash):
        fit(tmp_path / "broken", method=method, rounds=7)
    fit(tmp_path / "broken", method=method)
    assert sbridge.status(tmp_path / "broken")["rounds_done"] == 7
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")


def test_a_run_and_its_inputs_on_s3_resume_to_the_same_bits(tmp_path, s3_bucket):
    job_file(tmp_path)
    urls = [f"{s3_bucket}/{end}.npy" for end in ("source", "target")]
    for url in urls:
        store, key = bucket_of(url)
        obstore.put(store, key, (tmp_path / key).read_bytes())
    run = f"{s3_bucket}/run"
    with suppress(Crash), after_rounds(None, crash):
        sbridge.fit(*urls, run=run, set=SETTINGS)
    sbridge.fit(*urls, run=run, set=SETTINGS)
    assert bits(run) == unbroken()
    assert len(Run.open(run).store.names("weights")) <= 2
    for entry in store.list("run").collect():
        assert b"must-not-leak" not in bytes(store.get(entry["path"]).bytes())


def test_a_simulator_thread_cannot_change_the_trainer_in_bfloat16(tmp_path):
    """Any thread that leaves autocast empties torch's one cache of cast weights, at any moment."""
    expected = unbroken(precision="bfloat16")
    with register_module_forward_hook(lambda *call: torch.clear_autocast_cache()):
        fit(tmp_path, precision="bfloat16")
    assert bits(tmp_path) == expected
