"""The Gaussian bridge that a drift starts from, and the coordinates in which it is diagonal."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sbridge.core.gaussian import bridge_gain, diagonal_gain

LARGEST_ROTATED = 1024  # features; above this a base is diagonal, because rotating costs d² a row
MANY_ROWS, FOLDS = 500, 6  # a feature, from which a covariance is taken as it is
FLAT = 1e-3  # a variance below this counts as none, where the data's is about 1


@dataclass(frozen=True)
class Moments:
    """What a base needs of one end.

    `mean` is (1 + conditions, d): a row's mean is [1, condition] @ mean. `covariance` is about
    that mean, and is (d, d) or only the diagonal (d,).
    """

    mean: Tensor
    covariance: Tensor


def centred(x: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean of rows (n, d) as a linear function of [1, condition], and the rows less it."""
    design = x.new_ones(len(x), 1)
    if condition is not None:
        design = torch.hstack([design, condition])
    gram = design.T.double() @ design.double()
    gram.diagonal()[1:] += 0.01  # one-hot columns add up to the constant one
    mean = torch.linalg.solve(gram, (design.T @ x).double())
    return mean, x - design @ mean.to(x)


def covariance(x: Tensor, full: bool) -> Tensor:
    """Of centred rows (n, d): (d, d) if `full`, and else the diagonal.

    The correlations' axes get the variances that rows show along axes that were
    found without them. Otherwise some would seem empty, which new rows do fill.
    """
    variance = x.square().mean(0, dtype=torch.float64)
    if not full:
        return variance
    found, varying = (x.T @ x).double() / len(x), (variance > 1e-12).nonzero()[:, 0]
    if len(x) >= MANY_ROWS * len(varying) or len(varying) < 2:
        return found
    spread, block = variance[varying].sqrt(), (varying[:, None], varying)
    z, scatter = (x[:, varying] / spread).float(), found[block] / spread.outer(spread) * len(x)
    sizes = [
        (part @ torch.linalg.eigh(scatter.float() - part.T @ part)[1]).square().sum(0).double()
        for part in z.tensor_split(FOLDS)
    ]
    axes = torch.linalg.eigh(scatter)[1]
    steady = axes * _rising(torch.stack(sizes).sum(0)) @ axes.T
    spread = spread / steady.diagonal().sqrt()
    return found.index_put_(block, steady * spread.outer(spread))


def _rising(x: Tensor) -> Tensor:
    """The nearest sequence that never falls: the max over j <= i of the least mean of j..k >= i."""
    sums, places = x.cumsum(0), torch.arange(len(x), device=x.device)
    means = (sums - (sums - x)[:, None]) / (places - places[:, None] + 1).clamp(min=1)
    return means.flip(1).cummin(1)[0].flip(1).triu().amax(0)


class GaussianBase(nn.Module):
    """In the basis, with each end's mean removed, x1 | x0 ~ N(gain x0, eps gain) by coordinate.

    Rotation leaves Brownian motion as it is, so a drift can live in these coordinates.
    """

    basis: Tensor | None
    mean0: Tensor
    mean1: Tensor
    var0: Tensor
    var1: Tensor
    gain: Tensor
    carry: Tensor
    cross: Tensor | None  # (d, d): what a known start's other coordinates add to `carry`

    def __init__(self, size: int, conditions: int, rotated: bool) -> None:
        super().__init__()
        self.register_buffer("basis", torch.eye(size) if rotated else None)
        self.register_buffer("cross", None)
        for name in ("mean0", "mean1"):
            self.register_buffer(name, torch.zeros(1 + conditions, size))
        for name in ("var0", "var1", "gain", "carry"):
            self.register_buffer(name, torch.ones(size))

    def fit(self, start: Moments, finish: Moments, eps: float, carry: Tensor | None = None) -> None:
        """With `carry`, the start is known and moves the finish's mean by carry * start."""
        cov0, cov1 = start.covariance, finish.covariance
        values = {"mean0": start.mean, "mean1": finish.mean}
        if carry is not None:
            cov0, values["carry"] = torch.zeros_like(cov0), carry
        # With no noise, a direction in which the start is flat would be stretched without bound.
        ridge = max(FLAT - eps, 0)
        if self.basis is not None:
            pad = ridge * torch.eye(len(cov0)).to(cov0)
            gain = bridge_gain(cov0 + pad, cov1 + pad, eps)
            # NumPy picks the same signs whatever the device, and so the same first weights.
            basis = values["basis"] = gain.new_tensor(np.linalg.eigh(gain.cpu().numpy())[1])
            cov0, cov1 = ((basis * (cov @ basis)).sum(0).clip(0) for cov in (cov0, cov1))
        gain = diagonal_gain(cov0 + ridge, cov1 + ridge, eps).clip(1e-6)
        values |= {"var0": cov0, "var1": cov1, "gain": gain}
        for name, value in values.items():
            getattr(self, name).copy_(value)

    def means(self, condition: Tensor | None, origin: Tensor | None) -> tuple[Tensor, Tensor]:
        """The means of the start and of the finish, for each row or for all."""
        mean0, mean1 = (
            mean[0] if condition is None else mean[0] + condition @ mean[1:]
            for mean in (self.mean0, self.mean1)
        )
        if origin is None:
            return mean0, mean1
        return origin, mean1 + self.carried(origin - mean0)

    def carried(self, origin: Tensor) -> Tensor:
        own = self.carry * origin
        return own if self.cross is None else own.addmm_(origin, self.cross)

    def rotate(self, x: Tensor) -> Tensor:
        return x if self.basis is None else x @ self.basis

    def unrotate(self, y: Tensor) -> Tensor:
        return y if self.basis is None else y @ self.basis.T

    def stretch(self, t: Tensor | float) -> Tensor:
        """E[yt | y0] = stretch y0."""
        return 1 - t + t * self.gain

    def slope(self, t: Tensor | float) -> Tensor:
        """The base's drift is slope y."""
        return (self.gain - 1) / self.stretch(t)

    def variance(self, t: Tensor, eps: float) -> Tensor:
        stretch = self.stretch(t)
        return stretch * (stretch * self.var0 + eps * t) + FLAT
