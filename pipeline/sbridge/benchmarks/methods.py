"""Every method, with its defaults, on problems where its theory says what it must return."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from sbridge.benchmarks.accuracy import timed_fit
from sbridge.core.gaussian import bridge_covariance, markov_projection
from sbridge.methods.couplings import PAIRED
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import METHODS
from sbridge.model.bridge import Bridge
from sbridge.plan.defaults import reference_of

Row = dict[str, Any]
MEANS = (-30.0, 50.0)
PAIRED_COVARIANCE = -0.6
KNOWN_SHARE = 0.05
TEST_ROWS = 50_000


def standard(n: int, rng: Generator) -> np.ndarray:
    """Normal rows (n, 1) whose mean is exactly 0 and whose variance is exactly 1."""
    x = rng.standard_normal((n, 1))
    return (x - x.mean()) / x.std()


def cpu_timed_fit(*ends: Any, **options: Any) -> tuple[Bridge, float]:
    """The bridge, and the CPU seconds of all threads."""
    bridge, times = timed_fit(*ends, threads=1, **options)
    return bridge, times["cpu_seconds"]


def fit_gaussians(name: str, rows: int, **options: Any) -> tuple[Bridge, float]:
    """Fit N(-30, 1) to N(50, 1) at sigma = 1, with pairs where the method is meant for them.

    Full pairs have covariance -0.6. The few that feedback knows mirror each other.
    """
    method, rng = METHODS[name], np.random.default_rng(0)
    x0, x1 = standard(rows, rng), standard(rows, rng)
    if method.semi_paired:
        x1, known = -x0, np.arange(round(KNOWN_SHARE * rows))
        options["pairs"] = np.stack([known, known], 1)
    elif method.starts == (PAIRED,) or method.drift.sees_origin:
        x1 -= x0 * (x0 * x1).mean()
        x1 = PAIRED_COVARIANCE * x0 + np.sqrt(1 - PAIRED_COVARIANCE**2) * x1 / x1.std()
        options["paired"] = True
    if method.noise is not False:
        options.setdefault("sigma", 1)
    return cpu_timed_fit(x0 + MEANS[0], x1 + MEANS[1], method=name, **options)


def predicted_covariance(recipe: Recipe) -> float:
    """Cov(x0, x1) that the method's theory gives for `fit_gaussians`, with unlimited data."""
    method, eps = METHODS[recipe.method], recipe.sigma**2 * reference_of(recipe).eps
    if not method.sampler.has_path:
        return {"diffusion": 0, "sdedit": recipe.sampler.keep**2, "ddib": 1}[recipe.method]
    one = torch.ones(1, 1).double()
    optimal = float(bridge_covariance(one, one, eps)[0, 1])
    if recipe.coupling.warmup < 1 or recipe.network.kind == "mixture":
        return optimal
    given = {"independent": 0, "ot": optimal, "paired": PAIRED_COVARIANCE, "guided": -optimal}
    c = given[recipe.coupling.start]
    joint = one.new_tensor([[1, c], [c, 1]])
    return float((joint if method.drift.sees_origin else markov_projection(joint, eps))[0, 1])


def moments(bridge: Bridge, reverse: bool = False, rows: int = TEST_ROWS, **how: Any) -> np.ndarray:
    """The far end's mean less the true one, its variance, and its covariance with the start."""
    start, finish = MEANS[::-1] if reverse else MEANS
    x = standard(rows, np.random.default_rng(1))
    y = bridge.translate(x + start, reverse=reverse, **how) - finish
    return np.array([y.mean(), y.var(), (x * y).mean()])


def gaussians(names: Iterable[str] = (*METHODS, "mixture"), rows: int = 4000) -> Iterator[Row]:
    """`error` is the worst of the three moments' errors, over both directions."""
    for name in names:
        kind = {"network.kind": "mixture"} if name == "mixture" else {}
        bridge, seconds = fit_gaussians("bm2" if kind else name, rows, set=kind)
        theory = predicted_covariance(bridge.problem.recipe)
        found = np.stack([moments(bridge), moments(bridge, reverse=True)])
        yield {
            "method": name,
            "theory": theory,
            "covariance": found[0, 2],
            "error": np.abs(found - [0, 1, theory]).max(),
            "seconds": seconds,
        }


def crossing_clusters(n: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Pairs in which the upper of two clusters becomes the lower, and the lower the upper."""
    side = np.resize([1, -1], n)[:, None] * np.array([0, 3.0])
    return side + 0.5 * rng.standard_normal((n, 2)), [8, 0] - side + 0.5 * rng.standard_normal(
        (n, 2)
    )


def crossing(rows: int = 2000, **options: Any) -> Iterator[Row]:
    """The share of new rows that reach the right cluster, when 5% of the pairs are known."""
    rng = np.random.default_rng(0)
    (x0, x1), new = crossing_clusters(rows, rng), crossing_clusters(2000, rng)[0]
    order, known = rng.permutation(rows), np.arange(round(KNOWN_SHARE * rows))
    for name, pairs in (("feedback", np.stack([order[known], known], 1)), ("bm2", None)):
        bridge, seconds = cpu_timed_fit(x0, x1[order], method=name, pairs=pairs, **options)
        right = np.mean(bridge.translate(new)[:, 1] * new[:, 1] < 0)
        yield {"method": name, "right_cluster": right, "seconds": seconds}
