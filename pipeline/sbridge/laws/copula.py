"""Pairs that have two laws as their exact marginals, and nearly their bridge as their coupling."""

import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.core.gaussian import bridge_gain, matrix_function
from sbridge.laws.choice import Law


def copula_pairs(source: Law, target: Law, eps: float, n: int, rng: Generator) -> list[Tensor]:
    """Pairs of the Gaussian bridge between the laws' moments, with each end bent onto its law."""
    assert source.frame and target.frame
    a, b = source.frame[1].double(), target.frame[1].double()
    cross = torch.linalg.solve(b, bridge_gain(a @ a.T, b @ b.T, eps) @ a)
    rest = matrix_function(torch.eye(len(a)) - cross @ cross.T, torch.sqrt)
    z0, noise = torch.from_numpy(rng.standard_normal((2, n, len(a)), "float32"))
    z1 = z0 @ cross.T.float() + noise @ rest.float()
    ends = (source.frame, source.shaped(z0, rng)), (target.frame, target.shaped(z1, rng))
    return [mean + white @ root.T for (mean, root), white in ends]
