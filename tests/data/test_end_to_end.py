import numpy as np
import pandas as pd
import pytest

import sbridge
from sbridge.cli.main import main

TINY = "--rounds 2 --mlflow off --set train.steps=3 --set network.width=16 --set coupling.block=64"


def test_one_spreadsheet_is_fitted_and_any_container_translates_alike(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(120, 2)) + np.array([1e9, 0])
    frame = pd.DataFrame({"zip": "007", "day": [1, 2, 3] * 40, "a": x[:, 0], "b": x[:, 1]})
    frame.loc[0, "b"] = np.nan
    frame.to_csv("in.csv", sep=";", decimal=",")
    np.save("in.npy", x[3::3])
    rows = "--from 1 --drop-incomplete"
    assert main(f"fit in.csv --by day {rows} --to 3 --run run {TINY}".split()) == 0
    capsys.readouterr()
    assert main(f"translate run in.csv {rows} --out out.csv".split()) == 0
    assert "dropped 1 of 40 rows" in capsys.readouterr().err
    assert main(["translate", "run", "in.npy", "--out", "out.npy"]) == 0
    found = pd.read_csv("out.csv", sep=";", decimal=",", dtype={"zip": str}, index_col=0)
    pd.testing.assert_frame_equal(found[["zip", "day"]], frame[["zip", "day"]][3::3])
    np.testing.assert_allclose(found[["a", "b"]], np.load("out.npy"), rtol=1e-13)


def test_too_few_complete_rows_name_the_column_that_is_empty():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["wing", "tarsus"])
    with pytest.raises(sbridge.InputError, match=r"(?s)has 4 rows.*tarsus: 46"):
        sbridge.fit(rows.assign(tarsus=rows.tarsus[:4]), rows)
