"""How far a fitted bridge is from a known one, and how it does on held-out cells."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from sbridge.benchmarks.problems import Problem
from sbridge.core.gaussian import matrix_function
from sbridge.errors import InputError
from sbridge.metrics import classifier_auc, energy_distance, transport_cost

PATH_STEPS, PATHS = 200, 250
INPUTS, DRAWS = 100, 1000
CELL_SIGMA, CELL_SPREAD, CELLS_HELD_OUT = 2.035, 6.436, 1500

Translate = Callable[[np.ndarray], np.ndarray]


class Solution(Protocol):
    def translate(self, x: np.ndarray, *, time: float | None = None) -> np.ndarray: ...

    def drift(self, x: np.ndarray, t: float) -> np.ndarray: ...


def path_kl(problem: Problem, drift: Callable[[np.ndarray, float], np.ndarray]) -> float:
    """∫ E|u* - u|² dt / 2 eps along true paths, as a left sum with fresh paths at each time."""
    rng, errors = np.random.default_rng(1), []
    starts = problem.source(PATH_STEPS * PATHS, rng)
    ends = problem.conditional(starts, rng)
    for step in range(PATH_STEPS):
        t, x0, x1 = step / PATH_STEPS, starts[step::PATH_STEPS], ends[step::PATH_STEPS]
        x = (
            (1 - t) * x0
            + t * x1
            + np.sqrt(problem.eps * t * (1 - t)) * rng.standard_normal(x0.shape)
        )
        errors.append(((drift(x, t) - problem.drift(x, t)) ** 2).sum(1).mean())
    return float(np.mean(errors) / (2 * problem.eps))


def conditional_error(
    problem: Problem, translate: Translate, count: int = INPUTS, each: int = DRAWS
) -> float:
    """cBW-UVP: the squared Bures-Wasserstein error of x1 given x0, in % of x1's variance."""
    rng, errors = np.random.default_rng(2), []
    inputs = problem.source(count, rng)
    outputs = translate(np.repeat(inputs, each, 0)).reshape(count, each, -1)
    for x0, draws in zip(inputs, outputs, strict=True):
        (mean, covariance), found = problem.moments(x0), np.cov(draws.T)
        root = matrix_function(torch.tensor(covariance), torch.sqrt).numpy()
        shared = np.sqrt(np.linalg.eigvalsh(root @ found @ root).clip(0)).sum()
        errors.append(
            ((draws.mean(0) - mean) ** 2).sum() + np.trace(covariance + found) - 2 * shared
        )
    return float(100 * np.mean(errors) / problem.target(10_000, rng).var(0).sum())


def known_scores(problem: Problem, solution: Solution) -> dict[str, float]:
    """The floor is what the exact sampler scores with as few draws."""
    rng = np.random.default_rng(3)
    return {
        "path_kl": path_kl(problem, solution.drift),
        "cbw_uvp": conditional_error(problem, solution.translate),
        "cbw_floor": conditional_error(problem, lambda x: problem.conditional(x, rng)),
    }


@dataclass(frozen=True)
class Cells:
    """CITE-seq cells on days 2 and 4, with some of each held out, and the unseen day 3."""

    source: np.ndarray
    target: np.ndarray
    held_source: np.ndarray
    held_target: np.ndarray
    middle: np.ndarray

    @classmethod
    def read(cls, folder: Path, seed: int) -> Cells:
        rng, days = np.random.default_rng(seed), []
        for day in (2, 3, 4):
            if not (found := sorted(folder.glob(f"*cite*day*{day}.npy"))):
                raise InputError(
                    f"{folder} has no file like cite_day{day}.npy. The public copies are "
                    "data/full_cite_pcas_50_day_*.npy in github.com/ngushchin/LightSB."
                )
            days.append(rng.permutation(np.load(found[0])))
        (held0, source), (held1, target) = (np.split(x, [CELLS_HELD_OUT]) for x in days[::2])
        return cls(source, target, held0, held1, days[1])

    def scores(self, solution: Solution) -> dict[str, float]:
        """`nearness` is under 1 if results lie nearer to training rows than real cells do."""
        from scipy.spatial.distance import cdist

        moved = solution.translate(self.held_source)
        ours, real = (np.median(cdist(x, self.target).min(1)) for x in (moved, self.held_target))
        return {
            "day_3": energy_distance(solution.translate(self.held_source, time=0.5), self.middle),
            "target": energy_distance(moved, self.held_target),
            "target_floor": energy_distance(self.target, self.held_target),
            "auc": classifier_auc(moved, self.held_target),
            "cost": transport_cost(self.held_source, moved) / CELL_SPREAD**2,
            "nearness": float(ours / real),
        }
