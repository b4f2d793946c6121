"""The driver's and the store's measured costs, and from them a model of larger clusters."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sbridge.cluster.executor import RayExecutor
from sbridge.core.direction import Direction
from sbridge.engine.loop import Loop
from sbridge.methods.lessons import Generation, Lesson
from sbridge.plan.job import Deployment
from sbridge.plan.rounds import Round
from sbridge.storage.run import Run
from sbridge.verbs.fit import fit

# What the model assumes, and nothing here has measured. Half the GPUs train and half simulate.
SHARD_MB, SHARD_SECONDS = 8, 1.0
WEIGHTS_MB, STEP_SECONDS, ROUND_SECONDS = 200, 1.0, 120.0
CHECKPOINT_COPIES = 4  # weights, averages and Adam's two moments
GPUS_A_NODE, NODE_MB_A_SECOND = 8, 3000
BUCKET_PUTS_A_SECOND, PUTS_A_SHARD = 3500, 6


def costs(rounds: int = 8, repeats: int = 10) -> dict[str, float]:
    """Milliseconds: the driver's CPU on a local Ray, and the wall time of a folder's operations."""
    rows = np.random.default_rng(0).standard_normal((2, 100, 2))
    tiny = {"rounds": 1, "train.steps": 1, "train.batch": 32, "network.width": 8}
    with tempfile.TemporaryDirectory() as folder:
        fit(*rows, run=folder, mlflow="off", set=tiny)
        run, plan, spent = Run.open(folder), [_round(1, 1)], {}
        with RayExecutor(run, Deployment(ray="local", simulators=1)) as executor:
            for shards in (2, 1, 65):  # the first lets the actors start
                plan += [_round(len(plan) + 1 + i, shards) for i in range(rounds)]
                began = time.process_time()
                Loop(run, plan, executor, keep=1).run(lambda record: None)
                spent[shards] = 1000 * (time.process_time() - began) / rounds
        shard = dict.fromkeys(("x0", "x1"), np.ones((SHARD_MB * 2**7, 2**10), np.float32))

        def timed(action: Callable[[int], object]) -> float:
            began = time.perf_counter()
            for index in range(repeats):
                action(index)
            return 1000 * (time.perf_counter() - began) / repeats

        each = (spent[65] - spent[1]) / 64
        return {
            "driver_ms_a_shard": each,
            "driver_ms_a_round": spent[1] - each,
            "write_ms_a_shard": timed(lambda i: run.shards.write("timed", i, shard, {})),
            "read_ms_a_shard": timed(lambda i: run.shards.read("timed", i)),
            "commit_ms_a_mb": timed(lambda i: run.commit_round(len(plan) + 1 + i, {}, shard))
            / SHARD_MB,
        }


def _round(version: int, shards: int) -> Round:
    lesson = Lesson(Direction.FORWARD, Generation("independent", version, shards, 2))
    return Round(version, (lesson,), 1, (0, 0))


def scale(measured: dict[str, float] | None = None) -> list[dict[str, Any]]:
    """A MODEL, not a measurement, of 8, 64 and 512 GPUs.

    A `busy` part works beside the GPUs and stalls them at 1. A `lost` share is time that GPUs
    spend waiting.
    """
    measured, rows = measured or costs(), []
    for gpus in (8, 64, 512):
        half = gpus // 2
        shards = half / SHARD_SECONDS
        driver = (
            shards * measured["driver_ms_a_shard"] + measured["driver_ms_a_round"] / ROUND_SECONDS
        )
        nodes = max(half // GPUS_A_NODE, 1)
        busy = {
            "busy_driver": driver / 1000,
            "busy_one_disk": shards * measured["write_ms_a_shard"] / 1000,
            "busy_bucket": shards * PUTS_A_SHARD / BUCKET_PUTS_A_SECOND,
            # At worst every simulating node fetches the weights from rank 0's.
            "busy_weights_link": nodes * WEIGHTS_MB / NODE_MB_A_SECOND / ROUND_SECONDS,
        }
        commit = CHECKPOINT_COPIES * WEIGHTS_MB * measured["commit_ms_a_mb"] / 1000
        lost = {
            "lost_to_commits": commit / ROUND_SECONDS,
            "lost_to_all_reduce": 2
            * (1 - 1 / nodes)
            * WEIGHTS_MB
            / NODE_MB_A_SECOND
            / STEP_SECONDS,
            "lost_to_shard_writes": measured["write_ms_a_shard"] / 1000 / SHARD_SECONDS,
        }
        stalls = [name.removeprefix("busy_") for name, load in busy.items() if load >= 1]
        rows.append({"model_of_gpus": gpus, **busy, **lost, "stalls": stalls, **measured})
    return rows
