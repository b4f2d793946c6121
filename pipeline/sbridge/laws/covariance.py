"""Covariances from few rows, shrunk as far as the rows' own evidence asks."""

import torch
from torch import Tensor

MANY_ROWS = 20  # a feature
STRONG = 2.0  # times the largest eigenvalue that independent columns would show
FLOOR = 1e-8  # of a variance, where the data's is about 1
PRIOR_ROWS = 2.0 ** torch.arange(-8, 21, dtype=torch.float64)


def shrunk(scatter: Tensor, counts: Tensor, targets: Tensor) -> Tensor:
    """(scatter + m target) / (count + m) for several groups, (k, d, d), with one m for all.

    m maximises the marginal likelihood under an inverse Wishart prior whose mean is the target.
    """
    d, root = scatter.shape[-1], torch.linalg.cholesky(targets)
    half = torch.linalg.solve_triangular(root, scatter, upper=False)
    values = torch.linalg.eigvalsh(torch.linalg.solve_triangular(root, half.mT, upper=False))
    nu, n = PRIOR_ROWS[:, None], counts[None]
    freedom = nu + d + 1
    evidence = (
        torch.mvlgamma((freedom + n) / 2, d)
        - torch.mvlgamma(freedom / 2, d)
        - n * d / 2 * nu.log()
        - (freedom + n) / 2 * (values.clamp(0) / nu[..., None]).log1p().sum(-1)
    )
    best = PRIOR_ROWS[evidence.sum(1).argmax()]
    return (scatter + best * targets) / (counts + best)[:, None, None]


def pooled(scatter: Tensor, count: float) -> Tensor:
    """One covariance, shrunk towards variances that are themselves shrunk towards their mean."""
    logs = (scatter.diagonal() / count + FLOOR).log()
    spread = logs - logs.mean()
    keep = max(1 - 2.5 / count * max(len(logs) - 3, 0) / (float(spread.square().sum()) + 1e-12), 0)
    variances = (keep * spread).exp()
    target = torch.diag(variances * logs.exp().sum() / variances.sum())
    found = shrunk(scatter[None], scatter.new_tensor([count]), target[None])[0]
    return found + FLOOR * torch.eye(len(found))


def has_factors(scatter: Tensor, count: int) -> bool:
    """Whether few rows have a correlation far beyond chance, which `pooled` would wear down."""
    spread, d = (scatter.diagonal() + FLOOR).sqrt(), len(scatter)
    if count >= MANY_ROWS * d:
        return False
    largest = torch.linalg.eigvalsh(scatter / spread.outer(spread))[-1]
    return bool(largest > STRONG * (1 + (d / count) ** 0.5) ** 2)
