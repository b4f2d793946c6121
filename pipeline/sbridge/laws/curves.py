"""Curved relations between a few columns, such as v = u² or w = u v.

Among many columns a likelihood on a few rows misses them, so they are looked for by name.
"""

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

MOST_ROWS, WIDEST_FOR_PRODUCTS = 2000, 40
LEAST_GAP, ERRORS = 0.3, 5.5  # in Fisher's z, between rows and draws; and in its standard errors
CLIP, RIDGE, TIGHT = 2.0, 0.01, 0.9


def normal_scores(x: np.ndarray) -> np.ndarray:
    """By column. Equal values get equal scores."""
    n, columns = len(x), np.ascontiguousarray(x.T)
    order, places = np.argsort(columns), np.arange(n)
    rises = np.diff(np.take_along_axis(columns, order, 1), prepend=np.nan, append=np.nan) != 0
    firsts = np.maximum.accumulate(np.where(rises[:, :-1], places, 0), 1)
    lasts = np.minimum.accumulate(np.where(rises[:, 1:], places, n)[:, ::-1], 1)[:, ::-1]
    scores = np.empty(columns.shape)
    np.put_along_axis(scores, order, ndtri(np.arange(1, 2 * n) / (2 * n))[firsts + lasts], 1)
    return scores.T


def missed_curves(rows: np.ndarray, draws: np.ndarray) -> Tensor:
    """For each column, the log likelihood a row of a curve that the rows have and the draws lack.

    A curve is a correlation between a product of two columns and the part of a third that no
    straight line explains. It goes by ranks, so that no tail can hide it.
    """
    n, d = rows[:MOST_ROWS].shape
    scores = (normal_scores(x[:MOST_ROWS]).clip(-CLIP, CLIP) for x in (rows, draws))
    ends = [torch.from_numpy(x - x.mean(0)).float() for x in scores]
    precision = torch.linalg.inv(ends[0].T @ ends[0] / n + RIDGE * torch.eye(d))
    i, j = torch.triu_indices(d, d) if d <= WIDEST_FOR_PRODUCTS else torch.arange(d).expand(2, d)
    (ours, own), (theirs, usual) = (_correlations(x[:, i] * x[:, j], x @ precision) for x in ends)
    variance = usual.maximum(own / 2)  # or a few odd rows could pass for a curve
    gap, noise = (ours - theirs).abs(), (variance * (1 / n + 1 / len(ends[1]))).sqrt()
    # What the draws' own correlation costs in predicting the rows, over the best that can be done.
    left = (1 - ours.square()).clamp(min=0.1)
    gains = torch.log1p(gap.square() / left) / 2
    fisher = (ours.clamp(-TIGHT, TIGHT).atanh() - theirs.clamp(-TIGHT, TIGHT).atanh()).abs()
    gains = gains * (fisher > (ERRORS * noise).clamp(min=LEAST_GAP))
    # A product of flags can be a straight line in its own factors, which one row then changes.
    flags = torch.stack([2 * (x == x.median(0)[0]).sum(0) >= len(x) for x in ends]).all(0)
    flagged = (flags[i] | flags[j]).nonzero()[:, 0]
    gains[flagged, i[flagged]] = gains[flagged, j[flagged]] = 0
    by_product, by_column = gains.amax(1), gains.amax(0)
    for columns in (i, j):
        by_column = by_column.scatter_reduce(0, columns, by_product, "amax")
    return by_column


def _correlations(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Between the columns of a and of b, and the variance of one row's part in each."""
    a, b = ((x - x.mean(0)) / x.std(0).clamp(min=1e-6) for x in (a, b))
    means = a.T @ b / len(a)
    return means, (a.square().T @ b.square() / len(a) - means.square()).clamp(min=1)
