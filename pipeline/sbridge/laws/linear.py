"""Straight lines: from a condition to the mean of rows, and from a row to its partner."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.core.base import centred

ERRORS, MOST_CROSSED, CLIP = 3.0, 8, 3.0
WAVES = 200
LEAST_FREE = 0.4  # of the rows' freedom: nearer to passing through them all, the criterion fails
PENALTIES = torch.logspace(-4, 4, 25, dtype=torch.float64)


def follows_a_line(x: Tensor, condition: Tensor) -> bool:
    """Whether rows x (n, d) show no bend in their mean, and no change in their spread.

    Sampling noise alone gives each squared correlation 1/n. Their sum is tested, and the largest.
    """
    left, c = _standard(centred(x, condition)[1]), _standard(condition)
    k = c.shape[1]
    i, j = torch.triu_indices(k, k) if k <= MOST_CROSSED else torch.arange(k).expand(2, k)
    bends = torch.hstack(
        [c[:, i] * c[:, j], *((c * pace).sin() for pace in (1.5, 3, 6)), (3 * c).cos()]
    )
    bends = _axes(centred(bends, c)[1])
    spreads = _standard(left.square()).clamp(max=CLIP)
    for terms, shown in ((bends, left), (torch.hstack([_axes(c), bends]), spreads)):
        squares = (terms.T @ _axes(shown)).square() * len(x)
        if count := squares.numel():
            excess = float(squares.sum() - count) / math.sqrt(2 * count)
            if excess > ERRORS or squares.max() > 2 * math.log(count) + ERRORS**2:
                return False
    return True


def ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Slopes (d, k) from centred x (n, d) to y (n, k), and errors as large as new rows' would be.

    Generalised cross-validation chooses the penalty.
    """
    n, scale = len(x), x.square().mean(0).sqrt().clamp(min=1e-3)
    x = x / scale
    values, axes = torch.linalg.eigh((x.T @ x).double())
    values, along = values.clamp(0), axes.T @ (x.T @ y).double()
    inverses = 1 / (values + n * PENALTIES[:, None])
    explained = (inverses * (2 - values * inverses)) @ along.square().sum(1)
    free = 1 - (1 + inverses @ values) / n
    errors = (y.square().sum(dtype=torch.float64) - explained) / free**2
    best = errors.where(free >= free[-1] * LEAST_FREE, math.inf).argmin()
    slopes = (axes * inverses[best] @ along).float()
    return slopes / scale[:, None], (y - x @ slopes) / free[best].float()


def unexplained(x: Tensor, y: Tensor, rng: Generator) -> float:
    """The share of a straight line's squared error from x to y that a smooth curve leaves too."""
    x, y, d = _standard(x), y - y.mean(0), x.shape[1]
    paces = rng.standard_normal((d, WAVES)) * rng.uniform(0.5, 3, WAVES) / math.sqrt(d)
    waves = _standard((x @ x.new_tensor(paces) + x.new_tensor(rng.uniform(0, 7, WAVES))).cos())
    line, curve = (ridge(each, y)[1].square().sum() for each in (x, torch.hstack([x, waves])))
    return min(float(curve / (line + 1e-12)), 1)


def _standard(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0).clamp(min=1e-6)


def _axes(x: Tensor) -> Tensor:
    """Orthonormal columns that span the centred x, without those that are only rounding."""
    axes, sizes, _ = torch.linalg.svd(x - x.mean(0), full_matrices=False)
    return axes[:, sizes > 0.02 * math.sqrt(len(x))]
