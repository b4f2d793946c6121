"""Muon's update (Jordan et al. 2024): momentum, with its singular values all brought near 1."""

import torch
from torch import Tensor

# Each a x + b x³ + c x⁵ is the nearest to 1 on what the one before leaves of 0.01 to 1.02.
QUINTICS = ((7.9424, -22.2873, 15.8239), (3.5875, -2.5845, 0.4893), (2.6604, -1.9134, 0.4194))


def orthogonalised(matrices: Tensor) -> Tensor:
    """About U Vᵀ for each U S Vᵀ of (k, m, n) with m <= n, by Newton-Schulz steps."""
    x = matrices * (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20).reciprocal()
    for a, b, c in QUINTICS:
        gram = x.bmm(x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
