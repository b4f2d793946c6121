import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import opened, shifted, two_draws, values

from sbridge.data.inputs import open_ends, open_like
from sbridge.data.roles import roles_of
from sbridge.data.selection import Selection
from sbridge.data.sheets import in_memory
from sbridge.errors import InputError

X = np.random.default_rng(1).normal(size=(12, 2))


@pytest.fixture
def frame():
    columns = {
        "code": [f"{i:03}" for i in range(12)],
        "mass": X[:, 0].astype("f4"),
        "seen": pd.date_range("2024-01-01", periods=12, tz="UTC"),
        "count": pd.array(np.arange(12) % 5, "Int64"),
        "kind": pd.Categorical(list("ab") * 6),
        "depth": X[:, 1],
        "ok": [True, False] * 6,
    }
    return pd.DataFrame(columns, index=pd.Index(np.arange(12) * 7 % 13, name="tag"))


@pytest.mark.parametrize("container", ["pandas", "arrow", "parquet"])
def test_only_measurements_change(tmp_path, frame, container):
    frame.to_parquet(path := tmp_path / "in.parquet")
    data = opened({"pandas": frame, "arrow": pa.table(frame), "parquet": path}[container])
    assert (data.schema.kind, data.schema.columns) == ("table", ("mass", "count", "depth"))
    expected = frame.assign(
        mass=frame.mass + 0.5, count=frame["count"].astype(float) + 0.5, depth=frame.depth + 0.5
    )
    back = data.rebuild(values(data) + 0.5)
    pd.testing.assert_frame_equal(back if container == "pandas" else back.to_pandas(), expected)
    data.write(tmp_path / "out.parquet", shifted(data))
    found = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("Unnamed: 0", [5, 3] * 6),
        ("patientID", [5, 3] * 6),
        ("PID", [5, 3] * 6),
        ("subjectid", [5, 3] * 6),
        ("sample_id", [5.1, None] * 6),
        ("year", [2007, 2008] * 6),
        ("n", np.arange(12) * 5 % 12 + 100),
        ("order", np.arange(12) ** 2),
        ("Month", [1, 12] * 6),
        ("LOCAL_DAY", [1, 31] * 6),
        ("dayOfYear", [1, 300] * 6),
        ("hour", [0.5, 23] * 6),
        ("Time", X[:, 1]),
    ],
)
def test_a_numeric_id_is_a_feature_only_on_request(name, column):
    frame = pd.DataFrame({name: column, "refractive_index": X[:, 0], "lipid": [1, 2] * 6})
    data = opened(frame)
    assert data.schema.columns == ("refractive_index", "lipid")
    assert data.notes[-1].endswith(f"passed through: {name}")
    assert opened(frame, columns=[name]).schema.columns == (name,)


@pytest.mark.parametrize("name", ["income", "steps_per_day", "reaction_time", "days", "rain_mm"])
def test_rising_whole_numbers_are_a_measurement(name):
    assert opened(pd.DataFrame({name: [1, 2, 4, 5, 7, 9, 11, 15, 20]})).schema.columns == (name,)


CELLS = st.sampled_from(["1", "2", "30", "007", "1.5", "M", "", "abc"])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(CELLS, min_size=1, max_size=4), st.booleans())
def test_the_order_of_rows_never_decides_a_role(runs, typed):
    cells = np.repeat(runs, 1100)
    orders = (cells, cells[::-1], np.random.default_rng(0).permutation(cells))
    sheets = (in_memory(pa.table({"x": each})) for each in orders)
    assert len({roles_of(sheet, ["x"], ".", typed)[0][0] for sheet in sheets}) == 1


@pytest.mark.parametrize("cells", [["3", "M", "12", "7"], [*["T"] * 40, *map(str, range(20))]])
def test_numbers_among_codes_are_not_passed_through_as_text(cells):
    with pytest.raises(InputError, match=r"column 'rain' holds '[MT]'"):
        opened(pd.DataFrame({"rain": cells, "x": 1.5}))


def test_an_id_at_one_end_is_an_id_at_both():
    counted = pd.DataFrame({"n": np.arange(12), "x": X[:, 0]})
    source, _ = open_ends(counted.iloc[[7, 2, 5]], counted, Selection())
    assert source.schema.columns == ("x",)


def test_columns_match_by_name_in_any_order_or_case():
    first = pd.DataFrame(X, columns=["Bill length", "depth"])
    second = pd.DataFrame({"DEPTH": X[:, 1], "note": "n", "bill_length": X[:, 0]})
    source, target = open_ends(first, second, Selection())
    np.testing.assert_array_equal(values(target), X)
    new = open_like(second.assign(extra=1.5), source.schema, Selection())
    pd.testing.assert_frame_equal(new.rebuild(values(new)), second.assign(extra=1.5))
    with pytest.raises(InputError, match="no column 'Bill length'"):
        open_like(second[["DEPTH"]], source.schema, Selection())
    with pytest.raises(InputError, match="lacks: extra"):
        open_ends(first, second.assign(extra=1.5), Selection())


def test_unnamed_columns_match_by_position():
    named = pd.DataFrame(X, columns=["a", "b"])
    for pair in ((named, X), (X, named), (pd.DataFrame(X), named)):
        source, target = open_ends(*pair, Selection())
        assert source.schema.columns == ("a", "b")
        np.testing.assert_array_equal(values(source), values(target))
    with pytest.raises(InputError, match=r"shape \(1,\), but \(2,\)"):
        open_ends(named, X[:, 0], Selection())


def test_columns_and_ignore_choose():
    frame = pd.DataFrame(dict.fromkeys(["PC1", "PC2", "t", "T"], X[:, 0]))
    assert opened(frame, columns="pc*").schema.kind == "embedding"
    assert opened(frame, columns="T, pc2").schema.columns == ("T", "PC2")
    assert opened(frame, ignore="t,pc1").schema.columns == ("PC2", "T")
    for typo in ({"columns": "PC3"}, {"ignore": "PC3"}):
        with pytest.raises(InputError, match=r"PC3.*PC1, PC2"):
            opened(frame, **typo)


def test_one_word_in_a_column_of_numbers_does_not_hide_it():
    frame = pd.DataFrame({"a": [1.5, "oops", 2.5], "b": 1.0})
    with pytest.raises(InputError, match=r"column 'a' holds 'oops'.* row 1 "):
        values(opened(frame))
    assert values(opened(frame, drop_incomplete=True)).tolist() == [[1.5, 1], [2.5, 1]]


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.list_(pa.float32(), 2)])
def test_a_list_column_is_an_embedding(tmp_path, kind):
    table = pa.table({"score": X[:, 0], "z": pa.array(X.tolist(), kind)}, metadata={"by": "me"})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=5)
    data = opened(tmp_path / "in.parquet")
    assert (data.schema.kind, data.schema.rep) == ("embedding", "z")
    data.write(tmp_path / "out.parquet", shifted(data))
    found = pq.read_table(tmp_path / "out.parquet")
    assert found.schema == table.schema and found.schema.metadata[b"by"] == b"me"
    np.testing.assert_allclose(found["z"].to_pylist(), X + 0.5, atol=1e-6)
    assert found["score"] == table["score"]


@pytest.mark.parametrize(
    ("cell", "message"), [([1], "holds 1 numbers, not 2"), ([1, np.inf], "inf")]
)
def test_a_faulty_list_is_located_or_dropped(cell, message):
    table = pa.table({"z": [[1, 2], cell, [3, 4]]})
    with pytest.raises(InputError, match=f"column 'z' .*{message}.* row 2"):
        values(opened(table))
    assert values(opened(table, drop_incomplete=True)).tolist() == [[1, 2], [3, 4]]


def test_a_partitioned_folder_is_one_table(tmp_path):
    table = pa.table({"day": [2] * 6 + [10] * 6, "a": X[:, 0], "b": X[:, 1]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["day"])
    (tmp_path / "in" / "_SUCCESS").touch()
    early, late = open_ends(tmp_path / "in", None, Selection(by="day"))
    np.testing.assert_array_equal(values(late), X[6:])
    early.write(tmp_path / "out", shifted(early))
    assert (tmp_path / "out").is_dir()
    assert pq.read_table(tmp_path / "out")["a"].to_pylist() == list(X[:6, 0] + 0.5)


def test_draws_and_times_are_long_form(tmp_path):
    data = opened(pd.DataFrame({"time": ["a", "b"], "x": [1.5, 5.0]}))
    data.write(tmp_path / "out.csv", two_draws(data), draws=2)
    assert (tmp_path / "out.csv").read_text() == "time,x,draw\na,1.5,0\na,2.5,1\nb,5,0\nb,6,1\n"
    back = data.rebuild(next(two_draws(data)), times=[0, 0.25])
    assert back.to_dict("list") == {
        "time": list("aabb"),
        "x": [1.5, 2.5, 5, 6],
        "bridge_time": [0, 0.25] * 2,
    }
