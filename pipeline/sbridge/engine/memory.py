"""The most memory that each kind of worker holds, by counting. Nothing of that size is made."""

from typing import NamedTuple

import torch
from torch import Tensor

from sbridge.core.base import LARGEST_ROTATED
from sbridge.engine.model import Model
from sbridge.engine.transport import piece_rows
from sbridge.plan.images import CACHED_BYTES, lanes, rounds_ahead
from sbridge.plan.job import Deployment
from sbridge.plan.problem import Problem

PROCESS = 400e6  # Python and torch


class Peak(NamedTuple):
    """Bytes. Without a GPU, the host holds both."""

    device: float
    host: float


def peaks(problem: Problem, deployment: Deployment) -> dict[str, Peak]:
    recipe, width, model = problem.recipe, problem.bridged.width, Model(problem)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    row, pair = _activations(model), (4 if recipe.coupling.half else 8) * width
    rounds, pieces = problem.rounds([recipe.rounds]), recipe.train.accumulate
    fresh = max(sum(g.shards * g.rows for g in {x.pairs for x in r.lessons}) for r in rounds)
    fresh = fresh // min(deployment.trainers, pieces)
    pool = max(sum(g.shards * g.rows for g in x.pool) for r in rounds for x in r.lessons)
    entered = 0 if width > LARGEST_ROTATED else 16 * width * (fresh + pool)
    batch = recipe.train.batch // max(pieces, deployment.trainers)
    stored = 4 * width * sum(each["rows"] for each in problem.inputs.values())
    shard = max(recipe.coupling.shard, recipe.coupling.block)
    cached = min(stored, CACHED_BYTES[recipe.preset == "gpu"])
    # Weights, averages, gradients and two moments, then a copy of all but the gradients to commit.
    # A commit holds that copy twice. Sampling keeps no activations for a backward pass.
    return {
        "trainer": Peak(
            9 * weights + batch * row + entered,
            PROCESS + 8 * weights + pair * (rounds_ahead(recipe) * fresh + pool),
        ),
        "simulator": Peak(
            weights + min(piece_rows(torch.device("cuda"), width), shard) * row / 4,
            PROCESS + 2 * weights + cached + lanes(recipe) * 24 * width * shard,
        ),
    }


def _activations(model: Model) -> int:
    """The bytes that one more row saves for the backward pass, in float32."""
    schema, drift = model.problem.bridged, model.drift(model.directions[0])

    def saved(rows: int) -> int:
        storages = {}

        def keep(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        x, condition = torch.zeros(rows, schema.width), torch.zeros(rows, schema.condition_width)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            drift.given(condition if condition.numel() else None, x).residual(x, 0.5)
        return sum(storages.values())

    return saved(3) - saved(2)


def memory_lines(problem: Problem, deployment: Deployment) -> list[str]:
    return [
        f"Memory of a {kind}: about {sum(peak) / 1e9:.1f} GB at the peak. With a GPU, "
        f"{peak.device / 1e9:.1f} GB of that is on the card."
        for kind, peak in peaks(problem, deployment).items()
    ]
