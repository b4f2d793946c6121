"""Random faults, thrown at tiny fits on a Ray of several nodes with a real MLflow server.

Every run must end with the unbroken run's bits, and MLflow must hold each of its rounds once.
"""

import glob
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import yaml

from sbridge.cluster.loopback import actors, add_simulator_node, loopback_cluster
from sbridge.cluster.placement import TRAINER
from sbridge.errors import RunError
from sbridge.storage.run import Run
from sbridge.tracking.mirror import PRIVATE, mlflow_run_id
from sbridge.verbs.fit import fit

ROUNDS = 40
JOB = {
    "sigma": 1,
    "rounds": ROUNDS,
    "threads": 1,
    "device": "cpu",
    "train": {"steps": 10, "batch": 64},
    "network": {"width": 16},
    "coupling": {"block": 64, "shards": 2},
}
FAULTS = (
    *("kill_simulator", "kill_trainer", "kill_node", "kill_driver"),
    *("freeze_simulator", "freeze_trainer"),
    *("delete_shard", "empty_shard", "flip_bit", "fill_disk", "stop_mlflow", "second_driver"),
)
PATIENCE_SECONDS = 300
# The command line, but quicker to notice a hang.
DRIVER = (
    "from sbridge.cli.main import main; from sbridge.cluster import pulse; "
    "pulse.BEAT_SECONDS = 0.3; raise SystemExit(main())"
)
EXPECTED_STOPS = ("Another driver", "Cannot write")


def soak(faults: int = 50, seed: int = 0) -> list[dict[str, Any]]:
    """A row for each run: its faults, how it recovered, and whether it ended as it must."""
    rng = random.Random(seed)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        ends = {end: str(folder / f"{end}.npy") for end in ("source", "target")}
        for shift, path in enumerate(ends.values()):
            np.save(path, np.random.default_rng(shift).normal(shift, size=(400, 3)))
        (folder / "job.yaml").write_text(yaml.safe_dump(JOB | ends))
        fit(folder / "job.yaml", run=folder / "unbroken", mlflow="off")
        cluster = stack.enter_context(loopback_cluster(num_cpus=2, resources={TRAINER: 2}))
        ground = stack.enter_context(closing(_Ground(folder, cluster, rng)))
        # Every kind comes equally often, in a random order.
        waiting = [
            kind
            for _ in range(-(-faults // len(FAULTS)))
            for kind in rng.sample(FAULTS, len(FAULTS))
        ]
        while waiting:
            rows.append(ground.one_run(folder / f"run-{len(rows)}", waiting))
    return rows


class _Ground:
    """The processes of a soak, and a method for each fault."""

    def __init__(self, folder: Path, cluster: Any, rng: random.Random) -> None:
        self._folder, self._cluster, self._rng = folder, cluster, rng
        self._node = add_simulator_node(cluster, 2)
        self._drivers: list[subprocess.Popen[bytes]] = []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._mlflow: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        self.stop_mlflow()
        for driver in self._drivers:
            driver.kill()
            driver.wait()

    def one_run(self, run: Path, waiting: list[str]) -> dict[str, Any]:
        """Take faults from `waiting`, one after each commit or two, until the run is finished."""
        self._run, began = run, time.monotonic()
        caused: Counter[str] = Counter()
        self._start_mlflow()
        while self._await_round(self._version() + self._rng.randint(1, 2)) < ROUNDS:
            if waiting and self._version() < ROUNDS - 3:
                caused[waiting[-1]] += 1
                getattr(self, waiting.pop())()
        for driver in self._drivers:
            driver.wait()
        self._start_mlflow()
        self._start_driver().wait()  # on a finished run, this only brings MLflow up to date
        ended, unbroken = Run.open(run), Run.open(self._folder / "unbroken")
        with closing(sqlite3.connect(self._folder / "mlflow.db")) as database:
            query = "select step from metrics where key = 'loss/forward' and run_uuid = ?"
            steps = [step for (step,) in database.execute(query, [mlflow_run_id(ended)])]
        log = run.with_suffix(".log").read_text()
        stops = [line for line in log.splitlines() if line.startswith(("sbridge:", "Traceback"))]
        return {
            "faults": caused.total(),
            **caused,
            "actors_replaced": log.count("was lost"),
            "hangs_noticed": log.count("no progress"),
            "shards_repaired": log.count("Making it again"),
            "drivers_stopped": len(stops),
            "unexpected_stops": [s for s in stops if not any(e in s for e in EXPECTED_STOPS)],
            "same_bits": ended.record(ROUNDS)["payloads"] == unbroken.record(ROUNDS)["payloads"],
            "each_step_once": sorted(steps) == list(range(1, ROUNDS + 1)),
            "seconds": round(time.monotonic() - began),
        }

    def kill_simulator(self) -> None:
        self._to_one(actors("Simulator"), psutil.Process.kill)

    def kill_trainer(self) -> None:
        self._to_one(actors("Trainer"), psutil.Process.kill)

    def freeze_simulator(self) -> None:
        self._to_one(actors("Simulator"), psutil.Process.suspend)

    def freeze_trainer(self) -> None:
        self._to_one(actors("Trainer"), psutil.Process.suspend)

    def kill_node(self) -> None:
        self._cluster.remove_node(self._node, allow_graceful=False)
        self._node = add_simulator_node(self._cluster, 2)

    def kill_driver(self) -> None:
        self._to_one(self._running(), subprocess.Popen.kill)

    def delete_shard(self) -> None:
        self._damage(Path.unlink)

    def empty_shard(self) -> None:
        self._damage(lambda path: path.write_bytes(b""))

    def flip_bit(self) -> None:
        def flip(path: Path) -> None:
            if content := bytearray(path.read_bytes()):
                content[self._rng.randrange(len(content))] ^= 1 << self._rng.randrange(8)
                path.write_bytes(content)

        self._damage(flip)

    def fill_disk(self) -> None:
        """The kernel cuts an actor's writes short, as a full disk does, by a limit on file size."""
        workers = actors("Simulator") + actors("Trainer")
        self._to_one(workers, lambda worker: worker.rlimit(psutil.RLIMIT_FSIZE, (100, 100)))

    def stop_mlflow(self) -> None:
        if self._mlflow is not None:
            os.killpg(self._mlflow.pid, 9)
            self._mlflow.wait()
            self._mlflow = None

    def second_driver(self) -> None:
        """The first is held until the second has committed; a tiny fit would end before then."""
        held = [psutil.Process(driver.pid) for driver in self._running()]
        for process in held:
            process.suspend()
        second, version = self._start_driver(), self._version()
        _wait(lambda: self._version() > version + 1 or second.poll() is not None)
        for process in held:
            process.resume()

    def _damage(self, harm: Callable[[Path], object]) -> None:
        # Path.glob would raise if a folder is pruned under it.
        chunks = glob.glob("couplings/*/*/*/c.*", root_dir=self._run)  # noqa: PTH207
        self._to_one([self._run / chunk for chunk in sorted(chunks)], harm)

    def _to_one(self, victims: list[Any], harm: Callable[[Any], object]) -> None:
        for victim in self._rng.sample(victims, len(victims)):
            with suppress(FileNotFoundError, psutil.NoSuchProcess):  # it has just gone by itself
                harm(victim)
                return

    def _start_mlflow(self) -> None:
        if self._mlflow is None:
            store = ["--backend-store-uri", f"sqlite:///{self._folder}/mlflow.db"]
            address = ["--host", "127.0.0.1", "--port", str(self._port), "--workers", "1"]
            self._mlflow = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", *store, *address],
                cwd=self._folder,
                env=os.environ | PRIVATE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        _wait(lambda: _listening(self._port))

    def _start_driver(self) -> subprocess.Popen[bytes]:
        job = ["fit", str(self._folder / "job.yaml"), "--run", str(self._run), "--simulators", "1"]
        where = ["--ray", self._cluster.address, "--mlflow", f"http://127.0.0.1:{self._port}"]
        with self._run.with_suffix(".log").open("ab") as log:
            command = [sys.executable, "-c", DRIVER, *job, *where]
            self._drivers.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self._drivers[-1]

    def _running(self) -> list[subprocess.Popen[bytes]]:
        return [driver for driver in self._drivers if driver.poll() is None]

    def _version(self) -> int:
        return len(list(self._run.glob("rounds/*.json"))) - 1

    def _await_round(self, version: int) -> int:
        """Wait for a round, repeating the command whenever no driver is left, as a user would."""

        def reached() -> bool:
            if self._version() >= min(version, ROUNDS):
                return True
            if not self._running():
                self._start_driver()
            return False

        _wait(reached)
        return self._version()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RunError(f"The soak made no progress in {PATIENCE_SECONDS} seconds.")
        time.sleep(0.03)
