"""Pairing two blocks of rows by entropic optimal transport."""

import warnings

import torch
from torch import Generator, Tensor

from sbridge.errors import RunError

MARGINAL_TOLERANCE = 0.02  # L1; drawing a block's pairs from the plan errs by much more
CORNER = 512  # rows a side, at most
ATTEMPTS = 3  # from a corner, each about the potentials that the last one reached
OVERSHOOT = 0.8
DEEPEST = 40  # a kernel is cut off at e^-40: smaller entries would be slow subnormal numbers


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """|x_i - y_j|², (n, m) in float64, for rows (n, ...) and (m, ...)."""
    x, y = (z.detach().reshape(len(z), -1).double() for z in (x, y))
    return torch.addmm((x**2).sum(1)[:, None] + (y**2).sum(1), x, y.T, alpha=-2).clamp_(0)


def entropic_plan(cost: Tensor, eps: float) -> Tensor:
    """argmin ⟨plan, cost⟩ - 2 eps H(plan) between uniform weights, for cost (n, m) = |x0 - x1|².

    That is the static Schrödinger bridge for Brownian variance eps. Sinkhorn starts from the
    potentials of the exact problem. Those of a corner of the block cost far less and lead to the
    same plan, unless eps is tiny.
    """
    import ot

    def exact(cost: Tensor) -> tuple[Tensor, Tensor]:
        plan, found = ot.emd([], [], cost.contiguous().cpu().numpy(), 10**8, log=True)
        return cost.new_tensor(plan), cost.new_tensor(found["v"])

    with warnings.catch_warnings(action="ignore"):  # the marginals are checked instead
        if eps > 0 and (corner := min(*cost.shape, 4 * CORNER) // 4) >= CORNER // 8:
            v = exact(cost[:corner, :corner])[1]
            for _ in range(ATTEMPTS):
                plan, error, v = _sinkhorn(cost, eps, v, 150)
                if error <= MARGINAL_TOLERANCE:
                    return plan
        plan, v = exact(cost)
        plan, error = _sinkhorn(cost, eps, v, 10_000)[:2] if eps > 0 else (plan, _miss(plan))
    if not error <= MARGINAL_TOLERANCE:
        raise RunError(
            f"Optimal transport on a block of {len(cost)} rows missed a marginal by {error:.3g}. "
            "Lower coupling.block, or set coupling.start=independent."
        )
    return plan


def _sinkhorn(cost: Tensor, eps: float, v: Tensor, most: int) -> tuple[Tensor, float, Tensor]:
    """The plan, its error and its potentials, starting from the potentials v of the first columns.

    They are extended to all rows and columns, and subtracted in the log domain. Every row and
    column of the kernel then peaks at 1, so no eps makes it underflow.
    """
    reduced = cost - (cost[:, : len(v)] - v).amin(1, keepdim=True)
    v = reduced.amin(0)
    reduced -= v
    exponent = reduced.clamp_(0, 2 * eps * DEEPEST).div_(2 * eps).float()
    kernel, (n, m) = (-exponent).exp_(), cost.shape
    right = kernel.new_ones(m)
    for step in range(most):
        left = (n * (kernel @ right)).reciprocal_()
        shares = m * right * (left @ kernel)
        if step % 5 == 0 and (shares - 1).abs().mean() < MARGINAL_TOLERANCE / 2:
            break
        # Over-relaxed steps converge several times as fast, once they are small.
        right *= (shares * shares.clamp(0.5, 2) ** OVERSHOOT).reciprocal_()
    plan = kernel.mul_(right)
    plan /= n * plan.sum(1, keepdim=True)
    plan[exponent > DEEPEST - 1e-3] = 0  # so that any mass that was cut off shows as a miss
    return plan, _miss(plan), v + 2 * eps * right.log()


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
