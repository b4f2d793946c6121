"""A mixture of Student's t components, in which a row may keep a share of its own place."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.core.base import covariance
from sbridge.core.couplings import draw_partners
from sbridge.core.mixture import chances
from sbridge.laws.covariance import FLOOR, has_factors, pooled, shrunk

LLOYD_STEPS, EM_STEPS, SEEDS_TRIED = 8, 4, 8
MOST_CENTRES, PIECE_VALUES = 4000, 2**17
TOUCHING = 0.03  # of the smaller one's rows, that two components of one island have in common
FREEDOMS = (math.inf, 50.0, 20.0, 12.0, 8.0, 5.0)
KEEPS = (0.0, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True)
class Clusters:
    """Component k has `shares[k]`, `means[k]` and the covariance `roots[k] @ roots[k].T`.

    A row x of component k is smoothed to mean + keep (x - mean) + √(1 - keep²) noise, which leaves
    the component's moments as they are. At keep 0 that draws from the mixture, and at 1 it is x.
    A row whose squared distance from its component is over `reach` stays as it is.
    """

    shares: Tensor
    means: Tensor
    roots: Tensor
    freedom: float = math.inf
    keep: float = 0.0
    reach: float = math.inf

    @classmethod
    def of(cls, x: Tensor, members: Tensor) -> Self:
        """From rows (n, d) and their weights (n, k) in each component.

        Each covariance is shrunk towards the pooled one at its own size.
        """
        members = members[:, members.sum(0) > 0.5]
        counts, d = members.sum(0), x.shape[1]
        means, scatters = members.T @ x / counts[:, None], []
        for weights, mean in zip(members.T, means, strict=True):
            rows = (weights > 1e-3).nonzero()[:, 0]
            centred = x.index_select(0, rows).sub_(mean).mul_(weights[rows, None].sqrt()).double()
            scatters.append(centred.T @ centred)
        scatter, free = torch.stack(scatters), (counts.double() - 1).clamp(1e-3)
        if len(counts) == 1 and has_factors(scatter[0], len(x)):
            covariances = covariance(x - means, full=True)[None] + FLOOR * torch.eye(d)
        else:
            covariances = pooled(scatter.sum(0), float(free.sum()))[None]
        if len(counts) > 1:
            sizes = ((scatter * covariances.inverse()).sum((1, 2)) + 4) / (free * d + 4)
            covariances = shrunk(scatter, free, sizes[:, None, None] * covariances)
        return cls(counts / counts.sum(), means, torch.linalg.cholesky(covariances).float())

    @classmethod
    def fit(cls, x: Tensor, count: int, rng: Generator) -> Self:
        """Greedy k-means++ and Lloyd's steps, then EM."""
        centres, nearest = x[:1], (x - x[0]).square().sum(1)
        for _ in range(count - 1):
            tried = x[_pick(nearest.expand(SEEDS_TRIED, -1), rng)]
            after = torch.cdist(tried, x).square().minimum(nearest)
            best = after.sum(1).argmin()
            centres, nearest = torch.cat([centres, tried[best, None]]), after[best]
        for _ in range(LLOYD_STEPS):
            members = torch.eye(count)[torch.cdist(x, centres).argmin(1)]
            centres = members.T @ x / members.sum(0).clamp(1)[:, None]
        return cls.of(x, members).refined(x, EM_STEPS * (count > 1))

    def refined(self, x: Tensor, steps: int) -> Self:
        found = self
        for _ in range(steps if len(self.means) > 1 else min(steps, 1)):
            found = replace(self.of(x, found.members(x)), freedom=self.freedom, keep=self.keep)
        return found

    def whitened(self, x: Tensor) -> Tensor:
        """(k, n, d)."""
        return (x - self.means[:, None]) @ self._whitening

    def squares(self, x: Tensor) -> Tensor:
        """(k, n): the squared lengths of `whitened`, in pieces that stay in the cache."""
        pieces = x.split(max(PIECE_VALUES // self.means.numel(), 64))
        return torch.cat([self.whitened(piece).square_().sum(2) for piece in pieces], 1)

    @cached_property
    def _whitening(self) -> Tensor:
        eye = torch.eye(self.means.shape[1])
        return torch.linalg.solve_triangular(self.roots.mT, eye, upper=True)

    def log_joint(self, x: Tensor) -> Tensor:
        """(n, k)."""
        return self._log_joint(self.squares(x)).T

    def members(self, x: Tensor) -> Tensor:
        """Each row's share (n, k) in each component."""
        return chances(self.log_joint(x))

    def tails(self, new: Tensor) -> list[tuple[Self, Tensor]]:
        """This mixture with each of FREEDOMS, and its log densities at rows `new`."""
        squares = self.squares(new)
        tried = (replace(self, freedom=freedom) for freedom in FREEDOMS)
        return [(each, each._log_joint(squares).logsumexp(0)) for each in tried]

    def keeps(self, x: Tensor, new: Tensor, rng: Generator) -> list[tuple[Self, Tensor]]:
        """This mixture with each of KEEPS, and the log densities at `new` of rows x smoothed."""
        x, new = x[:MOST_CENTRES], new[: MOST_CENTRES // 4]
        labels, d = _pick(self.members(x), rng), x.shape[1]
        own, theirs = self.whitened(x)[labels, torch.arange(len(x))], self.whitened(new)
        products = x.new_empty(len(x), len(new))
        for k, rows in enumerate(theirs):
            products[labels == k] = own[labels == k] @ rows.T
        squares, sizes = theirs.square().sum(2)[labels], own.square().sum(1, keepdim=True)
        found = [(self, self.log_joint(new).logsumexp(1))]
        for keep in KEEPS[1:]:
            left = 1 - keep**2
            apart = (squares - 2 * keep * products + keep**2 * sizes).clamp_(0) / left
            kernels = self._log_kernel(apart) - self._volumes()[labels]
            density = kernels.logsumexp(0) - d / 2 * math.log(left) - math.log(len(x))
            if density.mean() < found[-1][1].mean():
                break
            found.append((replace(self, keep=keep), density))
        return found

    def smooth(self, x: Tensor, rng: Generator) -> Tensor:
        squares = self.squares(x)
        k, noise = _pick(chances(self._log_joint(squares).T), rng), self._noise(x.shape, rng)
        for index, root in enumerate(self.roots):
            noise[k == index] @= root.T
        moved = self.means[k].lerp(x, self.keep) + math.sqrt(1 - self.keep**2) * noise
        return torch.where(squares.amin(0)[:, None] > self.reach, x, moved)

    def sparing(self, x: Tensor, rng: Generator) -> Self:
        """Spare any of rows x that it would hardly ever draw, such as a type with three cells.

        Around a single component, far rows that have no neighbour are only its tails.
        """
        n, d, f = 50 * len(x), x.shape[1], self.freedom
        squares = rng.chisquare(d, n) * (1 if f == math.inf else (f - 2) / rng.chisquare(f, n))
        reach = float(squares.max())
        far = self.whitened(x[self.squares(x).amin(0) > reach])[0]
        found = len(far) > 0 if len(self.means) > 1 else (torch.pdist(far).square() < reach).any()
        return replace(self, reach=reach) if found else self

    def islands(self, x: Tensor) -> Tensor:
        """The share (n, islands) of each of rows x in each group of components that touch."""
        members = self.members(x)
        sizes = members.sum(0)
        joined = (members.T @ members > TOUCHING * sizes.minimum(sizes[:, None])).float()
        reached = (joined + torch.eye(len(sizes))).double().matrix_power(len(sizes)) > 0
        members = members @ reached.float().unique(dim=1)
        return members[:, members.sum(0) > 1]

    @property
    def frame(self) -> tuple[Tensor, Tensor] | None:
        """The mean and a root of the covariance, if `shaped` can make this law from normal rows."""
        simple = (len(self.means), self.keep, self.reach) == (1, 0, math.inf)
        return (self.means[0], self.roots[0]) if simple else None

    def shaped(self, z: Tensor, rng: Generator) -> Tensor:
        """Standard normal rows, stretched along their radii to this law's white form."""
        radii, wanted = z.norm(dim=1), self._noise(z.shape, rng).norm(dim=1).sort()[0]
        return z * (wanted[radii.argsort().argsort()] / radii)[:, None]

    def _noise(self, shape: torch.Size, rng: Generator) -> Tensor:
        z, f = torch.from_numpy(rng.standard_normal(shape, "float32")), self.freedom
        return (
            z if f == math.inf else z * z.new_tensor((f - 2) / rng.chisquare(f, (len(z), 1))) ** 0.5
        )

    def _volumes(self) -> Tensor:
        return self.roots.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)

    def _log_joint(self, squares: Tensor) -> Tensor:
        return self._log_kernel(squares) - self._volumes() + self.shares.log()[:, None]

    def _log_kernel(self, squares: Tensor) -> Tensor:
        """Of Student's t with unit covariance."""
        d, f = self.means.shape[1], self.freedom
        if f == math.inf:
            return -squares / 2 - d / 2 * math.log(2 * math.pi)
        top = math.lgamma((f + d) / 2) - math.lgamma(f / 2) - d / 2 * math.log((f - 2) * math.pi)
        return top - (f + d) / 2 * (squares / (f - 2)).log1p()


def _pick(weights: Tensor, rng: Generator) -> Tensor:
    return draw_partners(weights, torch.from_numpy(rng.random(len(weights), "float32")))
