"""A result means what the user meant: where rows stand, where they go, and what comes back."""

import anndata
import numpy as np
import pandas as pd
import pytest

import sbridge
from sbridge.errors import InputError
from sbridge.evaluation.samples import choose
from sbridge.verbs.serving import Served


@pytest.fixture(scope="module")
def table(course):
    return pd.read_csv(course)


def test_two_days_take_times_in_days_or_as_shares(bridge, chain, table):
    early = table[table.day == 0]
    for model in (bridge, chain):
        path = model.translate(early, end="0,1,2")
        assert path.groupby("time").a.mean().to_dict() == pytest.approx({0: 0, 1: 3, 2: 6}, abs=0.3)
    assert bridge.translate(early, time=0.5).equals(bridge.translate(early, end=1))
    with pytest.raises(InputError, match="use --to"):
        bridge.translate(early, time=2)
    with pytest.raises(InputError, match="runs through day 0, 2"):
        bridge.translate(early, end=10)


def test_rows_are_never_moved_as_if_from_the_other_end(bridge, table, tmp_path):
    sbridge.export(bridge, tmp_path / "model")
    both, late = table[table.day.isin([0, 2])], table[table.day == 2]
    for model in (bridge, sbridge.load(tmp_path / "model")):
        for reverse, goal in ((False, 6), (True, 0)):
            moved = model.translate(both, reverse=reverse).groupby("day").a.mean()
            assert moved.tolist() == pytest.approx([goal, goal], abs=0.3)
    with pytest.raises(InputError, match="stand at day 2 already"):
        bridge.translate(late)
    with pytest.raises(InputError, match="only at a fitted time"):
        bridge.translate(table)
    assert bridge.translate(late, ignore="day").a.mean() > 8


def test_a_model_that_does_not_record_its_ends_must_be_told_which_rows_move(bridge, table):
    unaware = sbridge.Bridge(bridge.route.legs)
    with pytest.raises(InputError, match="--from"):
        unaware.translate(table)
    assert unaware.translate(table, start=0).a.mean() == pytest.approx(6, abs=0.3)


def test_asked_backward_the_fates_are_ancestors(untrained, tmp_path):
    kind = np.repeat([0, 1, 1, 2], 100)
    x = np.random.default_rng(0).normal(size=(400, 2)) + np.outer(10 * kind, [1, 0])
    obs = {"day": np.repeat([0, 2], 200), "type": np.array(list("ABC"))[kind]}
    cells = anndata.AnnData(obs=obs, obsm={"X_pca": x, "X_umap": x})
    model = sbridge.fit(cells, rep="X_pca", by="day", sigma=0.2, **untrained)
    options = {"labels": "type", "rows": 8, "draws": 2, "fates": tmp_path / "back.h5ad"}
    found = sbridge.evaluate(model, cells, start=2, end=0, **options)
    assert found["comparisons"][0]["name"] == "day 2 to day 0"
    back = anndata.read_h5ad(tmp_path / "back.h5ad").obs
    assert set(back.day) == {2} and back[back.type == "B"].fate_A.mean() > 0.9

    model.translate(cells, tmp_path / "moved.h5ad", start=0, end=1)
    record = anndata.read_h5ad(tmp_path / "moved.h5ad").uns["sbridge"]
    assert (record["translated"], record["by"], record["to"]) == ("obsm/X_pca", "day", "1")
    assert list(record["stale"]) == ["obsm/X_umap", "obs/day", "obs/type"]
    assert "sbridge" not in cells.uns


def test_times_with_no_order_are_refused_or_told(table, untrained):
    hours = table[::10].query("day < 10").replace({"day": {0: "0h", 1: "12h", 2: "1d"}})
    batches = hours.replace({"day": {"0h": "b1", "12h": "b2", "1d": "b3"}})
    for unordered in (hours, batches):
        with pytest.raises(InputError, match="cannot be put in order"):
            sbridge.fit(unordered.rename(columns={"day": "run"}), by="run", **untrained)
    model = sbridge.fit(hours, by="day", order="0h=0,12h=12,1d=24", sigma=0.2, **untrained)
    assert model.timeline.times == [0, 12, 24]
    ends = model.translate(hours, end="12h").groupby("day").a.mean()
    assert ends.tolist() == pytest.approx([3, 3, 3], abs=0.5)


def test_incomplete_rows_keep_their_places(bridge, table, tmp_path):
    holed = table[:6].astype({"a": object})
    holed.loc[1, "a"], holed.loc[4, "a"], holed.loc[2, "day"] = None, "n/a", None
    holed.to_csv(tmp_path / "in.csv", index=False)
    bridge.translate(tmp_path / "in.csv", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv", na_values=[""], keep_default_na=False)
    assert found.id.tolist() == list(range(6))
    assert found.iloc[:, -2:].isna().sum(axis=1).tolist() == [0, 2, 2, 0, 2, 0]
    assert bridge.translate(holed.drop(columns="day"), drop_incomplete=True).id.tolist() == [
        0,
        2,
        3,
        5,
    ]
    with pytest.raises(InputError, match="12 mm"):
        bridge.translate(holed.replace("n/a", "12 mm"))


def test_the_mean_is_taken_in_the_datas_units(untrained):
    rng = np.random.default_rng(0)
    a, b = (pd.DataFrame({"flow": rng.lognormal(k, 1, 2000)}) for k in (0, 1))
    model = sbridge.fit(a, b, set=untrained["set"] | {"sigma": 2}, rounds=2, mlflow="off")
    draws = model.translate(a[:30], draws=1500, seed=1).flow.to_numpy().reshape(30, -1)
    means = model.translate(a[:30], mean=True)
    error = (means.flow - draws.mean(1)) / draws.std(1)
    assert abs(error.mean()) < 0.06 and error.std() < 0.15
    assert Served(model).predict(a[:30], {"mean": True}).equals(means)


@pytest.mark.parametrize(
    ("centre", "spread", "kind"), [(1.7e9, 0.5, "f8"), (1e4, 1e-3, "f8"), (5, 1, "f4")]
)
def test_results_have_the_precision_that_the_target_needs(untrained, centre, spread, kind):
    a, b = np.random.default_rng(0).normal(size=(2, 300, 1))
    model = sbridge.fit(a := a.astype("f4"), centre + spread * b, **untrained)
    for moved in (model.translate(a), model.translate(pd.DataFrame(a)).to_numpy()):
        assert moved.dtype == kind and len(np.unique(moved)) > 290


@pytest.mark.parametrize(
    "idle",
    [
        {"columns": "a"},
        {"ignore": "a"},
        {"key": "id"},
        {"size": 8},
        {"decimal": ","},
        {"rep": "a"},
        {"time": 1, "end": 1},
        {"mean": True, "ode": True},
    ],
)
def test_translate_refuses_an_option_that_could_do_nothing(bridge, table, idle):
    with pytest.raises(InputError, match=f"--{next(iter(idle))}"):
        bridge.translate(table[:5], **idle)


@pytest.mark.parametrize("idle", [{"columns": "a"}, {"within": "kind"}])
def test_evaluate_refuses_an_option_that_could_do_nothing(bridge, idle):
    with pytest.raises(InputError, match=f"--{min(idle)}"):
        sbridge.evaluate(bridge, **idle)


def test_draws_with_no_labels_average_the_scores(bridge):
    def cost(**options):
        found = sbridge.evaluate(bridge, rows=10, **options)
        return found["comparisons"][0]["scores"]["bridge"]["transport_cost"]

    assert cost(draws=2) != cost() and cost(draws=2) == pytest.approx(cost(), rel=0.1)


def test_rows_are_scored_as_often_as_they_weigh(bridge, table):
    weight = np.tile([1.0, 4.0], 2000)
    chosen = choose(4000, 5000, weight, np.random.default_rng(0))
    assert len(set(chosen)) == len(chosen) and (chosen % 2).mean() == pytest.approx(0.8, abs=0.03)
    strays = table[table.day == 10].assign(day=2, w=1e-6)
    found = sbridge.evaluate(bridge, pd.concat([table.assign(w=1), strays]), weights="w", rows=100)
    assert found["comparisons"][0]["scores"]["bridge"]["energy_distance"] < 0.1
