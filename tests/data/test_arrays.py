import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import zarr
from support.datasets import opened, shifted, two_draws, values

from sbridge.data import spool
from sbridge.data.inputs import blank, open_ends
from sbridge.data.selection import Schema, Selection
from sbridge.errors import InputError

X = np.random.default_rng(0).normal(size=(23, 3))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_VALUES", 30)


def save(path, x):
    frame = pd.DataFrame(x.reshape(len(x), -1)).add_prefix("x")
    writers = {
        ".npy": lambda: np.save(path, x),
        ".npz": lambda: np.savez(path, x=x),
        ".zarr": lambda: zarr.create_array(path, data=x, chunks=(7, *x.shape[1:])),
        ".csv": lambda: frame.to_csv(path),
        ".parquet": lambda: frame.to_parquet(path, row_group_size=4),
    }
    writers[path.suffix]()
    return path


def load(path):
    if path.suffix == ".zarr":
        return zarr.open(path, mode="r")[...]
    return np.load(path)["x"] if path.suffix == ".npz" else np.load(path)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".zarr", ".csv", ".parquet"])
@pytest.mark.parametrize("x", [X * 1e-9, X + 1e9], ids=["tiny", "offset"])
def test_every_container_gives_the_same_chunks_and_keeps_every_digit(tmp_path, suffix, x):
    data = opened(save(tmp_path / f"in{suffix}", x))
    assert [len(chunk.values) for chunk in data.chunks()] == [10, 10, 3]
    np.testing.assert_array_equal(values(data), x)
    data.write(tmp_path / f"out{suffix}", (chunk.values * 3 for chunk in data.chunks()))
    np.testing.assert_array_equal(values(opened(tmp_path / f"out{suffix}")), x * 3)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".zarr"])
@pytest.mark.parametrize("shape", [(69,), (23, 3), (23, 1, 3, 1)])
def test_draws_lead_and_rows_keep_their_shape(tmp_path, suffix, shape):
    x = X.reshape(shape)
    data = opened(save(tmp_path / f"in{suffix}", x))
    assert (data.schema.kind, data.schema.shape) == ("array", shape[1:] or (1,))
    data.write(tmp_path / f"out{suffix}", two_draws(data), draws=2)
    np.testing.assert_array_equal(load(tmp_path / f"out{suffix}"), [x, x + 1])
    np.testing.assert_array_equal(data.rebuild(values(data)), x)


@pytest.mark.parametrize(
    ("given", "read"), [("u1", "f4"), ("f2", "f4"), (">f4", "f4"), ("i4", "f8"), ("?", "f4")]
)
def test_values_are_the_narrowest_exact_float(tmp_path, given, read):
    x = np.asfortranarray(np.abs(X * 9).astype(given))
    found = values(opened(save(tmp_path / "in.npy", x)))
    assert found.dtype == read
    np.testing.assert_array_equal(found, x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64])
def test_a_tensor_comes_back_as_a_tensor(dtype):
    x = torch.arange(6).reshape(3, 2).to(dtype).requires_grad_(dtype.is_floating_point)
    data = opened(x)
    back = data.rebuild(values(data) + 0.5)
    assert back.dtype == (dtype if dtype.is_floating_point else torch.float32)
    assert back.tolist() == (x + 0.5).tolist()


def test_chunks_do_not_alias_the_callers_array():
    x = X.copy()
    next(opened(x).chunks()).values[:] = 0
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("suffix", [".npz", ".zarr"])
def test_other_arrays_in_a_bundle_label_rows_and_follow_them_out(tmp_path, suffix):
    members, path = {"x": X, "day": np.arange(23) % 2, "units": np.ones(3)}, tmp_path / f"a{suffix}"
    (np.savez if suffix == ".npz" else zarr.save_group)(path, **members)
    _, late = open_ends(path, None, Selection(by="day"))
    late.write(out := tmp_path / f"out{suffix}", shifted(late))
    found = np.load(out) if suffix == ".npz" else zarr.open(out, mode="r")
    np.testing.assert_array_equal(found["x"][:], X[1::2] + 0.5)
    assert (found["day"][:].tolist(), found["units"][:].tolist()) == ([1] * 11, [1] * 3)


def test_rep_picks_among_matrices(tmp_path):
    np.savez(path := tmp_path / "two.npz", a=X, b=-X)
    with pytest.raises(InputError, match=r"a, b.*--rep"):
        opened(path)
    np.testing.assert_array_equal(values(opened(path, rep="b")), -X)


def test_a_value_that_is_not_finite_is_located_or_dropped(tmp_path):
    x = X.copy()
    x[17, 2] = np.inf
    with pytest.raises(InputError, match=r"in\.npy: column 2 holds inf in row 17"):
        values(opened(save(tmp_path / "in.npy", x)))
    data = opened(tmp_path / "in.npy", drop_incomplete=True)
    np.testing.assert_array_equal(values(data), np.delete(X, 17, axis=0))
    assert "dropped 1 of 23" in data.notes[-1]


@pytest.mark.parametrize("bad", [np.zeros((0, 2)), np.array(["a"]), X + 1j, np.array([{}]), 1.0])
def test_arrays_without_rows_of_real_numbers_are_refused(tmp_path, bad):
    np.save(tmp_path / "bad.npy", bad)
    np.savez(tmp_path / "bad.npz", bad)
    for obj in (bad, tmp_path / "bad.npy", tmp_path / "bad.npz"):
        with pytest.raises(InputError):
            opened(obj)


@pytest.mark.parametrize(
    "suffix", [".npy", ".npz", ".parquet", ".h5ad", ".zarr", ".csv.gz", ".xyz"]
)
def test_a_missing_or_damaged_file_is_named(tmp_path, suffix):
    path = tmp_path / f"broken{suffix}"
    with pytest.raises(InputError, match=r"broken.* does not exist"):
        opened(path)
    path.write_bytes(b"not what it claims")
    with pytest.raises(InputError, match="broken"):
        opened(path)


@pytest.mark.parametrize("name", ["out.npy", "out.zarr", "out.csv"])
def test_output_is_all_or_nothing_and_never_replaces(tmp_path, name):
    data = opened(X)

    def interrupted():
        yield X[:10]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        data.write(tmp_path / name, interrupted())
    assert not list(tmp_path.iterdir())
    data.write(tmp_path / name, shifted(data))
    with pytest.raises(InputError, match="already exists"):
        data.write(tmp_path / name, shifted(data, 9))
    np.testing.assert_array_equal(values(opened(tmp_path / name)), X + 0.5)


def test_an_output_format_that_cannot_be_written_is_refused(tmp_path):
    for name in ("out.xlsx", "out.h5ad"):
        with pytest.raises(InputError, match="cannot be written as"):
            opened(X).write(tmp_path / name, [])


def test_samples_are_written_under_the_schemas_names(tmp_path):
    schema = Schema(kind="table", shape=(3,), columns=("a", "b", "c"))
    blank(schema, 4).write(tmp_path / "samples.parquet", [X[:4]])
    expected = pd.DataFrame(X[:4], columns=["a", "b", "c"])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "samples.parquet"), expected)
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".zarr", ".parquet", ".csv.gz"])
def test_s3_round_trip(s3_bucket, suffix):
    url, x = f"{s3_bucket}/data/x{suffix}", X.copy()
    x[4] = np.nan
    opened(X).write(url, np.split(x, [10, 20]))
    np.testing.assert_array_equal(values(opened(url, drop_incomplete=True)), np.delete(X, 4, 0))
    with pytest.raises(InputError, match="already exists"):
        opened(X).write(url, [])
    with pytest.raises(InputError, match="absent"):
        opened(f"{s3_bucket}/absent{suffix}")


def test_arrays_need_no_heavy_import():
    code = (
        "import sys; from sbridge.data.inputs import open_one, Selection;"
        "open_one([[1.0]], Selection());"
        "print({'torch', 'pyarrow', 'zarr', 'pandas', 'duckdb', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_lost_chunk_cannot_pass_for_data(tmp_path, caplog):
    data = opened(np.zeros((5, 2)))
    data.write(tmp_path / "out.zarr", shifted(data, 0))
    assert opened(tmp_path / "out.zarr").rows == 5 and not caplog.records
    (tmp_path / "out.zarr/c/0/0").unlink()
    assert np.isnan(zarr.open(tmp_path / "out.zarr")[:]).all()
    zarr.create_array(tmp_path / "theirs.zarr", data=np.eye(4)[:, :2], chunks=(2, 2))
    opened(tmp_path / "theirs.zarr")
    assert "lacks 1 of its 2 chunks, which are read as 0" in caplog.text


def test_an_interrupted_output_leaves_nothing_and_a_tilde_is_home(tmp_path, monkeypatch):
    def interrupted():
        raise KeyboardInterrupt
        yield

    monkeypatch.setenv("HOME", str(tmp_path))
    data = opened(np.eye(3))
    with pytest.raises(KeyboardInterrupt):
        data.write("~/out.npy", interrupted())
    assert not list(tmp_path.iterdir())
    data.write("~/out.npy", shifted(data))
    assert (tmp_path / "out.npy").exists()
    with pytest.raises(InputError, match="already exists"):
        data.write("~/out.npy", shifted(data))
