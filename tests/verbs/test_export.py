import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbridge
from sbridge.errors import InputError
from sbridge.tracking.mirror import PRIVATE


@pytest.mark.parametrize("name", ["bridge", "chain"])
def test_an_export_translates_like_its_run_and_names_no_path(name, request, course, tmp_path):
    model, out = request.getfixturevalue(name), tmp_path / "model"
    sbridge.export(model.run.location, out)
    assert sorted(path.name for path in out.iterdir()) == ["model.json", "model.safetensors"]
    assert course.parent.name not in (out / "model.json").read_text()
    loaded, rows = sbridge.load(out, precision="float32"), pd.read_csv(course)[:20]
    assert loaded.run is None and loaded.translate(rows).equals(model.translate(rows))
    scores = sbridge.evaluate(loaded, course, rows=40)["comparisons"][0]["scores"]
    assert scores["bridge"]["energy_distance"] < 0.2
    with pytest.raises(InputError, match="holds no rows"):
        sbridge.evaluate(loaded)
    with pytest.raises(InputError, match="already exists"):
        sbridge.export(model, out)


@pytest.mark.parametrize("file", ["model.json", "model.safetensors"])
def test_a_damaged_export_is_refused(bridge, tmp_path, file):
    sbridge.export(bridge, tmp_path / "model")
    path = tmp_path / "model" / file
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="not a whole exported model"):
        sbridge.load(tmp_path / "model")


def test_couplings_come_out_in_the_datas_units(bridge, tmp_path):
    sbridge.export(bridge, tmp_path / "pairs.parquet")
    pairs = pd.read_parquet(tmp_path / "pairs.parquet")
    assert [pairs.source_a.mean(), pairs.target_a.mean()] == pytest.approx([0, 6], abs=0.7)
    assert pairs.iloc[:, 1].std() == pytest.approx(1000, rel=0.4)
    assert np.corrcoef(pairs.source_a, pairs.target_a)[0, 1] > 0.9
    with pytest.raises(InputError, match=r"keeps no generation 7\. It has: 0"):
        sbridge.export(bridge, tmp_path / "other.parquet", generation="7")


def test_a_fit_that_needed_no_training_exports_its_own_pairs(tmp_path):
    x0, x1 = np.random.default_rng(0).normal(size=(2, 500, 2))
    bridge = sbridge.fit(x0, 2 * x1 + 3)
    assert bridge.run.record(0)["savings"]
    sbridge.export(bridge, tmp_path / "pairs.parquet")
    pairs = pd.read_parquet(tmp_path / "pairs.parquet")
    assert len(pairs) > 500 and pairs.source_0.corr(pairs.target_0) > 0.9
    assert pairs.target_0.std() == pytest.approx(2 * x1[:, 0].std(), rel=0.1)


def test_mlflow_serves_the_packed_model(bridge, course, tmp_path):
    out = tmp_path / "packed"
    sbridge.export(bridge, out, format="mlflow")
    assert not [path for path in out.rglob("*") if path.suffix in (".pkl", ".pickle")]
    rows = pd.read_csv(course, dtype={"id": str})[:4]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body):
        url, kind = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        with opener.open(urllib.request.Request(url, json.dumps(body).encode(), kind)) as reply:
            return json.load(reply)["predictions"]

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = f"mlflow models serve -m packed --env-manager local -h 127.0.0.1 -p {port}"
    with subprocess.Popen(
        [sys.executable, "-m", *command.split()],
        cwd=tmp_path,
        env={**os.environ, **PRIVATE, "PATH": path},
        start_new_session=True,
    ) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            table = post({"dataframe_records": rows.to_dict("records"), "params": {"seed": 3}})
            array = post({"inputs": [[6, 0]], "params": {"reverse": True, "time": 0.5, "draws": 2}})
            with pytest.raises(urllib.error.HTTPError):
                post({"inputs": str(course)})
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    local = sbridge.load(out)
    pd.testing.assert_frame_equal(pd.DataFrame(table), local.translate(rows, seed=3), rtol=1e-4)
    expected = local.translate(np.array([[6.0, 0]]), reverse=True, time=0.5, draws=2)
    assert np.array(array) == pytest.approx(expected, rel=1e-4)
