"""A model of larger clusters, from the measurement of `busy`.

The job's batch, pieces, rounds' pairs and simulators grow with its trainers, so a round's compute
and its commit take as long as they did. What the workers share gets more to do.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from sbridge.benchmarks.busy import CARDS, SIMULATORS, TRAINERS, busy, shipped_problem, sizes

# Assumed: the GPUs of a node, the bytes a second between nodes, and a bucket prefix's puts.
NODES = {"H100": (8, 50e9), "L4": (4, 5e9)}
PUTS_A_SECOND, PUTS_A_SHARD = 3500, 6


def scale() -> Iterator[dict[str, Any]]:
    for measured in busy():
        yield measured
        yield from (modelled(measured, trainers) for trainers in (32, 256))


def modelled(measured: Mapping[str, Any], trainers: int) -> dict[str, Any]:
    """A round takes as long as the slowest of the parts that run beside each other."""
    problem, card, growth = shipped_problem(), measured["card"], trainers / TRAINERS
    recipe, (weights, _), (together, link) = problem.recipe, sizes(problem), NODES[card]
    shards, rate = 2 * recipe.coupling.shards * growth, CARDS[card][1]
    ring = 2 * (1 - 1 / trainers) * weights / (rate if trainers <= together else link)
    seconds = {
        "compute": measured["true_round_seconds"],
        "commit": measured["true_commit_seconds"],
        "gradients": recipe.train.steps * ring,
        "driver": shards * measured["driver_seconds_a_shard"],
        "bucket": shards * PUTS_A_SHARD / PUTS_A_SECOND,
    }
    limit = max(seconds, key=seconds.__getitem__)
    kept = seconds["compute"] / seconds[limit]
    return {
        "card": card,
        "model_of_gpus": trainers + round(SIMULATORS * growth),
        **{name: measured[name] * kept for name in ("trainers_busy", "simulators_busy")},
        "limit": limit,
        **{f"load_{name}": each / seconds["compute"] for name, each in seconds.items()},
    }
