"""Ranks divide a batch without changing it, and each loads only its own part of the pairs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.runs import fit

from sbridge.benchmarks.busy import shipped_problem
from sbridge.core.direction import Direction
from sbridge.engine import pairs, ranks
from sbridge.engine.batches import Batches, shards_needed
from sbridge.engine.gpu import upload
from sbridge.engine.hardware import Hardware
from sbridge.engine.model import Model
from sbridge.engine.trainer import Trainer
from sbridge.plan.problem import Problem


@pytest.mark.parametrize(("accumulate", "world"), [(1, 3), (4, 2), (4, 3), (8, 8)])
def test_the_ranks_together_draw_the_batch_of_one_trainer(accumulate, world):
    bridge = fit(train__accumulate=accumulate, coupling__shards=6, rounds=1, smoothing=0)
    run, problem = bridge.run, Problem.from_header(bridge.header)
    (round_,) = problem.rounds([1])
    lesson = round_.lessons[0]
    drift, pairs = Model(problem).load(bridge.tensors).drift(lesson.direction), lesson.pairs

    def points(rank, world):
        needed = shards_needed(problem, pairs, rank, world)
        shards = run.shards.read_all(pairs.name, needed)
        batches = Batches(problem, drift, lesson.direction, shards, needed, pairs.shards, [], 0)
        assert accumulate < world or len(needed) <= pairs.shards / world + 2
        steps = batches.steps(round_, rank, world)
        return torch.stack([torch.cat([piece.y for piece in step]) for step in steps])

    together = torch.cat([points(rank, world) for rank in range(world)], 1)
    torch.testing.assert_close(together, points(0, 1))


@pytest.mark.parametrize("shared", [False, True])
def test_gradients_are_summed_while_other_work_goes_on(shared, monkeypatch):
    """The other rank adds zeros, and its sum spoils the values until it is waited for."""

    def all_reduce(flat, async_op=False):
        if async_op:
            events.append("sent")
            values = flat.clone()
            flat.fill_(torch.nan)
            return SimpleNamespace(wait=lambda: (events.append("waited"), flat.copy_(values)))

    def trained(world):
        trainer = Trainer(bridge.run, Hardware(torch.device("cpu"), torch.float32))
        trainer.descent._world = world
        trainer.restore(1)
        first = trainer.model.drift(Direction.FORWARD).body.first.weight
        first.register_post_accumulate_grad_hook(lambda _: events.append("first layer"))
        batches = trainer.batches(round_, 0)
        for each in batches.values():
            each.steps = lambda r, *_, whole=each.steps: whole(r, 0, 1)
        trainer.descent.run(round_, 0, batches)
        return trainer.model.tensors()

    bridge, events = fit(rounds=1, train__accumulate=2, network__shared=shared), []
    (round_,) = bridge.problem.rounds([1])
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    monkeypatch.setattr(ranks, "BUCKET_BYTES", 1)
    alone = trained(1)
    events.clear()
    torch.testing.assert_close(trained(2), alone)
    before = events[: events.index("waited")]
    assert "first layer" in before[before.index("sent") :]
    assert shared or before.count("sent") == len(list(Model(bridge.problem).parameters()))


def test_large_pairs_reach_the_device_a_batch_at_a_time(monkeypatch):
    problem, sizes = shipped_problem(), []
    with torch.device("meta"):
        drift = Model(problem).drift(Direction.FORWARD)
    row = np.zeros(problem.schema.shape, np.float16)
    shard = dict.fromkeys(("x0", "x1"), np.broadcast_to(row, (96, *row.shape)))
    monkeypatch.setattr(pairs, "upload", lambda x, to: sizes.append(len(x)) or upload(x, to))
    held = pairs.Pairs(drift, Direction.FORWARD, [shard] * 1000, flip=True)
    assert not sizes
    start, _, _ = held[torch.randint(len(held), (4, 8))]
    assert start.is_meta and start.shape == (4, 8, row.size) and set(sizes) == {32}


def test_pairs_are_the_same_whether_kept_or_fetched():
    bridge, rng = fit(rounds=1), np.random.default_rng(0)
    drift = Model(bridge.problem).load(bridge.tensors).drift(Direction.BACKWARD)
    shards = [{name: rng.normal(size=(n, 3)) for name in ("x0", "x1")} for n in (3, 1, 5)]
    held, rows = pairs.Pairs(drift, Direction.BACKWARD, shards, False), torch.randperm(9).view(3, 3)
    kept = held[rows]
    held._kept = []
    torch.testing.assert_close(held[rows], kept)
