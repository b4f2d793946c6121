"""What each actor asks of the cluster, and whether the cluster can ever give it."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray
import torch
import yaml

from sbridge.plan.job import Deployment

Resources = Mapping[str, float]
TRAINER, SIMULATOR = "sbridge_trainer", "sbridge_simulator"  # resources that reserve nodes
KNOWN = ("CPU", "GPU", TRAINER, SIMULATOR)
SLIVER = 0.01  # of a CPU: enough to keep an actor off a node that offers none
TRAINER_SHARE = 0.6  # of a shared GPU: over half, because NCCL allows one rank a device


@dataclass(frozen=True)
class Capacity:
    """The resources of each node that is up, and of each that an autoscaler may still start."""

    alive: Sequence[Resources]
    launchable: Sequence[Resources] = ()
    unbounded: bool = False  # an autoscaler runs, but its node types cannot be read from here

    @classmethod
    def now(cls, deployment: Deployment) -> Self:
        alive = [_usable(node) for node in ray.nodes() if node["Alive"]]
        if deployment.ray == "local":
            return cls(alive)
        launched = Path.home() / "ray_bootstrap_config.yaml"  # `ray up` leaves it on the head
        config = yaml.safe_load(launched.read_text()) if launched.exists() else {}
        launchable = [
            kind.get("resources", {})
            for name, kind in config.get("available_node_types", {}).items()
            if name != config["head_node_type"]
            for _ in range(kind.get("max_workers", 0))
        ]
        # KubeRay turns the head's own monitor off exactly when it adds its autoscaler.
        kuberay = "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", "")
        return cls(alive, launchable, kuberay and not launchable)

    @property
    def nodes(self) -> Sequence[Resources]:
        """The cluster at its largest. An autoscaler's limits count the nodes that are up."""
        return self.launchable or self.alive

    def __str__(self) -> str:
        kinds = Counter(describe(node) for node in self.alive)
        return "; ".join(f"{count} × node with {kind}" for kind, count in kinds.items())


@dataclass(frozen=True)
class Placement:
    """The resources of one trainer and of one simulator."""

    trainer: Resources
    simulator: Resources
    trainers: int

    @classmethod
    def choose(cls, deployment: Deployment, threads: int, capacity: Capacity) -> Self:
        nodes, trainers = capacity.nodes, deployment.trainers
        roles = {role: {role: 1.0} for role in (TRAINER, SIMULATOR) if _total(nodes, role)}
        trainer, simulator = ({"CPU": threads, **roles.get(r, {})} for r in (TRAINER, SIMULATOR))
        for asked in (trainer, simulator):
            gpus = _total([node for node in nodes if _room(node, asked | {"CPU": SLIVER})], "GPU")
            # Simulators on nodes of their own may lack the GPUs that trainers need.
            insist = deployment.device == "cuda" and not (SIMULATOR in asked and not gpus)
            if insist or (deployment.device == "auto" and gpus):
                asked["GPU"] = 1
        gpus, simulators = _total(nodes, "GPU"), deployment.simulators or 1
        if gpus and "GPU" in simulator and not roles and not capacity.unbounded:
            if gpus <= trainers:
                trainer["GPU"] = TRAINER_SHARE
                simulator["GPU"] = _fraction((1 - TRAINER_SHARE) / math.ceil(simulators / gpus))
            elif deployment.ray == "local":
                simulator["GPU"] = _fraction(1 / math.ceil(simulators / (gpus - trainers)))
        roomy = cls(trainer, simulator, trainers)
        needed = simulators if deployment.ray == "local" else 1
        crowded = cls(trainer | {"CPU": SLIVER}, simulator | {"CPU": SLIVER}, trainers)
        # Workers share cores only where that is what lets them fit.
        helps = roomy.simulators_on(nodes) < needed <= crowded.simulators_on(nodes)
        return crowded if helps and not capacity.unbounded else roomy

    @property
    def shares_nodes(self) -> bool:
        """Whether simulators can take the room that a trainer needs."""
        return SIMULATOR not in self.simulator

    def simulators_on(self, nodes: Sequence[Resources]) -> int:
        """How many simulators fit beside the trainers; 0 if the trainers do not fit."""
        waiting, simulators = self.trainers, 0
        for node in nodes:
            taken = min(_room(node, self.trainer), waiting)
            waiting -= taken
            left = {name: node[name] - taken * self.trainer.get(name, 0) for name in node}
            simulators += _room(left, self.simulator)
        return 0 if waiting else simulators

    def __str__(self) -> str:
        return (
            f"{self.trainers} × trainer with {describe(self.trainer)} and at least one simulator "
            f"with {describe(self.simulator)}"
        )


def options(resources: Resources) -> dict[str, Any]:
    """Resources as the options of a Ray actor."""
    custom = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU")}
    return {"num_cpus": resources["CPU"], "num_gpus": resources.get("GPU", 0), "resources": custom}


def describe(resources: Resources) -> str:
    amounts = (f"{resources[name]:g} {name}" for name in KNOWN if resources.get(name))
    return " + ".join(amounts) or "no CPU"


def _usable(node: Mapping[str, Any]) -> Resources:
    """Ray also counts Apple's GPU, and cards that a CPU build of torch cannot use."""
    here = node["NodeID"] == ray.get_runtime_context().get_node_id()
    idle = here and not torch.backends.cuda.is_built()
    return {name: n for name, n in node["Resources"].items() if not (idle and name == "GPU")}


def _total(nodes: Sequence[Resources], name: str) -> float:
    return sum(node.get(name, 0) for node in nodes)


def _room(node: Resources, asked: Resources) -> int:
    """How many actors that ask this fit on a node. A fraction of a GPU cannot span two."""
    counts = [int(node.get(name, 0) / amount + 1e-6) for name, amount in asked.items()]
    if asked.get("GPU", 0) > 0.5:
        counts.append(int(node.get("GPU", 0) + 1e-6))
    return min(counts)


def _fraction(share: float) -> float:
    """Rounded down to Ray's precision."""
    return max(math.floor(share * 10_000 + 1e-6), 1) / 10_000
