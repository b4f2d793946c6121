"""Pairing two blocks of rows by entropic optimal transport."""

import math
import warnings

import torch
from torch import Generator, Tensor

from sbridge.errors import RunError

MARGINAL_TOLERANCE = 0.02  # L1; drawing a block's pairs from the plan errs by much more
ATTEMPTS = 3  # after annealing, each about the potentials that the last one reached
MILD = 16  # a kernel's mean exponent when annealing starts
MOST_HALVINGS = 8  # past these, a small miss of the marginals would give rows other partners
OVERSHOOT = 0.8
DEEPEST = 40  # a kernel is cut off at e^-40: smaller entries would be slow subnormal numbers


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """|x_i - y_j|², (n, m) in float64, for rows (n, ...) and (m, ...)."""
    x, y = (z.detach().reshape(len(z), -1).double() for z in (x, y))
    return torch.addmm((x**2).sum(1)[:, None] + (y**2).sum(1), x, y.T, alpha=-2).clamp_(0)


def entropic_plan(cost: Tensor, eps: float) -> Tensor:
    """argmin ⟨plan, cost⟩ - 2 eps H(plan) between uniform weights, for cost (n, m) = |x0 - x1|².

    That is the static Schrödinger bridge for Brownian variance eps. Sinkhorn starts from annealed
    potentials or, where eps is too small for those, from the potentials of the exact problem.
    """
    if eps > 0 and (v := _annealed(cost, eps)) is not None:
        for _ in range(ATTEMPTS):
            plan, error, v = _sinkhorn(cost, eps, v, 150)
            if error <= MARGINAL_TOLERANCE:
                return plan
    import ot

    with warnings.catch_warnings(action="ignore"):  # the marginals are checked instead
        exact, found = ot.emd([], [], cost.contiguous().cpu().numpy(), 10**8, log=True)
    plan, v = cost.new_tensor(exact), cost.new_tensor(found["v"])
    plan, error = _sinkhorn(cost, eps, v, 10_000)[:2] if eps > 0 else (plan, _miss(plan))
    if not error <= MARGINAL_TOLERANCE:
        raise RunError(
            f"Optimal transport on a block of {len(cost)} rows missed a marginal by {error:.3g}. "
            "Lower coupling.block, or set coupling.start=independent."
        )
    return plan


def _annealed(cost: Tensor, eps: float) -> Tensor | None:
    """The columns' potentials at twice eps, reached by halving a mild one. That squares a plan."""
    reduced = cost - cost.amin(1, keepdim=True)
    v = reduced.amin(0)
    kernel = reduced.sub_(v).float()
    sharpness = float(kernel.mean()) / (2 * eps * MILD)
    if not sharpness < 2**MOST_HALVINGS:
        return None
    halvings = math.ceil(math.log2(max(sharpness, 1)))
    for level in range(halvings, 0, -1):
        if level == halvings:
            kernel.mul_(-1 / (2 * eps * 2**level)).clamp_(min=-DEEPEST).exp_()
        left, right = _scalings(kernel, 60)
        v += 2 * eps * 2**level * right.log()
        if level > 1:
            kernel.mul_(right).mul_(left[:, None]).clamp_(min=math.exp(-DEEPEST / 2)).square_()
    return v


def _scalings(kernel: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Sinkhorn's factors for the rows and the columns, with which each row sums to about 1."""
    (n, m), right = kernel.shape, torch.ones_like(kernel[0])
    for step in range(most):
        left = (kernel @ right).reciprocal_()
        shares = (left @ kernel).mul_(right).mul_(m / n)
        if step % 3 == 2 and (shares - 1).abs_().mean() < MARGINAL_TOLERANCE / 3:
            break
        # Over-relaxed steps converge several times as fast, once they are small.
        right /= shares.clamp(0.5, 2).pow_(OVERSHOOT).mul_(shares)
    return left, right


def _sinkhorn(cost: Tensor, eps: float, v: Tensor, most: int) -> tuple[Tensor, float, Tensor]:
    """The plan, its error and its columns' potentials, starting from the potentials v.

    They are subtracted in the log domain. Every row and column of the kernel then peaks at 1, so
    no eps makes it underflow.
    """
    reduced = cost - v
    least = reduced.sub_(reduced.amin(1, keepdim=True)).amin(0)
    kernel = reduced.sub_(least).div_(-2 * eps).float().clamp_(min=-DEEPEST).exp_()
    right = _scalings(kernel, most)[1]
    left = (len(cost) * (kernel @ right)).reciprocal_()
    # Any mass that was cut off shows as a miss.
    plan = torch.threshold_(kernel, math.exp(1e-3 - DEEPEST), 0).mul_(right).mul_(left[:, None])
    return plan, _miss(plan), v + least + 2 * eps * right.log()


def _miss(plan: Tensor) -> float:
    return max(float((plan.sum(axis) - 1 / plan.shape[1 - axis]).abs().sum()) for axis in (0, 1))


def draw_partners(plan: Tensor, uniform: Tensor) -> Tensor:
    """A column for each row, in proportion to the row's entries, from a uniform number each."""
    sums = plan.cumsum(1)
    return (sums <= uniform[:, None] * sums[:, -1:]).sum(1).clip(max=plan.shape[1] - 1)


def ot_pairs(
    x0: Tensor, x1: Tensor, sigma: float, generator: Generator | None = None
) -> tuple[Tensor, Tensor]:
    """x0 (n, ...), and for each row a partner from x1 (m, ...), drawn from their entropic plan.

    This is the minibatch coupling of SF²M, and with sigma 0 that of OT-CFM (Tong et al.).
    """
    plan = entropic_plan(squared_distances(x0, x1), sigma**2)
    return x0, x1[draw_partners(plan, plan.new_empty(len(plan)).uniform_(generator=generator))]
