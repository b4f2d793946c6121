import json

import numpy as np
import pandas as pd
import pytest
import torch

import sbridge
from sbridge.cli.main import main
from sbridge.core.gaussian import bridge_covariance
from sbridge.data.rows import Rows
from sbridge.errors import InputError
from sbridge.evaluation import baselines, samples


def column(comparison, key):
    return {name: scores.get(key) for name, scores in comparison["scores"].items()}


def test_held_out_scores_tell_a_right_bridge_from_no_change(bridge, capsys):
    assert main(["evaluate", bridge.run.location, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["units"] == "column spreads"
    forward, backward = found["comparisons"]
    assert (forward["name"], backward["name"]) == ("day 0 to day 2", "day 2 to day 0")
    for each in (forward, backward):
        energy, cost = column(each, "energy_distance"), column(each, "transport_cost")
        assert each["rows"] == 60
        assert energy.pop("no change") > 3 and max(energy.values()) < 0.1
        assert column(each, "classifier_auc")["no change"] > 0.95
        assert cost["no change"] == 0 and cost["bridge"] == pytest.approx(36, rel=0.15)


def test_a_middle_time_is_scored_where_it_lies(bridge, course):
    table = pd.read_csv(course)
    by_value = sbridge.evaluate(bridge, holdout="1", rows=100)["comparisons"][0]
    assert (by_value["time"], by_value["rows"]) == (0.5, 100)
    assert column(by_value, "energy_distance")["bridge"] < 0.1
    misplaced = sbridge.evaluate(bridge, holdout=table[table.day == 1], time=0.1, rows=100)
    assert column(misplaced["comparisons"][0], "energy_distance")["bridge"] > 0.7


def test_given_rows_are_scored_and_not_the_runs_own(bridge, course):
    table = pd.read_csv(course)
    wrong = sbridge.evaluate(bridge, table[table.day == 0], table[table.day == 1], rows=50)
    energy = column(wrong["comparisons"][0], "energy_distance")
    assert energy["bridge"] > 1 and energy["real rows"] < 0.1
    right = sbridge.evaluate(bridge, course, rows=50)
    assert column(right["comparisons"][0], "energy_distance")["bridge"] < 0.1


def test_fates_follow_the_side_that_a_row_starts_on(bridge, course, tmp_path):
    out = tmp_path / "fates.csv"
    found = sbridge.evaluate(bridge, labels="kind", fates=out, draws=6, rows=10)["transitions"]
    assert found["from"] == found["to"] and sum(found["rows"]) == 600
    assert np.sum(found["shares"], 1) == pytest.approx(1)
    assert np.diag(found["shares"]).min() > 0.85
    fates, table = pd.read_csv(out, dtype={"id": str}), pd.read_csv(course, dtype={"id": str})[:600]
    assert fates.id.tolist() == table.id.tolist()
    assert "'=up" in set(fates.kind) and "=up" not in set(fates.kind)
    height = table.iloc[:, -1]
    assert fates["fate_=up"][height > 900].min() > 0.9
    assert fates["fate_=up"][height < -900].max() < 0.1


def test_pairs_stay_matched_by_their_key(untrained):
    x = np.random.default_rng(0).normal(size=(200, 2))
    first = pd.DataFrame({"k": [f"r{i}" for i in range(200)], "a": x[:, 0], "b": x[:, 1]})
    second = first.assign(a=first.a + 5)[::-1]
    options = {"key": "k", "method": "bridge-matching", "sigma": 0.1, "scale": "shared"}
    model = sbridge.fit(first, second, **options, **untrained)
    for inputs in ((), (first, second)):
        found = sbridge.evaluate(model, *inputs, rows=20)["comparisons"][0]
        error = column(found, "paired_error")
        assert error["no change"] == pytest.approx(25, rel=1e-4) and error["mean shift"] < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 10}, "strictly between"),
        ({"holdout": 1.5}, "Choose from: 0, 1, 2, 10"),
        ({"fates": "f.csv"}, "needs --labels"),
        ({"labels": "kind", "fates": "f.npy"}, "must end in"),
        ({"labels": "id", "rows": 4}, "600 values"),
        ({"rows": 1}, "2 or more"),
        ({"features": "some/model"}, "for images"),
        ({"colour": 1}, "no option colour"),
    ],
)
def test_bad_requests_are_refused(bridge, options, message):
    with pytest.raises(InputError, match=message):
        sbridge.evaluate(bridge, **options)


def test_the_gaussian_baseline_has_the_closed_form_law():
    rng = np.random.default_rng(0)
    x0 = rng.normal(size=(40_000, 2)) @ [[1, 0.5], [0, 1]] + 7
    x1 = rng.normal(size=(40_000, 2)) @ [[2, 0], [-1, 0.5]]
    joint = bridge_covariance(*(torch.tensor(x).T.cov() for x in (x0, x1)), 0.8).numpy()
    for t in (0.3, 1):
        mix = np.block([[np.eye(2), np.zeros((2, 2))], [(1 - t) * np.eye(2), t * np.eye(2)]])
        expected = mix @ joint @ mix.T + np.diag([0, 0, 1, 1]) * 0.8 * t * (1 - t)
        moved = baselines.gaussian_bridge(x0, x0, x1, t, 0.8, rng)
        assert np.cov(np.hstack([x0, moved]).T) == pytest.approx(expected, abs=0.05)
        assert moved.mean(0) == pytest.approx([7 * (1 - t)] * 2, abs=0.05)


def test_classes_are_matched_in_number_and_shifted_apart():
    def rows(*counts, step=0):
        labels = np.repeat([0, 1], counts)
        return Rows((step * labels + np.arange(len(labels)) * 1e-6)[:, None], np.eye(2)[labels])

    cut = samples.alike([rows(9, 3), rows(4, 8), rows(6, 6)], by_class=True)
    assert [each.condition.sum(0).tolist() for each in cut] == [[4, 3]] * 3
    moved = baselines.baselines(rows(2, 2), rows(9, 3), rows(4, 8, step=5), 1, 0, True, 0)
    assert moved["mean shift"].ravel() == pytest.approx([0, 0, 5, 5], abs=1e-3)
