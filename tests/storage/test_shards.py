import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from sbridge.errors import RunError
from sbridge.storage.run import Run
from sbridge.storage.shards import DamagedShard


def pairs(seed):
    x0, x1 = np.random.default_rng(seed).normal(size=(2, 16, 3)).astype(np.float32)
    return {"x0": x0, "x1": x1}


def test_any_array_reads_back_here_and_in_plain_zarr(tmp_path):
    run = Run.create(tmp_path, {})
    indices = iter(range(1000))
    dtypes = arrays.floating_dtypes() | arrays.integer_dtypes()

    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(arrays.arrays(dtypes, arrays.array_shapes(max_dims=4, min_side=0)))
    def check(array):
        index = next(indices)
        record = run.shards.write("g", index, {"x": array.T}, {})
        read = run.shards.read("g", index)["x"]
        assert read.flags.writeable and read.dtype.name == array.dtype.name
        np.testing.assert_array_equal(read, array.T)
        np.testing.assert_array_equal(zarr.open(tmp_path / record["path"], mode="r")["x"], array.T)

    check()


def test_the_manifest_lists_every_shard(run):
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda i: run.shards.write("g", i, pairs(i), {"cost": i}), range(3)))
    assert run.shards.committed("g") == dict(enumerate(made))
    assert (run.shards.generations(), run.shards.committed("other")) == (["g"], {})
    for _ in range(2):
        run.shards.seal("g")
        manifest = pq.read_table(io.BytesIO(run.store.get("manifests/g.parquet"))).to_pydict()
        assert manifest["path"] == [record["path"] for record in made]
        assert (manifest["rows"], manifest["cost"]) == ([16] * 3, [0, 1, 2])


@pytest.mark.parametrize("part", ["chunk", "record"])
@pytest.mark.parametrize("harm", ["delete", "empty", "halve", "flip"])
def test_damage_is_detected_and_repaired(run, part, harm):
    record = run.shards.write("g", 7, pairs(0), {})
    key = f"{record['path']}/x1/c.0.0" if part == "chunk" else "shards/g/000007.json"
    content = run.store.get(key)
    content[40] ^= harm == "flip"
    if harm == "delete":
        run.store.delete(key)
    else:
        run.store.put({key: bytes(content[: {"empty": 0, "halve": 100}.get(harm)])})
    with pytest.raises(DamagedShard, match="Shard 7 of generation g") as caught:
        run.shards.read("g", 7)
    travelled = pickle.loads(pickle.dumps(caught.value))
    assert (travelled.generation, travelled.index, str(travelled)) == ("g", 7, str(caught.value))
    assert run.shards.write("g", 7, pairs(0), {}) == record
    np.testing.assert_array_equal(run.shards.read("g", 7)["x1"], pairs(0)["x1"])


def test_plain_zarr_notices_damage_too(folder_run):
    path = Path(folder_run.location, folder_run.shards.write("g", 0, pairs(0), {})["path"])
    (path / "x0/c.0.0").unlink()
    (path / "x1/c.0.0").write_bytes(b"\x01" + (path / "x1/c.0.0").read_bytes()[1:])
    assert np.isnan(zarr.open(path, mode="r")["x0"][:]).all()
    with pytest.raises(ValueError, match="checksum"):
        zarr.open(path, mode="r")["x1"][:]


def test_other_values_replace_only_pairs_that_are_lost(run):
    record = run.shards.write("g", 0, pairs(0), {})
    assert run.shards.write("g", 0, pairs(1), {}) == record
    assert len(run.store.names("couplings/g")) == 1
    run.store.delete(record["path"])
    assert run.shards.write("g", 0, pairs(1), {}) == run.shards.committed("g")[0] != record
    np.testing.assert_equal(run.shards.read("g", 0), pairs(1))
    run.store.delete(run.shards.write("data-source", 0, pairs(0), {})["path"])
    with pytest.raises(RunError, match=r"data-source is missing.*other values"):
        run.shards.write("data-source", 0, pairs(1), {})


def test_a_name_that_nfs_remembers_as_absent_is_still_found(folder_run, monkeypatch):
    """The client believes what it knew of a folder's names until the folder is next opened."""
    folder_run.shards.write("g", 0, pairs(0), {})
    stale = {Path(folder_run.location, name) for name in ("shards/g", "couplings")}
    open_file, open_folder = Path.open, os.open

    def cached(path, *mode):
        if stale & set(path.parents):
            raise FileNotFoundError
        return open_file(path, *mode)

    monkeypatch.setattr(Path, "open", cached)
    monkeypatch.setattr(os, "open", lambda path, how: stale.discard(path) or open_folder(path, how))
    np.testing.assert_equal(folder_run.shards.read("g", 0), pairs(0))


def test_damage_that_a_prefetch_saw_is_forgotten_once_repaired(folder_run):
    shards = folder_run.shards
    folder_run.store.delete(shards.write("g", 0, pairs(0), {})["path"])
    shards.prefetch("g", range(1))
    assert isinstance(shards._ahead["g", range(1)][0].exception(), DamagedShard)
    shards.write("g", 0, pairs(0), {})
    np.testing.assert_equal(shards.read_all("g", range(1)), [pairs(0)])
