import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from support.fits import SMALL, TINY

import sbridge
from sbridge.benchmarks.methods import crossing, crossing_clusters
from sbridge.cli.main import main
from sbridge.errors import InputError

X0, X1 = crossing_clusters(60, np.random.default_rng(0))
PAIRS = np.array([[3, 7], [10, 2], [59, 0]])


def tiny(*ends, **options):
    options = {"method": "feedback", "rounds": 1, "mlflow": "off", **options}
    return sbridge.fit(*(ends or (X0, X1)), set=TINY, **options)


def assert_kept(run):
    bridge = sbridge.load(run)
    for end, x, rows in zip(("source", "target"), (X0, X1), PAIRS.T, strict=True):
        kept = bridge.run.shards.read(f"data-known-{end}", 0)["x"]
        assert bridge.problem.frame.end(end).leave(kept) == pytest.approx(x[rows], abs=1e-5)
    assert bridge.problem.inputs["source"]["rows"] == bridge.problem.inputs["target"]["rows"] == 60


def test_a_few_pairs_cross_the_clusters_where_bm2_does_not():
    settings = SMALL | {"coupling.shard": 4096, "train.batch": 512, "coupling.block": 256}
    right = {row["method"]: row["right_cluster"] for row in crossing(set=settings)}
    assert right["feedback"] >= 0.9
    assert right["bm2"] < 0.05


@pytest.mark.parametrize("keys", [["a", "b", "c", "x", "y"], [1.5, 2.5, 3.5, 8.5, 9.5]])
def test_blank_and_unmatched_keys_are_unpaired_rows(keys, tmp_path):
    for end, x, rows, lone in zip("ab", (X0, X1), PAIRS.T, keys[3:], strict=True):
        named = dict(zip([*rows, 30], [*keys[:3], lone], strict=True))
        table = {"u": x[:, 0], "v": x[:, 1], "twin": [named.get(row) for row in range(60)]}
        pyarrow.csv.write_csv(pa.table(table), tmp_path / f"{end}.csv")
    bridge = tiny(tmp_path / "a.csv", tmp_path / "b.csv", key="twin", run=tmp_path / "run")
    assert bridge.problem.schema.columns == ("u", "v")
    assert_kept(tmp_path / "run")
    bridge.translate(tmp_path / "a.csv", tmp_path / "out.csv")
    assert pyarrow.csv.read_csv(tmp_path / "out.csv").num_rows == 60


@pytest.mark.parametrize("name", ["pairs.npy", "pairs.csv", "named.csv"])
def test_a_run_keeps_the_pairs_of_a_file_and_needs_it_no_more(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, array in (("a.npy", X0), ("b.npy", X1), ("pairs.npy", PAIRS)):
        np.save(file, array)
    np.savetxt("pairs.csv", PAIRS, "%d", ",")
    np.savetxt("named.csv", PAIRS, "%d", ",", header="source_id,target_id", comments="")
    command = f"fit a.npy b.npy --run run --method feedback --pairs {name} --rounds 1 --mlflow off"
    assert not main([*command.split(), *(f"--set={key}={value}" for key, value in TINY.items())])
    (tmp_path / name).unlink()
    sbridge.resume("run", rounds=2, mlflow="off")
    assert_kept("run")


def test_other_pairs_are_another_fit(tmp_path):
    tiny(pairs=PAIRS, run=tmp_path)
    tiny(pairs=PAIRS.tolist(), run=tmp_path)
    with pytest.raises(InputError, match="known pairs are not the same"):
        tiny(pairs=PAIRS[:2], run=tmp_path)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "--key.*--pairs"),
        ({"pairs": PAIRS, "key": "twin"}, "from one place"),
        ({"pairs": PAIRS, "method": "bm2"}, "does not take --pairs"),
        ({"pairs": [[0, 60]]}, "row 60.*target"),
        ({"pairs": [[-1, 0]]}, "row -1.*source"),
        ({"pairs": [[0.5, 1]]}, "row 0.5"),
        ({"pairs": [[0, 1, 2]]}, "two numbers a row"),
        ({"pairs": np.zeros((0, 2))}, "list of pairs has shape"),
        ({"pairs": [[0, 1]], "conditions": (np.resize(["a", "b"], 60),) * 2}, "another class"),
    ],
)
def test_bad_pairs_are_refused_before_anything_is_written(options, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        tiny(run=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_keys_that_match_nothing_are_refused():
    ends = [pa.table({"u": X0[:, 0], "twin": [end, *[None] * 59]}) for end in "ab"]
    with pytest.raises(InputError, match="no pair is known"):
        tiny(*ends, key="twin")
