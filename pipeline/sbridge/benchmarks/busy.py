"""How busy jobs/images-256.yaml keeps its GPUs, on the real pipeline with stand-ins for hardware.

Ray, its ten actors, the loop, the shards and the commits are real. Rows and weights are small, as
two cores cannot move 2 GB a second, so the store and the links charge time for the true bytes.
Compute is a wait. All these times are stretched alike, and the real overheads count in full.
"""

import json
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from sbridge.cluster.connect import environment
from sbridge.cluster.internals import SETUP_HOOK
from sbridge.core.unet import UNet
from sbridge.data.selection import Schema
from sbridge.engine import ingest, rows
from sbridge.engine.descent import Descent
from sbridge.engine.model import Model
from sbridge.engine.scores import SCORING_SHARE
from sbridge.plan.defaults import resolve
from sbridge.plan.images import CACHED_BYTES
from sbridge.plan.problem import Problem
from sbridge.spaces.frame import Frame
from sbridge.spaces.space import Space
from sbridge.storage.run import Run
from sbridge.storage.store import FolderStore
from sbridge.tracking.progress import Progress
from sbridge.verbs.fit import fit

JOB: dict[str, Any] = {"method": "bm2", "preset": "gpu", "train.batch": 128, "train.accumulate": 4}
JOB |= {"train.flip": True, "coupling.half": True, "coupling.lag": 2}
TRAINERS, SIMULATORS, SHAPE, ROWS = 4, 6, (3, 256, 256), (5153, 4738)
SMALL, STEPS = (1, 33, 32), 40  # just too large to rotate, and each step stands for many
WARM_ROUNDS, SETTLING_ROUNDS = 1, 4

# Assumed, in operations or bytes a second: a card's rate, and the rate between two cards.
CARDS = {"H100": (300e12, 150e9), "L4": (50e12, 10e9)}
REQUEST_SECONDS, TRANSFER, LINK = 0.03, 316e6, 1e9  # one transfer's rate, and all of a worker's
HOST = 1e9  # at which a checkpoint is fetched from the card, laid out and hashed
LEAD_SECONDS = 0.3  # that the host may run ahead of the card, unstretched


@dataclass(frozen=True)
class Costs:
    """Stretched seconds for one of each."""

    evaluation: float
    trained_row: float
    gradient_sum: float
    weights: float  # for a simulator to fetch and load
    checkpoint: float
    scoring: float  # a direction
    request: float
    small_byte: float  # in one transfer


def shipped_problem() -> Problem:
    plain = Space(np.array(0.0), np.array(1.0))
    frame, schema = Frame(plain, plain, plain, 1.0), Schema(kind="image", shape=SHAPE)
    inputs = {end: {"rows": n} for end, n in zip(("source", "target"), ROWS, strict=True)}
    return Problem(resolve(JOB, schema, list(ROWS), frame, "shared"), schema, frame, inputs)


def sizes(problem: Problem) -> tuple[int, int]:
    """The bytes of both networks' weights, and the operations in one evaluation of a row."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = Model(problem)
        body = model.drift(model.directions[0]).body
        body(torch.empty(1, 2 * SHAPE[0], *SHAPE[1:]), torch.empty(1), None)
    return sum(p.nbytes for p in model.parameters()), counter.get_total_flops()


def busy(round_seconds: float = 30, rounds: int = 3) -> Iterator[dict[str, Any]]:
    """Each kind's share of `rounds` iterating rounds that is spent on the network's arithmetic."""
    for card in CARDS:
        yield measure(card, round_seconds, rounds)


def measure(card: str, round_seconds: float, rounds: int) -> dict[str, Any]:
    problem = shipped_problem()
    recipe, (weights, flops), (rate, between) = problem.recipe, sizes(problem), CARDS[card]
    true_round = 2 * recipe.train.steps * recipe.train.batch / TRAINERS * 3 * flops / rate
    slow, many = round_seconds / true_round, recipe.train.steps / STEPS
    costs = Costs(
        evaluation=slow * flops / rate,
        trained_row=slow * many * 3 * flops / rate,
        gradient_sum=slow * many * (1 - 1 / TRAINERS) * weights / between,
        weights=slow * weights / LINK,
        checkpoint=slow * 4 * weights * (1 / HOST + 1 / TRANSFER),
        scoring=SCORING_SHARE * round_seconds / 2,
        request=slow * REQUEST_SECONDS,
        small_byte=slow * math.prod(SHAPE) / math.prod(SMALL) / TRANSFER,
    )
    settings = JOB | {"train.steps": STEPS, "network.width": 8, "network.depth": 1}
    settings |= {"rounds": recipe.rounds, "coupling.warmup": WARM_ROUNDS / recipe.rounds}
    for name in ("shard", "shards", "block", "pool"):
        settings[f"coupling.{name}"] = getattr(recipe.coupling, name)
    settings |= {"sampler.steps": recipe.sampler.steps, "threads": 1, "precision": "float32"}
    first, spent = WARM_ROUNDS + SETTLING_ROUNDS, []

    def stop_in_time(progress: Progress, record: dict[str, Any], *rest: object) -> None:
        spent.append(time.process_time())
        if record["version"] == first + rounds:
            raise StopIteration

    ends = [np.random.default_rng(n).standard_normal((n, *SMALL), np.float32) for n in ROWS]
    workers = {"ray": "local", "trainers": TRAINERS, "simulators": SIMULATORS, "device": "cpu"}
    told = {SETUP_HOOK: f"{__name__}.{stand_in.__name__}", "COSTS": json.dumps(asdict(costs))}
    with tempfile.TemporaryDirectory() as folder, environment(told), _slow_store(costs):
        with suppress(StopIteration), patch.object(Progress, "round", stop_in_time):
            fit(*ends, run=folder, mlflow="off", set=settings | workers)
        records = Run.open(folder).records(first)[: rounds + 1]
    seconds = (records[-1]["time"] - records[0]["time"]) / 1000 / rounds
    # Simulators are never more than the lag ahead, so they make a round's pairs in a round.
    shards = 2 * recipe.coupling.shards
    pairs = shards * recipe.coupling.shard
    simulating = pairs * (recipe.sampler.steps + 1) * costs.evaluation / SIMULATORS
    waited = np.mean([record["metrics"]["seconds/waiting"] for record in records[1:]])
    return {
        "card": card,
        "trainers_busy": round_seconds / seconds,
        "simulators_busy": simulating / seconds,
        "waiting_for_shards": float(waited) / seconds,
        "true_round_seconds": seconds / slow,
        "true_commit_seconds": costs.checkpoint / slow,
        "driver_seconds_a_shard": (spent[-1] - spent[first - 1]) / rounds / shards,
        "stretch": slow,
    }


class _Queue:
    """A card or a link, which does what it is given in order."""

    def __init__(self) -> None:
        self.until, self._lock = 0.0, threading.Lock()

    def add(self, seconds: float, after: float = 0) -> float:
        with self._lock:
            self.until = max(self.until, time.monotonic(), after) + seconds
            return self.until


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def _slow_store(costs: Costs, worker: bool = False) -> ExitStack:
    """The driver's copying of the input comes before the rounds, so it is not slowed."""
    link, stack = _Queue(), ExitStack()

    def slowed(action: Callable[..., Any]) -> Callable[..., Any]:
        def request(store: FolderStore, what: Any, *rest: Any) -> Any:
            began, result = time.monotonic(), action(store, what, *rest)
            files = what if isinstance(what, dict) else {what: result}
            name = next(iter(files))
            if not worker and any(part in name for part in ("data", "held", "000000-")):
                return result
            size = sum(len(content or "") for key, content in files.items() if "/c." in key)
            moving = size * costs.small_byte
            commits = files is what and name.startswith("weights/")
            seconds = costs.request + moving + costs.checkpoint * commits
            _sleep_until(max(began + seconds, link.add(moving * TRANSFER / LINK)))
            return result

        return request

    for name in ("_put", "_create", "_get", "_names", "_delete"):
        stack.enter_context(patch.object(FolderStore, name, slowed(getattr(FolderStore, name))))
    stack.enter_context(patch.object(os, "fsync", lambda descriptor: None))
    shrink = math.prod(SHAPE) // math.prod(SMALL)
    for module in (ingest, rows):
        stack.enter_context(patch.object(module, "BLOCK_BYTES", module.BLOCK_BYTES // shrink))
    stack.enter_context(patch.object(rows, "CACHED_BYTES", [n // shrink for n in CACHED_BYTES]))
    return stack


def stand_in() -> None:
    """Ray runs this as each worker starts."""
    costs, card, wire = Costs(**json.loads(os.environ["COSTS"])), _Queue(), _Queue()
    all_reduce, descend, load = torch.distributed.all_reduce, Descent.run, Model.load
    _slow_store(costs, worker=True)

    def forward(body: Any, x: torch.Tensor, *rest: object) -> torch.Tensor:
        """All its gradient comes at the end, as a compiled network's does."""
        _sleep_until(card.add(len(x) * costs.trained_row) - LEAD_SECONDS)
        return x[:, :1] * next(body.parameters()).flatten()[0] / 100

    def summed(tensor: torch.Tensor, async_op: bool = False) -> Any:
        work = all_reduce(tensor, async_op=async_op)
        done = wire.add(costs.gradient_sum * async_op, after=card.until)
        return SimpleNamespace(wait=lambda: (work.wait(), card.add(0, after=done)))

    def descended(*arguments: Any) -> Any:
        losses = descend(*arguments)
        _sleep_until(card.until)
        return losses

    def loaded(*arguments: Any) -> Any:
        time.sleep(costs.weights)
        return load(*arguments)

    def transport(model: Model, way: Any, start: Any, sampling: Any, stream: Any) -> Any:
        _sleep_until(card.add(len(start) * (sampling.steps + 1) * costs.evaluation))
        return start.values[None]

    def scoring(model: Model, way: Any, start: Any, *rest: Any) -> Any:
        _sleep_until(card.add(costs.scoring))
        return start.values[None]

    for target, value in {
        f"{UNet.__module__}.UNet.forward": forward,
        "torch.distributed.all_reduce": summed,
        f"{Descent.__module__}.Descent.run": descended,
        f"{Model.__module__}.Model.load": loaded,
        "sbridge.engine.simulator.transport": transport,
        "sbridge.engine.scores.transport": scoring,
    }.items():
        patch(target, value).start()
