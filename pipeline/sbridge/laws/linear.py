"""Rows that depend on their condition only through a straight line in their mean."""

import math

import torch
from torch import Tensor

from sbridge.core.base import centred

ERRORS, MOST_CROSSED, CLIP = 3.0, 8, 3.0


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


def _standard(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0).clamp(min=1e-6)


def _axes(x: Tensor) -> Tensor:
    """Orthonormal columns that span the centred x, without those that are only rounding."""
    axes, sizes, _ = torch.linalg.svd(x - x.mean(0), full_matrices=False)
    return axes[:, sizes > 0.02 * math.sqrt(len(x))]
