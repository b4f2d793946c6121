"""Translations that need no training, against which a fitted bridge is judged."""

from collections import defaultdict

import numpy as np

from sbridge.data.rows import Rows
from sbridge.methods.gaussian import gaussian_bridge


def baselines(
    rows: Rows, start: Rows, goal: Rows, t: float, eps: float, by_class: bool, seed: int
) -> dict[str, np.ndarray]:
    """`rows` moved a share t of the way from the law of `start` to that of `goal`, three ways.

    With `by_class`, each class gets its own moments, as it gets its own bridge.
    """
    rng = np.random.default_rng(seed)
    x, x0, x1 = (each.values.reshape(len(each.values), -1) for each in (rows, start, goal))
    mine, first, last = (classes_of(each, by_class) for each in (rows, start, goal))
    moved: dict[str, np.ndarray] = defaultdict(lambda: x.astype(np.float64))
    moved["no change"] = x
    for label in np.unique(mine):
        a, b, chosen = x0[first == label], x1[last == label], mine == label
        if min(len(a), len(b)) < 2:
            a, b = x0, x1
        moved["mean shift"][chosen] += t * (b.mean(0, np.float64) - a.mean(0, np.float64))
        moved["Gaussian bridge"][chosen] = gaussian_bridge(x[chosen], a, b, t, eps, rng)
    return {name: values.reshape(rows.values.shape) for name, values in moved.items()}


def classes_of(rows: Rows, by_class: bool) -> np.ndarray:
    if by_class and rows.condition is not None:
        return rows.condition.argmax(1)
    return np.zeros(len(rows.values), int)
