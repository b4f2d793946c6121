import errno
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sbridge.errors import InputError, RunError
from sbridge.storage.run import FORMAT, PREVIEWS_KEPT, Run
from sbridge.storage.store import SCRATCH, FolderStore, Store


def tensors(value):
    return {"net/w": np.full((3, 2), value, np.float32).T, "adam/step": np.array(value)}


def test_a_run_is_found_again(location):
    assert Run.find(location) is None
    with pytest.raises(InputError, match="no run at"):
        Run.open(location)
    run = Run.create(location, {"sigma": 0.1})
    assert run.header["format"] == FORMAT
    assert run.version() is None
    assert Run.open(location).header == run.header == pickle.loads(pickle.dumps(run)).header
    with pytest.raises(RunError, match="Another driver"):
        Run.create(location, {"sigma": 0.1})


def test_rounds_come_back_as_committed(run):
    made = [run.commit_round(v, {"metrics": {"loss": v / 3}}, tensors(v)) for v in range(5)]
    made.append(run.commit_round(5, {}, tensors(5), preview={"source": np.eye(2)}))
    again = Run.open(run.location)
    assert (again.version(), again.records(), again.records(4)) == (5, made, made[4:])
    assert again.tensors(2)["adam/step"].shape == ()
    assert list(again.tensors(2, "net/")) == ["net/w"]
    np.testing.assert_array_equal(again.tensors(2)["net/w"], np.full((2, 3), 2))
    np.testing.assert_array_equal(again.preview(5)["source"], np.eye(2))
    assert again.preview(4) is None


def test_the_first_note_stands(run):
    assert run.note("mlflow", {"id": 1}) == run.note("mlflow", {"id": 2}) == {"id": 1}
    run.note("extension-1", {"rounds": 4})
    run.note("deployments/a", {"trainers": 2})
    assert run.notes("ext") == {"extension-1": {"rounds": 4}}
    assert run.notes("deployments/") == {"deployments/a": {"trainers": 2}}


def test_of_racing_drivers_exactly_one_commits(folder_run):
    def attempt(value):
        try:
            Run.open(folder_run.location).commit_round(0, {}, tensors(value))
        except RunError as error:
            return str(error)
        return value

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(attempt, range(8)))
    (winner,) = [outcome for outcome in outcomes if isinstance(outcome, int)]
    assert sum("Another driver" in str(outcome) for outcome in outcomes) == 7
    folder_run.prune({0}, set())
    assert len(folder_run.store.names("weights")) == 1
    assert folder_run.tensors(0)["adam/step"] == winner


def test_a_second_driver_loses_even_with_the_same_bits(run):
    run.commit_round(0, {}, tensors(0))
    with pytest.raises(RunError, match=r"Another driver.*round 0"):
        Run.open(run.location).commit_round(0, {}, tensors(0))
    assert run.tensors(0)["adam/step"] == 0


@pytest.mark.parametrize("retried", [False, True])
def test_a_lost_reply_is_still_a_commit(run, monkeypatch, retried):
    create = type(run.store)._create

    def lose_reply(self, key, content):
        create(self, key, content)
        if retried:
            return create(self, key, content)
        raise ConnectionResetError

    monkeypatch.setattr(type(run.store), "_create", lose_reply)
    assert run.commit_round(0, {}, tensors(0)) == run.record(0)


def test_a_full_disk_is_named_and_leaves_no_debris(folder_run, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder_run.commit_round(0, {}, tensors(0))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=r"disk .* is full.*resume"):
        folder_run.commit_round(1, {}, tensors(1))
    assert (folder_run.version(), folder_run.store.names(SCRATCH)) == (0, [])


def test_a_payload_is_durable_before_its_record_exists(folder_run, monkeypatch):
    synced, synced_at_link = set(), set()
    link = os.link
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "link", lambda *paths: (synced_at_link.update(synced), link(*paths)))
    folder_run.shards.write("g", 0, {"x0": np.eye(2)}, {})
    root = Path(folder_run.location)
    needed = [root, root / "couplings", *root.glob("couplings/**/*"), root / "shards/g/000000.json"]
    assert {path.stat().st_ino for path in needed} <= synced_at_link
    assert (root / "shards/g").stat().st_ino in synced


def test_pruning_deletes_payloads_and_never_records(run):
    run.shards.write("data-source", 0, {"x": np.eye(2)}, {})
    for version in range(4):
        run.shards.write(f"g{version}", 0, {"x0": np.eye(2)}, {})
        run.commit_round(version, {}, tensors(version))
    run.store.put({"weights/000004-underway.safetensors": b""})
    run.prune({1, 3}, {"g3"})
    assert [name[:6] for name in run.store.names("weights")] == ["000001", "000003", "000004"]
    assert run.shards.cached() == ["g3"]
    assert len(run.records()) == 4
    assert list(run.shards.committed("g0")) == [0]
    assert run.shards.read("data-source", 0)["x"].shape == (2, 2)
    with pytest.raises(RunError, match="pruned"):
        run.tensors(2)


def test_a_driver_that_was_overtaken_prunes_nothing(folder_run):
    folder_run.commit_round(0, {}, tensors(0))
    other = Run.open(folder_run.location)
    other.commit_round(1, {}, tensors(1))
    other.shards.write("g2", 0, {"x0": np.eye(2)}, {})
    folder_run.prune({0}, {"g1"})
    assert other.shards.cached() == ["g2"]


def test_pruning_costs_the_same_in_every_round(folder_run, monkeypatch):
    seen, look = [], Store._look

    def counting(self, key, action):
        found = look(self, key, action)
        seen.append(len(found) if isinstance(found, list) else 1)
        return found

    monkeypatch.setattr(Store, "_look", counting)
    costs = []
    for version in range(PREVIEWS_KEPT + 10):
        folder_run.shards.write(f"g{version}", 0, {"x0": np.eye(2)}, {})
        folder_run.commit_round(version, {}, tensors(version), preview=tensors(version))
        seen.clear()
        folder_run.prune({version}, {f"g{version}"})
        costs.append(sum(seen))
    assert len(set(costs[PREVIEWS_KEPT:])) == 1


def test_only_abandoned_scratch_files_are_swept(folder_run):
    folder_run.commit_round(0, {}, tensors(0))
    scratch = Path(folder_run.location, SCRATCH)
    (scratch / "old").touch()
    (scratch / "new").touch()
    os.utime(scratch / "old", (0, 0))
    folder_run.prune({0}, set())
    assert folder_run.store.names(SCRATCH) == ["new"]


def test_damage_to_a_checkpoint_or_its_record_is_named(folder_run):
    record = folder_run.commit_round(0, {"loss": 1.5}, tensors(0))
    weights = Path(folder_run.location, record["payloads"]["weights"]["path"])
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(RunError, match=f"{weights.name} is damaged"):
        folder_run.tensors(0)
    path = Path(folder_run.location, "rounds/000000.json")
    path.write_text(path.read_text().replace("1.5", "1.4"))
    with pytest.raises(RunError, match=r"000000\.json is damaged"):
        folder_run.record(0)


def test_what_is_not_a_run_is_refused(tmp_path):
    (tmp_path / SCRATCH).mkdir()
    assert Run.find(tmp_path) is None
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"holds thesis\.tex"):
        Run.find(tmp_path)
    with pytest.raises(InputError, match="Not a directory"):
        Run.find(tmp_path / "thesis.tex")
    (tmp_path / "run.json").write_text("[1, 2]")
    with pytest.raises(InputError, match="is not a run"):
        Run.find(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1, "id": "a"}))
    with pytest.raises(InputError, match="Upgrade"):
        Run.find(tmp_path)
    with pytest.raises(InputError, match="gs:// is not supported"):
        Run.find("gs://bucket/run")


def test_bad_buckets_are_refused_without_showing_secrets(s3_server):
    with pytest.raises(InputError, match="NoSuchBucket"):
        Run.find("s3://absent/run")
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID") as refusal:
        Run.find("s3://key:hunter2@bucket/run")
    assert "hunter2" not in str(refusal.value)


def test_a_store_that_overwrites_on_create_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(FolderStore, "_create", lambda self, k, v: self._put({k: v}) or True)
    with pytest.raises(InputError, match="ignores create-only"):
        Run.create(tmp_path, {})
    assert Run.find(tmp_path) is None


def test_reading_records_loads_nothing_heavy(folder_run):
    folder_run.commit_round(0, {}, tensors(0))
    script = (
        "import sys; from sbridge.storage.run import Run; Run.open(sys.argv[1]).records(); "
        "print({'numpy', 'zarr', 'pyarrow', 'torch', 'obstore'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, folder_run.location]) == b"set()\n"
    )


def test_windows_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="WSL"):
        Run.find(tmp_path)
