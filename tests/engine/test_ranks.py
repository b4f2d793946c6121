"""Ranks divide a batch without changing it, and each loads only its own part of the pairs."""

import pytest
import torch
from support.runs import fit

from sbridge.engine.batches import Batches, shards_needed
from sbridge.engine.model import Model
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
