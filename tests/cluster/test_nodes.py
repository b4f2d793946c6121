"""A real Ray of several nodes on loopback, shared by these tests. Trainers run on the head."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from resource import RLIMIT_FSIZE

import numpy as np
import pandas as pd
import pytest
from ray.job_submission import JobSubmissionClient
from support.fits import TINY
from support.processes import assert_ended, outside_sockets, wait_until
from support.runs import SETTINGS, SOURCE, after_rounds, bits, fit, job_file, unbroken

import sbridge
from sbridge.cli.main import main
from sbridge.cluster import admission, executor, pulse
from sbridge.cluster.connect import connect
from sbridge.cluster.loopback import actors, add_simulator_node, loopback_cluster
from sbridge.cluster.placement import TRAINER
from sbridge.errors import InputError, RunError
from sbridge.plan.job import Deployment
from sbridge.storage.run import Run


@pytest.fixture(scope="module")
def cluster(s3_server):
    with loopback_cluster(jobs=True, num_cpus=2, resources={TRAINER: 2}) as cluster:
        add_simulator_node(cluster, 1)
        with connect(cluster.address):
            yield cluster


def kill(kind):
    wait_until(lambda: actors(kind))[-1].kill()


def test_three_simulators_that_come_and_go_change_no_bit(cluster, tmp_path, caplog):
    def lose_a_node():
        cluster.remove_node(joined, allow_graceful=False)

    def join():
        nonlocal joined
        joined = add_simulator_node(cluster, 2)
        wait_until(lambda: len(actors("Simulator")) == 3)

    def kill_trainer_and_damage_its_shards():
        kill("Trainer")
        for chunk in tmp_path.glob("couplings/*-ot/*/x0/c.*"):
            chunk.write_bytes(b"")

    joined = None
    faults = [join, kill_trainer_and_damage_its_shards, None, None, lose_a_node]
    with after_rounds(*faults, lambda: kill("Simulator")):
        fit(tmp_path, ray="auto", simulators=3, rounds=9)
    assert bits(tmp_path) == unbroken(rounds=9)
    for said in ("A simulator was lost", "A trainer was lost", "Making it again"):
        assert said in caplog.text
    assert len(list(tmp_path.glob("weights/*"))) <= 2
    wait_until(lambda: not actors("Simulator") + actors("Trainer"))


def test_two_trainers_on_s3_agree_with_one_though_a_rank_dies(cluster, s3_bucket, caplog):
    def look_and_kill():
        assert len(actors("Trainer")) == 2 and outside_sockets(actors("Trainer")) == []
        kill("Trainer")

    with after_rounds(None, look_and_kill):
        two = fit(f"{s3_bucket}/run", ray="auto", trainers=2, train__accumulate=4)
    one = fit(train__accumulate=4)
    assert "A trainer was lost" in caplog.text
    for name, tensor in one.run.tensors(4).items():
        np.testing.assert_allclose(two.run.tensors(4, name)[name], tensor, rtol=1e-4, atol=1e-5)


def test_workers_that_freeze_or_cannot_write_are_replaced(cluster, tmp_path, monkeypatch, caplog):
    def freeze(kind):
        frozen.append(actors(kind)[0])
        frozen[-1].suspend()

    def limit_writes():
        (successor,) = wait_until(lambda: set(actors("Simulator")) - set(frozen))
        successor.rlimit(RLIMIT_FSIZE, (9, 9))

    monkeypatch.setattr(pulse, "BEAT_SECONDS", 0.15)
    frozen, calm = [], [None] * 3
    faults = [lambda: freeze("Simulator"), lambda: freeze("Trainer"), *calm, limit_writes]
    with after_rounds(*faults):
        fit(tmp_path, ray="auto", simulators=1, rounds=12)
    assert bits(tmp_path) == unbroken(rounds=12)
    for said in ("simulator was lost. It made no", "trainer was lost. It made no", "lost. Cannot"):
        assert said in caplog.text
    assert_ended(frozen)


def test_actors_that_can_never_be_placed_are_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 0)
    with pytest.raises(InputError, match=r"1 × trainer with .*1 GPU.* has .*1 × node with 2 CPU"):
        fit(tmp_path, ray="auto", device="cuda")
    with pytest.raises(InputError, match="3 × trainer"):
        fit(tmp_path, ray="auto", trainers=3)
    assert list(tmp_path.iterdir()) == []


def test_an_autoscaler_is_awaited_aloud_and_not_for_ever(cluster, tmp_path, monkeypatch, caplog):
    run = fit(tmp_path / "run").run
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(Path(__file__).parents[2] / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")
    monkeypatch.setattr(executor, "PATIENCE_SECONDS", 0)
    with executor.RayExecutor(run, Deployment(ray="auto", threads=1)) as waiting:
        wait_until(lambda: "waiting for 1 × trainer with 1 CPU + 1 GPU" in caplog.text)
        monkeypatch.setattr(executor, "LAUNCH_SECONDS", 0)
        with pytest.raises(RunError, match="has not placed"):
            waiting.train(None, 0, {}).result(60)


def test_a_run_that_nodes_hold_only_a_copy_of_is_refused(cluster, tmp_path):
    run = fit(tmp_path / "driver").run
    run.location = str(shutil.copytree(run.location, tmp_path / "nodes"))
    refused = pytest.raises(InputError, match="Every node must share the run")
    with refused, executor.RayExecutor(run, Deployment(ray="auto")) as unshared:
        unshared.train(None, 0, {}).result(60)


def test_translating_on_ray_gives_the_same_rows(cluster, tmp_path):
    bridge = fit(tmp_path / "run")
    rows = np.tile(SOURCE, (1000, 1))
    np.save(tmp_path / "rows.npy", rows)
    paths = [str(tmp_path / name) for name in ("run", "rows.npy", "out.npy")]
    assert main(["translate", *paths[:2], "--out", paths[2], "--steps", "2", "--ray", "auto"]) == 0
    here = sbridge.load(bridge.run.location).translate(rows, steps=2)
    np.testing.assert_allclose(np.load(paths[2]), here, atol=1e-4)


def test_a_chain_translates_on_ray(cluster):
    rows = pd.concat(
        pd.DataFrame(SOURCE + day, columns=[*"xyz"]).assign(day=day) for day in range(3)
    )
    chain = sbridge.fit(rows, by="day", rounds=2, set=TINY)
    there, here = (chain.translate(rows, end=1.5, ray=ray) for ray in ("auto", None))
    pd.testing.assert_frame_equal(there, here, atol=1e-4)
    assert here.x.mean() == pytest.approx(SOURCE[:, 0].mean() + 1.5, abs=0.2)


def test_submit_runs_resumes_and_passes_on_a_refusal(cluster, tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "it's a folder").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    job_file(folder, rounds=30)
    url = f"http://{cluster.webui_url}"
    submit, client = ["submit", "job.yaml", "--address", url], JobSubmissionClient(url)

    assert main([*submit, "--set", "source=absent.npy"]) == 2
    assert f"{folder}/absent.npy" in capsys.readouterr().out

    def stop_after_a_round():
        wait_until((folder / "run/rounds/000001.json").exists)
        kill("Simulator")  # its successor's start leaves time to stop the job
        (job,) = [
            job for job in client.list_jobs() if job.submission_id and job.status == "RUNNING"
        ]
        client.stop_job(job.submission_id)

    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop_after_a_round)
        assert main([*submit, "--wait"]) == 1
    stopping.result()
    done = Run.open("run").version()
    assert 1 <= done < 30
    capsys.readouterr()
    assert main([*submit, "--wait"]) == 0
    log = capsys.readouterr().out
    assert "Submitted raysubmit_" in log and "round 30/30" in log and "round 1/30" not in log
    assert bits("run") == unbroken(rounds=30)
    jobs = json.dumps([job.model_dump() for job in client.list_jobs()], default=str)
    assert "must-not-leak" not in jobs and os.environ["RAY_AUTH_TOKEN"] not in jobs


def test_submit_needs_the_token(cluster, tmp_path):
    command = [
        "-m",
        "sbridge",
        "submit",
        job_file(tmp_path),
        "--address",
        f"http://{cluster.webui_url}",
    ]
    environment = os.environ | {"RAY_AUTH_TOKEN": "another"}
    refused = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )
    assert refused.returncode == 2 and "needs its token" in refused.stderr


def test_a_plain_ray_job_works(cluster, tmp_path):
    job_file(tmp_path, run=str(tmp_path / "run"))
    scripts = Path(sys.executable).parent
    submit = [scripts / "ray", "job", "submit", "--address", f"http://{cluster.webui_url}"]
    fitting = [scripts / "sbridge", "fit", "job.yaml", "--ray", "auto"]
    subprocess.run([*submit, "--working-dir", tmp_path, "--", *fitting], check=True)
    assert bits(tmp_path / "run") == unbroken()


def test_an_unbalanced_fit_has_the_same_bits_on_ray(cluster):
    ends = [SOURCE + 9 * (np.arange(len(SOURCE)) < count)[:, None] for count in (50, 150)]
    here, there = (sbridge.fit(*ends, unbalanced=True, ray=x, set=SETTINGS) for x in (None, "auto"))
    assert np.ptp(there.growth(ends[0])) > 2
    assert bits(there.run.location) == bits(here.run.location)


def test_a_fit_that_starts_from_branches_has_the_same_bits_on_ray(cluster):
    x0, x1 = np.random.default_rng(0).normal(size=(2, 300, 3))
    x1 += 10 * np.eye(3)[np.arange(300) % 3]
    here, there = (sbridge.fit(x0, x1, ray=ray, threads=1) for ray in (None, "auto"))
    assert there.run.record(0)["savings"]["coupling.start"] == "taught-by-forward"
    assert bits(there.run.location) == bits(here.run.location)
