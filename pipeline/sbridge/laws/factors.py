"""Independent factors: a linear mix of one-dimensional laws, each a smoothed sample."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from numpy.random import Generator
from torch import Tensor

KEEPS = torch.tensor([0.0, 0.7, 0.85, 0.92, 0.96, 0.98, 0.99, 0.997])
CELL = 0.05
GRID = CELL * torch.arange(-200, 201)
MOST_QUANTILES = 4096


@dataclass(frozen=True)
class Factors:
    """x = mean + mixing y. Factor j is keeps[j] of a draw from values[:, j], and else normal."""

    mean: Tensor
    mixing: Tensor
    values: Tensor
    keeps: Tensor

    @classmethod
    def of(cls, mean: Tensor, mixing: Tensor, y: Tensor, keeps: Tensor) -> Factors:
        """From the rows' factors y (n, d)."""
        count = min(len(y), MOST_QUANTILES)
        values = y.sort(0)[0][((torch.arange(count) + 0.5) * len(y) / count).long()]
        return cls(mean, mixing, (values - values.mean(0)) / (values.std(0) + 1e-6), keeps)

    def smooth(self, x: Tensor, rng: Generator) -> Tensor:
        return self.mean + self._draw(len(x), rng) @ self.mixing.T

    @property
    def frame(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.mixing

    def shaped(self, z: Tensor, rng: Generator) -> Tensor:
        """Standard normal rows, with each column mapped by rank onto its factor's law."""
        shaped, z = self.keeps > 0, z.clone()
        wanted = self._draw(len(z), rng).T[shaped].sort(1)[0]
        z.T[shaped] = torch.empty_like(wanted).scatter_(1, z.T[shaped].argsort(1), wanted)
        return z

    def _draw(self, n: int, rng: Generator) -> Tensor:
        shape = (n, len(self.mean))
        kept = self.values.gather(0, torch.from_numpy(rng.integers(len(self.values), size=shape)))
        noise = torch.from_numpy(rng.standard_normal(shape, "float32"))
        return self.keeps * kept + (1 - self.keeps**2).sqrt() * noise


def turned(z: Tensor, turn: Tensor, steps: int) -> Tensor:
    """A rotation that makes the columns of white rows z (n, d) @ turn more independent.

    These are FastICA's fixed-point steps (Hyvärinen 1999). Each column's contrast is its own
    score, estimated by score matching on an odd and an even function, less its linear part.
    """
    for _ in range(steps):
        y = turn.T @ z.T
        tanh, soft = y.tanh(), 1 - y.tanh().square()
        basis = torch.stack([tanh, y * tanh], 1)
        slopes = torch.stack([soft.mean(1), (tanh + y * soft).mean(1)], 1)
        linear = (basis @ y[..., None])[..., 0] / (y.square().sum(1, keepdim=True) + 1e-6)
        basis -= basis.mean(2, keepdim=True) + linear[..., None] * y[:, None]
        slopes -= linear
        weights = torch.linalg.solve((basis @ basis.mT + torch.eye(2)) / len(z), slopes)
        score = (weights[:, None] @ basis)[:, 0]
        left, _, right = torch.linalg.svd(turn * (weights * slopes).sum(1) - (score @ z).T / len(z))
        turn = left @ right
    return turn


@cache
def _kernels() -> Tensor:
    """(keeps, cells, cells): the density of a smoothed value on GRID, from each cell of it."""
    keep = KEEPS[1:, None, None]
    kernel = (-(GRID - keep * GRID[:, None]).square() / (2 - 2 * keep**2)).clamp(-30).exp()
    return kernel / (2 * math.pi * (1 - keep**2)).sqrt()


def log_densities(y: Tensor, new: Tensor) -> Tensor:
    """(keeps, m, d): at rows `new`, of each column of y smoothed with each of KEEPS."""
    cells, new_cells = (torch.bucketize(each, GRID[1:] - CELL / 2).T for each in (y, new))
    masses = torch.zeros(y.shape[1], len(GRID)).scatter_add_(1, cells, torch.ones(cells.shape))
    density = masses @ _kernels()
    density += 1 / (math.pi * (1 + GRID**2))  # one row's worth, for a row beyond all the others
    found = (density / (len(y) + 1)).log().gather(2, new_cells.expand(len(density), -1, -1)).mT
    return torch.cat([-(new[None].square() + math.log(2 * math.pi)) / 2, found])


def dependence(y: Tensor) -> float:
    """How far the factors (n, d) are from independent, in standard errors.

    It sums squared correlations between the factors' ranks and magnitudes, of which sampling
    noise gives 1/n each.
    """
    n, d = y.shape
    ranks = (y.argsort(0).argsort(0) + 0.5) / n
    waves = torch.cat([torch.cos(math.pi * k * ranks) for k in (2, 1)], 1) * math.sqrt(2)
    others = 1 - torch.eye(d)
    cells = torch.cat([others.triu(), others], 1)
    squares = (waves[:, :d].T @ waves).square() / n
    return float(((squares - 1) * cells).sum() / (2 * cells.sum() + 1).sqrt())
