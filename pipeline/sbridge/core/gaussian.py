"""Closed forms between centred Gaussians with covariances cov0 and cov1 (d, d), for eps = σ².

A coupling is the covariance (2d, 2d) of (x0, x1). Give float64 for accurate results.
"""

import math
from collections.abc import Callable, Iterator
from itertools import cycle, pairwise

import torch
from torch import Tensor

PROJECTION_STEPS = 200


def matrix_function(matrix: Tensor, f: Callable[[Tensor], Tensor]) -> Tensor:
    """f applied to the eigenvalues of a positive semi-definite matrix."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * f(values.clip(0))[..., None, :] @ vectors.mT


def _shrink(product: Tensor, eps: float) -> Tensor:
    return 1 / (torch.sqrt(product + eps**2 / 4) + eps / 2 + 1e-9)


def bridge_gain(cov0: Tensor, cov1: Tensor, eps: float) -> Tensor:
    """The symmetric S for which the Schrödinger bridge has x1 | x0 ~ N(S x0, eps S).

    S = R ((R cov0 R + eps²/4)^½ + eps/2)⁻¹ R with R = cov1^½, so neither covariance is inverted.
    """
    root = matrix_function(cov1, torch.sqrt)
    return root @ matrix_function(root @ cov0 @ root, lambda v: _shrink(v, eps)) @ root


def diagonal_gain(var0: Tensor, var1: Tensor, eps: float) -> Tensor:
    """`bridge_gain` for independent coordinates."""
    return var1 * _shrink(var0 * var1, eps)


def bridge_covariance(cov0: Tensor, cov1: Tensor, eps: float) -> Tensor:
    """The covariance (2d, 2d) of (x0, x1) under the Schrödinger bridge."""
    return _joint(cov0, cov0 @ bridge_gain(cov0, cov1, eps), cov1)


def markov_projection(joint: Tensor, eps: float) -> Tensor:
    """The covariance of (x0, x1) after exact bridge matching on pairs with covariance `joint`.

    The drift is A(t) x, with A = Cov(target, xt) Var(xt)⁻¹. If F' = A F from F(0) = I, then
    E[x1 | x0] = F(1) x0. Repeating this is IMF (Peluchetti 2023; Shi et al. 2023).
    """
    d, h = len(joint) // 2, 1 / PROJECTION_STEPS
    cov0, cross, cov1 = joint[:d, :d], joint[:d, d:], joint[d:, d:]
    flow = eye = torch.eye(d).to(joint)

    def slope(t: float, flow: Tensor) -> Tensor:
        mixed = t * (1 - t) * (cross + cross.T + eps * eye)
        variance = (1 - t) ** 2 * cov0 + t**2 * cov1 + mixed
        with_target = (1 - t) * (cross.T - cov0) + t * (cov1 - cross - eps * eye)
        return with_target @ torch.linalg.solve(variance, flow)

    # Runge-Kutta steps, which are finest at the ends, where a thin end makes A large.
    times = [math.sin(math.pi / 2 * step * h) ** 2 for step in range(PROJECTION_STEPS + 1)]
    for t, later in pairwise(times):
        h, k = later - t, [slope(t, flow)]
        for share in (0.5, 0.5, 1):
            k.append(slope(t + share * h, flow + share * h * k[-1]))
        flow = flow + h / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])
    return _joint(cov0, cov0 @ flow.T, cov1)


def imf_iterates(cov0: Tensor, cov1: Tensor, eps: float, alpha: float = 1.0) -> Iterator[Tensor]:
    """IMF's couplings, from the independent one. α-IMF goes only `alpha` of each step."""
    joint = torch.block_diag(cov0, cov1)
    while True:
        yield joint
        joint = (1 - alpha) * joint + alpha * markov_projection(joint, eps)


def ipf_iterates(cov0: Tensor, cov1: Tensor, eps: float) -> Iterator[Tensor]:
    """IPF's couplings, from the reference's. Each step gives one end its true law, target first."""
    d = len(cov0)
    joint = _joint(cov0, cov0, cov0 + eps * torch.eye(d).to(cov0))
    for end, wanted in cycle([(slice(d, None), cov1), (slice(d), cov0)]):
        yield joint
        regression = torch.linalg.solve(joint[end, end], joint[end]).T
        joint = joint + regression @ (wanted - joint[end, end]) @ regression.T


def gaussian_kl(cov: Tensor, other: Tensor) -> float:
    """KL(N(0, cov) ‖ N(0, other))."""
    excess = torch.linalg.eigvals(torch.linalg.solve(other, cov)).real - 1
    return float((excess - excess.log1p()).sum() / 2)


def _joint(cov0: Tensor, cross: Tensor, cov1: Tensor) -> Tensor:
    return torch.cat([torch.cat([cov0, cross], 1), torch.cat([cross.T, cov1], 1)])
