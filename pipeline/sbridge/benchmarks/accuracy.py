"""Accuracy through the real pipeline with default settings. The solver sees only samples."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import ortho_group

from sbridge.benchmarks.problems import Mixture, Problem, Product
from sbridge.benchmarks.scoring import CELL_SIGMA, Cells, known_scores
from sbridge.core.gaussian import bridge_covariance
from sbridge.errors import InputError
from sbridge.model.bridge import Bridge
from sbridge.verbs.fit import fit

Row = dict[str, Any]
PEER = "torchcfm"
DIMENSIONS, NOISES = (2, 16, 64, 128), (0.1, 1.0, 10.0)
QUICK_ROUNDS = 4


@dataclass(frozen=True)
class Options:
    """`methods` may name the peer, which gets as long as the fit before it took."""

    methods: Sequence[str] = ("bm2",)
    seeds: Sequence[int] = (1,)
    d: Sequence[int] = ()
    eps: Sequence[float] = ()
    rows: int = 100_000
    quick: bool = False
    data: Path | None = None
    out: Path = Path("runs/bench")
    fit: dict[str, Any] = field(default_factory=dict)

    def path(self, what: str) -> Path:
        if self.data is None:
            raise InputError(f"This benchmark needs {what}. Name it with --data.")
        return self.data


def timed_fit(*ends: np.ndarray, **options: Any) -> tuple[Bridge, Row]:
    """A fit, its wall and CPU seconds, and where the trainer's time went."""
    wall, cpu = time.perf_counter(), time.process_time()
    bridge = fit(*ends, **options)
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    rounds = [record["metrics"] for record in bridge.run.records(1)] if bridge.run else []
    for part in ("training", "waiting", "scoring"):
        times[part] = sum(metrics[f"seconds/{part}"] for metrics in rounds)
    return bridge, times


def _solutions(
    source: np.ndarray, target: np.ndarray, sigma: float, seed: int, options: Options
) -> Iterator[tuple[Any, Row]]:
    times = {"seconds": 60.0}
    for method in options.methods:
        if method == PEER:
            from sbridge.benchmarks.peer import Sf2m

            peer = Sf2m(source, target, sigma, seed)
            yield peer, {"method": method, "seconds": next(peer.train([times["seconds"]]))}
        else:
            settings = ({"rounds": QUICK_ROUNDS} if options.quick else {}) | options.fit
            bridge, times = timed_fit(
                source, target, method=method, sigma=sigma, seed=seed, **settings
            )
            recipe = bridge.problem.recipe
            yield (
                bridge,
                {
                    "method": method,
                    "network": recipe.network.kind,
                    "rounds": recipe.rounds,
                    **times,
                },
            )


def samples(problem: Problem, seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, 7])
    return problem.source(rows, rng).astype(np.float32), problem.target(rows, rng).astype(
        np.float32
    )


def _known(
    kind: type[Mixture | Product], d: Sequence[int], eps: Sequence[float], options: Options
) -> Iterator[Row]:
    for seed, noise, size in product(options.seeds, options.eps or eps, options.d or d):
        problem = kind(size, noise, seed)
        for solution, row in _solutions(
            *samples(problem, seed, options.rows), math.sqrt(noise), seed, options
        ):
            yield {
                "d": size,
                "eps": noise,
                "rows": options.rows,
                "seed": seed,
                **row,
                **known_scores(problem, solution),
            }


def mixture(options: Options) -> Iterator[Row]:
    d, eps = ((16,), (0.1, 1.0)) if options.quick else (DIMENSIONS, NOISES)
    return _known(Mixture, d, eps, options)


def products(options: Options) -> Iterator[Row]:
    return _known(Product, (16,), (0.5,) if options.quick else (0.5, 0.05), options)


def cells(options: Options) -> Iterator[Row]:
    for seed in options.seeds:
        days = Cells.read(options.path("the folder of CITE-seq days"), seed)
        for solution, row in _solutions(days.source, days.target, CELL_SIGMA, seed, options):
            yield {"seed": seed, **row, **days.scores(solution)}


def gaussians(options: Options) -> Iterator[Row]:
    """4-D, with covariances that do not commute and distant means: the joint covariance's error."""
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        turns = ortho_group.rvs(4, 2, rng)
        laws = [(rng.normal(0, 100, 4), turn * rng.uniform(0.3, 3, 4) @ turn.T) for turn in turns]
        exact = bridge_covariance(torch.tensor(laws[0][1]), torch.tensor(laws[1][1]), 1.0).numpy()
        source, target = (rng.multivariate_normal(*law, 10_000) for law in laws)
        x0, x1 = (rng.multivariate_normal(*law, 50_000) for law in laws)
        for bridge, row in _solutions(source, target, 1.0, seed, options):
            pairs = {"forward": (x0, bridge.translate(x0))}
            if row["method"] != PEER:
                pairs["backward"] = (bridge.translate(x1, reverse=True), x1)
            for way, ends in pairs.items():
                error = np.linalg.norm(np.cov(np.hstack(ends).T) - exact) / np.linalg.norm(exact)
                row[f"{way}_error"] = float(error)
            yield {"seed": seed, **row}
