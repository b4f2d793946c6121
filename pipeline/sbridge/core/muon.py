"""Muon's update (Jordan et al. 2024): momentum, with its singular values all brought near 1."""

import torch
from torch import Tensor

ITERATIONS = 5
A, B, C = 3.4445, -4.775, 2.0315


def orthogonalised(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """About U Vᵀ for each U S Vᵀ of (k, m, n) with m <= n, by Newton-Schulz steps."""
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)).to(precision)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x.float()
