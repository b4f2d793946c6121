"""torchcfm's SF2M, trained as its own examples do, as the peer to measure against."""

import copy
import time
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from sbridge.errors import InputError

WIDTH, BATCH, RATE, AVERAGE, EULER_STEPS = 256, 256, 1e-3, 0.999, 100
UNDERFLOW = 60  # torchcfm's Sinkhorn is not in the log domain; past this cost/reg it needs exact OT


class Sf2m:
    """A flow and a score network. In fairness, data are standardised and weights averaged."""

    def __init__(self, source: np.ndarray, target: np.ndarray, sigma: float, seed: int) -> None:
        try:
            from torchcfm import SchrodingerBridgeConditionalFlowMatcher
            from torchcfm.models import MLP
        except ImportError:
            raise InputError('The peer needs torchcfm: pip install "sbridge[bench]".') from None
        torch.manual_seed(seed)
        np.random.seed(seed)  # torchcfm draws its pairs from the global stream
        self._mean = (source.mean(0) + target.mean(0)) / 2
        self._scale = float(np.sqrt((source.var(0).mean() + target.var(0).mean()) / 2))
        self._ends, self._sigma = [self._enter(source), self._enter(target)], sigma / self._scale
        size = source.shape[1]
        plan = "sinkhorn" if size / self._sigma**2 < UNDERFLOW else "exact"
        self._matcher = SchrodingerBridgeConditionalFlowMatcher(self._sigma, ot_method=plan)
        self._nets = torch.nn.ModuleList(MLP(size, w=WIDTH, time_varying=True) for _ in range(2))
        self._average = copy.deepcopy(self._nets)

    def _enter(self, x: np.ndarray) -> Tensor:
        return torch.tensor((x - self._mean) / self._scale, dtype=torch.float32)

    def train(self, marks: Sequence[float]) -> Iterator[float]:
        """Train until each mark in seconds, and yield the time so far. Pauses do not count."""
        optimiser, spent, steps = (
            torch.optim.Adam(self._nets.parameters(), RATE, fused=True),
            0.0,
            0,
        )
        for mark in marks:
            began = time.perf_counter() - spent
            while (spent := time.perf_counter() - began) < mark:
                x0, x1 = (x[torch.randint(len(x), (BATCH,))] for x in self._ends)
                t, x, u, z = self._matcher.sample_location_and_conditional_flow(
                    x0, x1, return_noise=True
                )
                flow, score = (net(torch.cat([x, t[:, None]], 1)) for net in self._nets)
                weight = self._matcher.compute_lambda(t)[:, None]
                optimiser.zero_grad()
                ((flow - u).square().mean() + (weight * score + z).square().mean()).backward()
                optimiser.step()
                steps += 1
                for average, ours in zip(
                    self._average.parameters(), self._nets.parameters(), strict=True
                ):
                    average.data.lerp_(ours.data, max(1 - AVERAGE, 10 / (9 + steps)))
            yield spent

    @torch.no_grad()
    def _drift(self, x: Tensor, t: float) -> Tensor:
        flow, score = (net(torch.cat([x, x.new_full((len(x), 1), t)], 1)) for net in self._average)
        return flow + score

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        return self._scale * self._drift(self._enter(x), t).numpy()

    def translate(self, x: np.ndarray, *, time: float | None = None) -> np.ndarray:
        y, step = self._enter(x), (time or 1) / EULER_STEPS
        for rows, index in product(y.split(BATCH), range(EULER_STEPS)):
            noise = self._sigma * step**0.5 * torch.randn_like(rows)
            rows += step * self._drift(rows, index * step) + noise
        return self._mean + self._scale * y.numpy()
