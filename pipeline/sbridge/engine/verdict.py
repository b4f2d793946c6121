"""Do results look like real rows, and what do they keep of their inputs?

All of it goes by ranks, so that no unit or outlier can hide a column. A miss is a distance over
its pass mark, which is what sampling noise reaches once in a few hundred tries, plus a tolerance.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sbridge.engine.anchor import gap_noise, marginal_gap
from sbridge.laws.curves import missed_curves, normal_scores
from sbridge.methods.gaussian import gaussian_bridge

CHANCE = 0.003  # that sampling noise alone fails some column
COLUMN_TOLERANCE, JOINT_TOLERANCE, JOINT_NOISES = 0.02, 1e-3, 4
MOST_COLUMNS = 1024
LOST_CURVE = 0.1  # in log likelihood a row
PLAIN_EPS = 0.1  # of the Gaussian bridge that shows what a column could keep


class Miss(NamedTuple):
    """Over 1 is a miss. `column` is the worst one, or -1 if the rows differ most as a whole."""

    size: float
    column: int


def column_gaps(x: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Each column's Kolmogorov-Smirnov distance."""
    both, n, m = np.hstack([x.T, real.T]), len(x), len(real)
    order = np.argsort(both)
    lead = np.where(order < n, 1 / n, -1 / m).cumsum(1)[:, :-1]
    return np.asarray(np.abs(lead * (np.diff(np.take_along_axis(both, order, 1)) != 0)).max(1))


def gap_by_chance(n: int, m: int, columns: int) -> float:
    """What no column's gap is likely to reach, between samples of n and m rows from one law."""
    return math.sqrt(math.log(2 * min(columns, MOST_COLUMNS) / CHANCE) / 2 * (1 / n + 1 / m))


def column_mark(n: int, m: int, columns: int) -> float:
    return gap_by_chance(n, m, columns) + COLUMN_TOLERANCE


def miss(x: np.ndarray, real: np.ndarray, rng: Generator) -> Miss:
    """Of rows x (n, d) from real rows (m, d): by column, and jointly."""
    step = math.ceil(x.shape[1] / MOST_COLUMNS)
    both, n, m = np.concatenate([x, real])[:, ::step], len(x), len(real)
    columns = column_gaps(both[:n], both[n:]) / column_mark(n, m, x.shape[1])
    scores, k = normal_scores(both).astype(np.float32), min(n, m)
    mark = JOINT_NOISES * gap_noise(scores[n : n + k], rng) + JOINT_TOLERANCE
    joint = marginal_gap(scores[:k], scores[n : n + k], rng) / mark
    if joint > max(columns.max(), 1):
        return Miss(joint, int(columns.argmax()) * step if columns.max() > 1 else -1)
    return Miss(float(columns.max()), int(columns.argmax()) * step)


def kept(start: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """The correlation of each column's normal scores before and after; NaN for a constant one."""
    a, b = (scores - scores.mean(0) for scores in map(normal_scores, (start, moved)))
    with np.errstate(invalid="ignore"):
        return (a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0))


def erased(start: np.ndarray, moved: np.ndarray, real: np.ndarray, rng: Generator) -> int:
    """A column whose results forget their inputs where a plain bridge would keep them, or -1."""
    before, goal = normal_scores(start), normal_scores(real)
    could = kept(before, gaussian_bridge(before, before, goal, 1, PLAIN_EPS, rng))
    lost = np.nan_to_num((could > 0.8) * (could / 2 - kept(start, moved)))
    return int(lost.argmax()) if lost.max() > 3 / math.sqrt(len(start)) else -1


def straightened(x: np.ndarray, real: np.ndarray) -> int:
    """A column whose curved relation to others differs between rows x and real rows, or -1."""
    gains = missed_curves(real, x)
    return int(gains.argmax()) if gains.max() > LOST_CURVE else -1


def nearness(x: np.ndarray, unseen: np.ndarray, trained: np.ndarray) -> float:
    """How far results lie from the nearest training row, over how far unseen real rows do.

    The first median is taken a standard error high and the second one low, since among whole
    numbers a median jumps with a single row.
    """
    x, unseen, trained = np.split(
        normal_scores(np.concatenate([x, unseen, trained])), np.cumsum([len(x), len(unseen)])
    )
    ours, real = (
        np.quantile(
            ((trained**2).sum(1) - 2 * rows @ trained.T).min(1) + (rows**2).sum(1),
            (1 + side / math.sqrt(len(rows))) / 2,
        )
        for rows, side in ((x, 1), (unseen, -1))
    )
    return math.sqrt(max(ours, 0) / real) if real > 1e-9 else 1.0


def textures(images: np.ndarray) -> np.ndarray:
    """Each image's mean, spread and roughness at three scales, by channel. Speckle shows here."""
    found = [images.mean((2, 3)), images.std((2, 3))]
    for step in (1, 2, 4):
        for axis in (2, 3):
            if images.shape[axis] > step:
                rows = images.swapaxes(axis, 2)
                found.append(np.abs(rows[:, :, step:] - rows[:, :, :-step]).mean((2, 3)))
    return np.hstack(found)
