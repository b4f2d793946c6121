"""The drifts of a problem as one module, and its weights as named arrays."""

from collections.abc import Mapping
from typing import Self, cast

import numpy as np
import torch
from torch import nn

from sbridge.core.base import LARGEST_ROTATED, GaussianBase
from sbridge.core.direction import Direction
from sbridge.core.drift import Drift
from sbridge.core.randomness import derive
from sbridge.core.spectral import SpectralBase
from sbridge.engine.hardware import Hardware
from sbridge.methods.networks import Spec
from sbridge.plan.problem import Problem

Arrays = dict[str, np.ndarray]
AVERAGE = "average/"  # a checkpoint's tensors under this prefix are all that sampling needs


class Model(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem, self.directions = problem, problem.recipe.directions
        schema, network = problem.bridged, problem.recipe.network
        spec, kind = Spec(problem.recipe, schema, problem.interpolant.eps), problem.network
        make = kind.drift(schema.shape)
        rotated = schema.width <= LARGEST_ROTATED
        self.drifts = nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(problem.recipe.seed, "weights"))
            for index in range(len(self.directions)):
                if index == 0 or not network.shared:
                    body = kind.body(spec)
                base = (
                    SpectralBase(schema.shape, schema.condition_width)
                    if network.spectral
                    else GaussianBase(schema.width, schema.condition_width, rotated)
                )
                flag = 1.0 - 2 * index if network.shared else None
                self.drifts.append(make(base, body, problem.interpolant, spec.sees_origin, flag))

    def drift(self, direction: Direction) -> Drift:
        return cast(Drift, self.drifts[self.directions.index(direction)])

    def on(self, hardware: Hardware) -> Self:
        for direction in self.directions:
            self.drift(direction).precision = hardware.precision
        return self.to(hardware.device)

    def compiled(self, hardware: Hardware) -> Self:
        if hardware.compiles(self.problem.recipe.preset):
            for direction in self.directions:
                self.drift(direction).body.compile()
        return self

    def arrays(self, prefix: str = AVERAGE) -> Arrays:
        return {name: value.cpu().numpy() for name, value in self.tensors(prefix).items()}

    def tensors(self, prefix: str = AVERAGE) -> dict[str, torch.Tensor]:
        return self.state_dict(prefix=prefix)

    def load(self, arrays: Mapping[str, np.ndarray], prefix: str = AVERAGE) -> Self:
        for index, direction in enumerate(self.directions):
            drift, own = self.drift(direction), f"{prefix}drifts.{index}."
            state = {k[len(own) :]: torch.tensor(x) for k, x in arrays.items() if k.startswith(own)}
            drift.grow(state)
            drift.load_state_dict({name: state[name] for name in drift.state_dict()})
        return self
