"""A bridge in closed form that sends each row down one of several Gaussian branches.

Given x0, branch k is picked in proportion to w_k exp((x0ᵀ S_k x0 + 2 r_k·x0) / 2 eps), and ends at
N(r_k + S_k x0, eps S_k). That is the mixture potential of LightSB (Korotin et al. 2024) with full
gains S_k, so it is the Schrödinger bridge from any start to wherever it leads. Its borders are as
sharp as eps makes them, which a network takes very long to learn.
"""

from typing import Self

import torch
from torch import Tensor, nn

from sbridge.core.gaussian import bridge_gain
from sbridge.core.mixture import chances

SHARED_STEPS, OWN_STEPS, DAMPING = 4, 8, 0.6
BALANCING_STEPS, BALANCED = 30, 3e-4
LEAST_GAIN = 1e-4


class Branches(nn.Module):
    """Branch k has its own axes `turns[:, k]`, in which its gain and its centre r_k are given."""

    turns: Tensor  # (d, k, d)
    gains: Tensor
    centres: Tensor
    log_weights: Tensor

    def __init__(self, eps: float, **parts: Tensor) -> None:
        super().__init__()
        self.eps = eps
        for name in ("turns", "gains", "centres", "log_weights"):
            self.register_buffer(name, parts[name].contiguous())

    @classmethod
    def of(cls, gains: Tensor, centres: Tensor, log_weights: Tensor, eps: float) -> Self:
        """From S (k, d, d), r (k, d) and log w (k,)."""
        values, turns = torch.linalg.eigh(gains)
        return cls(
            eps,
            turns=turns.transpose(0, 1),
            gains=values.clamp(LEAST_GAIN),
            centres=(centres[:, None] @ turns)[:, 0],
            log_weights=log_weights,
        )

    @classmethod
    def fit(cls, x0: Tensor, x1: Tensor, members: Tensor, eps: float, rough: bool) -> Self:
        """Between rows (n, d) and (m, d), with a branch for each column of x1's `members` (m, k).

        At the optimum each branch is the Gaussian bridge from the rows that take it to its members,
        and is taken by as many. Damped steps solve that, first with one gain for all, where a
        `rough` fit stops. They may not converge if rows must come together: check the `surprise`.
        """
        shares, (mean1, cov1) = members.mean(0), _moments(x1, members)
        log_weights, taken = torch.zeros_like(shares), shares.expand(len(x0), -1)
        gains, centres = torch.zeros_like(cov1).float(), torch.zeros_like(mean1)
        for step in range(SHARED_STEPS + OWN_STEPS * (not rough)):
            (mean0, cov0), own = _moments(x0, taken), step >= SHARED_STEPS
            a, b = (x if own else x.permute(1, 2, 0) @ shares.double() for x in (cov0, cov1))
            gains = gains.lerp(bridge_gain(a, b, eps).float(), DAMPING if own else 1)
            wanted = mean1 - (gains @ mean0[..., None])[..., 0]
            centres = centres.lerp(wanted, DAMPING if step else 1)
            logits = x0 @ centres.T
            if own:
                logits += torch.stack([(x0 @ gain).mul_(x0).sum(1) for gain in gains], 1) / 2
            log_weights, taken = _balanced(logits / eps, shares, log_weights)
        return cls.of(gains, centres, log_weights, eps)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """The drift at x (groups, rows, d) and t (groups, 1, 1)."""
        logits, drifts = self._each(x, t)
        return drifts.mul_(chances(logits)[..., None]).flatten(-2) @ self.turns.flatten(1).T

    def surprise(self, x0: Tensor, x1: Tensor) -> float:
        """KL(true bridge ‖ this one) between the laws of these rows, but for a constant."""
        start = self._each(x0[None], x0.new_zeros(1, 1, 1))[0].logsumexp(-1).mean()
        apart = ((self._turned(x1) - self.centres).square() / self.gains).sum(-1) / self.eps
        finish = (self.log_weights - (apart + self.gains.log().sum(-1)) / 2).logsumexp(-1).mean()
        return float(start - finish)

    def _turned(self, x: Tensor) -> Tensor:
        return (x @ self.turns.flatten(1)).unflatten(-1, self.gains.shape)

    def _each(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Each branch's logit, and its drift along its own axes: see `Potential`."""
        t, r, own = t[..., None], self.centres, self._turned(x)
        phi = torch.addcmul(1 - t, t, self.gains)
        shift = r / phi
        drifts = torch.addcmul(shift, own, (self.gains - 1) / phi)
        constant = self.log_weights - (phi.log() + t / self.eps * shift * r).sum(-1) / 2
        return constant.add(own.mul_(drifts + shift).sum(-1), alpha=0.5 / self.eps), drifts


def _moments(x: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (k, d) and the covariance (k, d, d) of each column's members."""
    weights = members.T.contiguous() / members.sum(0)[:, None]
    means, covariances = weights @ x, []
    for weight, mean in zip(weights, means, strict=True):
        rows = (weight >= 1e-3 * weight.max()).nonzero()[:, 0]
        centred = x.index_select(0, rows).sub_(mean).mul_(weight[rows, None].sqrt())
        covariances.append(centred.T @ centred)
    return means, torch.stack(covariances).double()


def _balanced(logits: Tensor, shares: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """The log weights with which rows take each branch by its share, and their chances (n, k).

    These are Newton's steps, damped while the shares are far off.
    """
    reach = 1 + float((logits - logits.mean(1, keepdim=True)).std())
    for _ in range(BALANCING_STEPS):
        taken = chances(logits + log_weights)
        wanting = shares - taken.mean(0)
        if (miss := float(wanting.abs().sum())) < BALANCED:
            break
        curvature = (taken.mean(0) + miss / reach + 1e-6).diag() - taken.T @ taken / len(taken)
        log_weights = log_weights + torch.linalg.solve(curvature, wanting)
    return log_weights, taken
