"""Files that are read in many pieces give what the same rows give in memory."""

import csv
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from support.datasets import opened, shifted, two_draws, values

from sbridge.data import delimited, files, npy, spool
from sbridge.data.inputs import open_ends
from sbridge.data.selection import Selection
from sbridge.data.sheets import in_memory
from sbridge.errors import InputError

ROWS = 300
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "name": [f"n{i}" for i in range(ROWS)],
        "number": RNG.permutation(ROWS),
        "zip code": [*map(str, range(1000, 1000 + 2 * ROWS - 2, 2)), "0123"],
        "late": [*RNG.integers(9, size=ROWS - 1), 0.5],
        "x": RNG.normal(size=ROWS).round(3),
        "kind": RNG.choice(["a", "b"], ROWS),
    }
)


@pytest.fixture
def pieces(monkeypatch):
    monkeypatch.setattr(spool, "PIECE_BYTES", 1024)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 512)
    monkeypatch.setattr(spool, "CHUNK_VALUES", 100)
    monkeypatch.setattr(npy, "SPOOLED_BYTES", 10)


def saved(frame, path):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_in_pieces_is_the_whole_table(tmp_path, pieces, suffix):
    path = saved(FRAME, tmp_path / f"a{suffix}")
    data = opened(path, by="kind", start="b")
    assert data.schema.columns == ("late", "x") and len(list(data.source.sheet.parts(0))) > 5
    data.write(out := tmp_path / "out.parquet", two_draws(data), draws=2)
    chosen, found = FRAME[FRAME.kind == "b"], pd.read_parquet(out)
    assert found["zip code"].tolist() == chosen["zip code"].repeat(2).tolist()
    assert found.x[1::2].tolist() == (chosen.x + 1).tolist()
    other = saved(FRAME.sample(frac=1, random_state=0, ignore_index=True), tmp_path / f"b{suffix}")
    _, target = open_ends(path, other, Selection(key="name"))
    np.testing.assert_array_equal(values(target), FRAME[["late", "x"]])


@pytest.mark.parametrize(
    ("last", "message"),
    [("n,1,1,1,M,a", "'x' holds 'M'.* row 301"), ("n,1", "has 2 cells"), ("Total,,,,,", "totals")],
)
def test_a_fault_in_the_last_piece_is_refused(tmp_path, pieces, last, message):
    (path := tmp_path / "a.csv").write_text(f"{FRAME.to_csv(index=False)}{last}\n")
    with pytest.raises(InputError, match=message):
        opened(path)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('é,"\r\n x', max_size=30), min_size=20), st.sampled_from(["\n", "\r\n"]))
def test_a_block_of_text_may_end_anywhere(tmp_path_factory, notes, newline):
    path, notes = tmp_path_factory.mktemp("cut") / "a.csv", [f"n{x}" for x in ["", "", *notes]]
    frame = pd.DataFrame({"note": notes, "x": 0.5, "again": notes[::-1]})
    frame.to_csv(path, index=False, lineterminator=newline, quoting=csv.QUOTE_NONNUMERIC)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "MAX_ROW_BYTES", 150)
        sheet = opened(path, delimiter=",").source.sheet
    assert sheet.column(0).to_pylist() == notes == sheet.column(2).to_pylist()[::-1]


def test_damage_that_is_met_while_writing_leaves_nothing(tmp_path, pieces):
    path = saved(FRAME[["x", "name"]], tmp_path / "a.parquet")
    data, start = opened(path), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(path.read_bytes()[:start] + b"\xff" * 20 + path.read_bytes()[start + 20 :])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        data.write(tmp_path / "out.csv", shifted(data))
    assert list(tmp_path.iterdir()) == [path]


def test_parts_may_differ_in_order_and_type_and_a_file_may_repeat_a_name(tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"a": [1, 2], "b": [0.5, 1.5]}), tmp_path / "in" / "0.parquet")
    pq.write_table(pa.table({"b": [2, 3], "a": [2.5, 4]}), tmp_path / "in" / "1.parquet")
    assert values(opened(tmp_path / "in")).tolist() == [[1, 0.5], [2, 1.5], [2.5, 2], [4, 3]]
    table = pa.table([["p"], [1.5], ["q"], ["r"]], names=["z", "x", "z", "a"])
    pq.write_table(table, path := tmp_path / "twice.parquet")
    (data := opened(path)).write(tmp_path / "out.csv", shifted(data))
    assert (tmp_path / "out.csv").read_text() == "z,x,z,a\np,2,q,r\n"


def test_a_column_may_be_named_like_a_field_of_another(tmp_path):
    table = pa.table({"m": [{"a": 7}], "z": [0.5], "m.a": [1.5]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    (data := opened(path)).write(out := tmp_path / "out.parquet", shifted(data))
    assert pq.read_table(out).to_pylist() == [{"m": {"a": 7}, "z": 1, "m.a": 2}]


def test_a_folder_of_rows_that_lack_its_key_gives_empty_cells(tmp_path):
    FRAME[["x"]].assign(site=["a", None] * 150).to_parquet(tmp_path / "in", partition_cols="site")
    assert opened(tmp_path / "in").source.column("site").present() == ["a"]


def test_pandas_reads_the_draws_of_numbered_columns(tmp_path):
    path = saved(pd.DataFrame([[0.5, 1.5]]), tmp_path / "a.parquet")
    (data := opened(path)).write(out := tmp_path / "out.parquet", two_draws(data), draws=2)
    assert pd.read_parquet(out).to_dict("list") == {
        "0": [0.5, 1.5],
        "1": [1.5, 2.5],
        "draw": [0, 1],
    }


def test_a_sparse_npz_comes_back_sparse(tmp_path):
    sparse.save_npz(path := tmp_path / "a.npz", x := sparse.csc_matrix(np.eye(9, 4)))
    (data := opened(path)).write(tmp_path / "out.npz", (2 * each for each in shifted(data, 0)))
    np.testing.assert_array_equal(dense(sparse.load_npz(tmp_path / "out.npz")), 2 * dense(x))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.integers(0, ROWS - 1), min_size=1), min_size=1, max_size=4))
def test_any_rows_can_be_read_in_any_order(asked):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "PIECE_BYTES", 256)
        kept = spool.Spool(float, blocks=np.split(FRAME.x.to_numpy(), 3))
        take = in_memory(pa.table(FRAME)).cursor([4])
        for rows in map(np.array, asked):
            assert kept[rows].tolist() == take(rows)[0].to_pylist() == FRAME.x[rows].tolist()


@pytest.mark.parametrize("suffix", [".csv.gz", ".parquet", ".npz"])
def test_an_object_on_s3_is_fetched_in_parts(s3_bucket, monkeypatch, suffix):
    monkeypatch.setattr(files, "PART_BYTES", 2000)
    (data := opened(FRAME)).write(url := f"{s3_bucket}/a{suffix}", shifted(data))
    np.testing.assert_array_equal(values(opened(url)), values(data) + 0.5)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("form", "suffix", "options"),
    [
        (sparse.csr_matrix, ".h5ad", {"ignore": "3"}),
        (sparse.csc_matrix, ".h5ad", {"rep": "raw", "by": "kind", "start": "a"}),
        (np.asarray, ".h5ad", {"rep": "frame"}),
        (np.asarray, ".h5ad", {"by": "kind", "start": "a"}),
        (sparse.csr_matrix, ".zarr", {"rep": "X_pca:1", "by": "kind", "start": "b"}),
    ],
)
def test_stored_cells_give_what_cells_in_memory_do(tmp_path, pieces, form, suffix, options):
    x, obs = np.random.default_rng(0).poisson(0.7, (60, 12)), FRAME[:60].set_index("name")
    obsm = {"X_pca": x[:, :2] / 2, "frame": obs[["late", "x"]]}
    cells = anndata.AnnData(form(x), obs, obsm=obsm, layers={"more": form(x + x)}, uns={"a": 1})
    cells.obsp["near"], cells.raw = form(x @ x.T // 9), cells
    path, out = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    getattr(cells, f"write_{suffix[1:]}")(path)
    held, stored = opened(cells, **options), opened(path, **options)
    blocks, draws = (two_draws, 2) if "by" in options else (shifted, None)
    expected = held.collect(blocks(held), draws)
    stored.write(out, blocks(stored), draws)
    written = getattr(anndata, f"read_{suffix[1:]}")(out)
    for found in (stored.collect(blocks(stored), draws), written):
        pd.testing.assert_frame_equal(found.obs, expected.obs)
        both = (
            [y.X, y.raw.X, y.layers["more"], y.obsp["near"], y.obsm["X_pca"], y.obsm["frame"]]
            for y in (found, expected)
        )
        for a, b in zip(*both, strict=True):
            np.testing.assert_array_equal(dense(a), dense(b), strict=True)
            assert sparse.issparse(a) == sparse.issparse(b)


def as_anndata_0_7(path):
    """That release marked only tables and sparse matrices with their kind."""
    with h5py.File(path, "r+") as file:
        names = ["/"]
        file.visit(names.append)
        for node in map(file.get, names):
            if node.attrs.get("encoding-type") in ("anndata", "raw", "array", "dict"):
                node.attrs.clear()


@pytest.mark.filterwarnings("ignore")
def test_an_old_file_keeps_all_that_it_holds(tmp_path):
    x, obs = np.random.default_rng(0).normal(size=(9, 3)), FRAME[:9].set_index("name")
    cells = anndata.AnnData(x, obs, obsm={"p": x + 1}, uns={"a": {"b": 1}})
    cells.raw = anndata.AnnData(sparse.csr_matrix(x + 2))
    cells.write_h5ad(path := tmp_path / "a.h5ad")
    as_anndata_0_7(path)
    (data := opened(path)).write(tmp_path / "out.h5ad", shifted(data))
    found = anndata.read_h5ad(tmp_path / "out.h5ad")
    kept = [found.X, found.obsm["p"], dense(found.raw.X)]
    np.testing.assert_array_equal(kept, [x + 0.5, x + 1, x + 2])
    assert found.uns == cells.uns and found.obs.equals(cells.obs)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".h5ad", "-old.h5ad", ".npz", "-F.npz"])
def test_no_file_is_held_whole(tmp_path, monkeypatch, suffix):
    for module, name in ((spool, "PIECE_BYTES"), (delimited, "MAX_ROW_BYTES")):
        monkeypatch.setattr(module, name, 2**16)
    monkeypatch.setattr(spool, "CHUNK_VALUES", 2**14)
    monkeypatch.setattr(npy, "SPOOLED_BYTES", 10)
    x, path = RNG.normal(size=(2**12, 2**8)).round(2), tmp_path / f"in{suffix}"
    if suffix in (".csv", ".parquet"):
        saved(pd.DataFrame(x.reshape(-1, 8)).add_prefix("x"), path)
    elif path.suffix == ".npz":
        np.savez(path, np.asfortranarray(x) if suffix == "-F.npz" else x)
    else:
        anndata.AnnData(x).write_h5ad(path)
    if suffix == "-old.h5ad":
        as_anndata_0_7(path)
    before, arrow = pa.total_allocated_bytes(), []

    def noted(data):
        for chunk in data.chunks():
            arrow.append(pa.total_allocated_bytes() - before)
            yield chunk.values

    tracemalloc.start()
    (data := opened(path)).write(tmp_path / f"out{suffix}", noted(data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + max(arrow) < x.nbytes / 2
    assert np.array_equal(values(opened(tmp_path / f"out{suffix}")).ravel(), x.ravel())
