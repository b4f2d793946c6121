"""Move rows along a model's bridge, in the frame and on the direction's own Brownian clock."""

import numpy as np
import torch
from torch import Generator, Tensor

from sbridge.core.direction import Direction
from sbridge.core.drift import Given
from sbridge.data.rows import Rows
from sbridge.engine.gpu import memory_advice
from sbridge.engine.model import Model
from sbridge.methods.samplers import Journey, Sampling

PIECE_VALUES = {"cpu": 2**17, "cuda": 2**22}  # on a CPU, a piece's activations stay in cache
PIECE_ROWS = {"cpu": 4096, "cuda": 2**16}


def piece_rows(device: torch.device, width: int) -> int:
    """How many rows of this many values are moved at once."""
    return min(max(PIECE_VALUES[device.type] // width, 16), PIECE_ROWS[device.type])


@torch.no_grad()
@memory_advice(
    "moving rows",
    "Lower --simulators, so that fewer workers share it, or fit with a lower network.width.",
)
def transport(
    model: Model,
    direction: Direction,
    rows: Rows,
    sampling: Sampling,
    stream: Generator,
) -> np.ndarray:
    """The states (stops, n, *shape) of rows x (n, *shape) at each stop."""
    x, condition = rows.values, rows.condition
    device, flat = stream.device, x.reshape(len(x), -1)
    size = piece_rows(device, flat.shape[1])
    out = np.empty((len(sampling.stops), *flat.shape), np.float32)
    for first in range(0, len(x), size):
        some = slice(first, first + size)
        start = torch.tensor(flat[some], dtype=torch.float32, device=device)
        given = None if condition is None else torch.tensor(condition[some], device=device).float()
        states = _states(model, direction, start, given, sampling, stream)
        out[:, some] = torch.stack([states[stop] for stop in sampling.stops]).cpu().numpy()
    return out.reshape(-1, *x.shape)


def _states(
    model: Model,
    direction: Direction,
    x: Tensor,
    condition: Tensor | None,
    sampling: Sampling,
    stream: Generator,
) -> dict[float, Tensor]:
    def opposite() -> Given:
        return model.drift(direction.opposite).given(condition, x)

    problem, drift = model.problem, model.drift(direction).given(condition, x)
    generated = direction.ends[0] not in problem.inputs
    return problem.sampler(Journey(x, drift, opposite, sampling, stream, problem.recipe, generated))
