"""Curved relations between a few columns, such as v = u² or w = u v.

Among many columns a likelihood on a few rows misses them, so they are looked for by name.
"""

import torch
from torch import Tensor

MOST_ROWS, WIDEST_FOR_PRODUCTS = 2000, 40
LEAST_CORRELATION, ERRORS = 0.3, 5.5  # by which rows must differ from draws; and standard errors
CLIP, RIDGE = 3.5, 0.01


def missed_curves(rows: Tensor, draws: Tensor) -> Tensor:
    """For each column, the log likelihood a row of a curve that the rows have and the draws lack.

    A curve is a correlation between a product of two columns and the part of a third that no
    straight line explains.
    """
    (n, d), mean, spread = rows[:MOST_ROWS].shape, rows.mean(0), rows.std(0).clamp(min=1e-6)
    ends = [((x[:MOST_ROWS] - mean) / spread).clamp(-CLIP, CLIP) for x in (rows, draws)]
    precision = torch.linalg.inv(ends[0].T @ ends[0] / n + RIDGE * torch.eye(d))
    i, j = torch.triu_indices(d, d) if d <= WIDEST_FOR_PRODUCTS else torch.arange(d).expand(2, d)
    (ours, own), (theirs, usual) = (_correlations(x[:, i] * x[:, j], x @ precision) for x in ends)
    variance = usual.maximum(own / 2)  # or a few odd rows could pass for a curve
    gap, noise = (ours - theirs).abs(), (variance * (1 / n + 1 / len(ends[1]))).sqrt()
    # What the draws' own correlation costs in predicting the rows, over the best that can be done.
    left = (1 - ours.square()).clamp(min=0.1)
    gains = torch.log1p(gap.square() / left) / 2
    gains = gains * (gap > LEAST_CORRELATION) * (gap > ERRORS * noise)
    by_product, by_column = gains.amax(1), gains.amax(0)
    for columns in (i, j):
        by_column = by_column.scatter_reduce(0, columns, by_product, "amax")
    return by_column


def _correlations(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Between the columns of a and of b, and the variance of one row's part in each."""
    a, b = ((x - x.mean(0)) / x.std(0).clamp(min=1e-6) for x in (a, b))
    means = a.T @ b / len(a)
    return means, (a.square().T @ b.square() / len(a) - means.square()).clamp(min=1)
