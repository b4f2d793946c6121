"""Shared controls. The effects are shifts, which the Gaussian base alone gets right."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sbridge
from sbridge.errors import InputError

EFFECTS = {("up", 1): 2, ("up", 100): 3, ("down", 2): -1, ("down", 4): -3}


def cells(groups, rows=200):
    rng = np.random.default_rng(0)
    parts = (pd.DataFrame({**labels, "x": rng.normal(shift, 1, rows)}) for labels, shift in groups)
    return pd.concat(parts, ignore_index=True)


def shift(model, rows, **options):
    return (model.translate(rows, **options).x - rows.x).mean()


@pytest.fixture(scope="module")
def screen():
    treated = [({"drug": drug, "dose": dose}, x) for (drug, dose), x in EFFECTS.items()]
    return cells([({"drug": "DMSO", "dose": np.nan}, 0), *treated])


@pytest.fixture(scope="module")
def model(screen, untrained):
    return sbridge.fit(screen, by="drug,dose", control="DMSO", sigma=0.1, **untrained)


def test_each_drug_has_its_own_curve_between_its_doses(model, screen, caplog):
    controls = screen[screen.drug == "DMSO"]
    for condition, truth in (
        EFFECTS | {("down", 3): -2, ("up", 50): 2.5, ("down", 1): -0.5, ("up", 0): 0}
    ).items():
        assert shift(model, controls, condition=condition) == pytest.approx(truth, abs=0.25)
    assert "fitted range" not in caplog.text
    assert shift(model, controls[["x"]], condition="down,5") == pytest.approx(-4, abs=0.4)
    assert "dose is outside the fitted range, 0 to 4" in caplog.text


def test_between_doses_results_keep_their_spread_and_stay_whole(untrained):
    rng = np.random.default_rng(0)
    dose = np.repeat([0, 1, 4], 400)
    table = pd.DataFrame({"dose": dose, "x": rng.normal(5 * dose), "n": rng.poisson(20 + dose)})
    moved = sbridge.fit(table, by="dose", control=0, **untrained).translate(
        table[:400], condition=2.5
    )
    assert moved.x.quantile([0.25, 0.75]).tolist() == pytest.approx([11.8, 13.2], abs=0.5)
    assert (moved.n % 1 == 0).all()


def test_treated_rows_start_from_their_own_treatment(model, screen):
    back = model.translate(screen, reverse=True)
    assert back.groupby(["drug", "dose"]).x.mean().abs().max() < 0.25
    assert back[screen.drug == "DMSO"].equals(screen[screen.drug == "DMSO"])
    switched = model.translate(screen, condition={"drug": "down", "dose": 4})
    means = switched.groupby(["drug", "dose"], dropna=False).x.mean()
    assert means.tolist() == pytest.approx([-3] * 5, abs=0.25)


def test_a_treatment_must_be_named_and_known(model, screen, untrained):
    for condition, cause in ((None, "--condition"), ("up", "drug,dose"), ("new,1", "never saw")):
        with pytest.raises(InputError, match=cause):
            model.translate(screen, condition=condition)
    with pytest.raises(InputError, match="Its values are: DMSO, down, up"):
        sbridge.fit(screen, by="drug", control="water", **untrained)


def test_given_rows_are_scored_against_their_controls(model, screen):
    scores = sbridge.evaluate(model, screen, rows=200)["comparisons"][0]["scores"]
    assert scores["bridge"]["energy_distance"] < 0.2 * scores["no change"]["energy_distance"]


def test_batches_go_back_to_the_reference_within_each_line(untrained):
    lines, batches = {"a": 0, "b": 6}, {"b1": 0, "b2": 2, "b3": -3}
    table = cells(
        ({"line": k, "batch": b}, x + y) for k, x in lines.items() for b, y in batches.items()
    )
    table = table[(table.batch != "b2") | (table.line == "a") | (table.index % 4 == 0)]
    model = sbridge.fit(table, by="batch", control="b1", within="line", sigma=0.1, **untrained)
    means = model.translate(table, reverse=True).groupby(["line", "batch"]).x.mean()
    assert means.tolist() == pytest.approx([0, 0, 0, 6, 6, 6], abs=0.35)
    with pytest.raises(InputError, match="no controls of class b"):
        uncontrolled = table.query("batch != 'b1' or line == 'a'")
        sbridge.fit(uncontrolled, by="batch", control="b1", within="line", **untrained)


def test_descriptors_predict_an_unseen_drug(untrained, tmp_path, caplog):
    drugs = pd.DataFrame({"drug": list("pqrst"), "u": [1, 0, 1, -1, 0.5], "v": [0, 1, 1, 0, -1]})
    drugs.to_csv(tmp_path / "drugs.csv", index=False)
    seen = [({"drug": drug}, 2 * u - v) for drug, u, v in drugs.to_numpy()[:4]]
    table = cells([({"drug": "none"}, 0), *seen])
    options = {"by": "drug", "control": "none", "sigma": 0.1, **untrained}
    model = sbridge.fit(table, descriptors=tmp_path / "drugs.csv", **options)
    assert shift(model, table[:200], condition="t") == pytest.approx(2, abs=0.3)
    assert "never saw t" in caplog.text
    with pytest.raises(InputError, match="no whole row for p"):
        sbridge.fit(table, descriptors=drugs[1:], **options)


def test_each_control_has_a_fate_and_a_coupling_under_each_treatment(model, screen, tmp_path):
    table = screen.assign(side=np.where(screen.x > 1, "high", "low"))
    sbridge.evaluate(model, table, labels="side", fates=tmp_path / "f.csv", draws=2, rows=20)
    fates = pd.read_csv(tmp_path / "f.csv")
    assert fates.row.tolist() == [*range(200)]
    for (drug, dose), effect in EFFECTS.items():
        high = fates[f"fate_high ({drug},{dose})"] > 0.5
        assert np.mean(high == (screen.x[:200] + effect > 1)) > 0.9
    sbridge.export(model, tmp_path / "c.npz", source=screen)
    blocks = np.split(sparse.load_npz(tmp_path / "c.npz").toarray(), 4, axis=1)
    for block, x, effect in zip(
        blocks, screen.x[200:].to_numpy().reshape(4, -1), EFFECTS.values(), strict=True
    ):
        assert block.sum(1) == pytest.approx(1 / 200) and block.sum(0).min() > 0
        assert abs(200 * block @ x - screen.x[:200] - effect).mean() < 0.3


def test_a_class_with_only_controls_responds_as_those_like_it(untrained, caplog, tmp_path):
    places, effects = {"a": 0, "b": 12, "new": 10}, {"a": -2, "b": 3}
    groups = [({"line": k, "drug": "none"}, x) for k, x in places.items()]
    table = cells(
        [*groups, *(({"line": k, "drug": "p"}, places[k] + x) for k, x in effects.items())]
    )
    model = sbridge.fit(table, by="drug", control="none", within="line", sigma=0.1, **untrained)
    assert shift(model, table[:200], condition="p") == pytest.approx(-2, abs=0.3)
    assert "never saw" not in caplog.text
    assert shift(model, table[400:600], condition="p") == pytest.approx(2.8, abs=0.4)
    assert "never saw new" in caplog.text
    sbridge.export(model, tmp_path / "c.npz", source=table)
    mass = sparse.load_npz(tmp_path / "c.npz").toarray().reshape(3, 200, 2, 200).sum((1, 3))
    assert 3 * mass == pytest.approx(np.eye(3, 2))
