"""Problems whose Schrödinger bridge is known, for the reference dX = sqrt(eps) dW."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator
from scipy import stats
from scipy.special import softmax


class Problem(ABC):
    """A source law, and the bridge's conditional law of x1 given x0."""

    name: str
    d: int
    eps: float

    @abstractmethod
    def source(self, n: int, rng: Generator) -> np.ndarray: ...

    @abstractmethod
    def conditional(self, x0: np.ndarray, rng: Generator) -> np.ndarray:
        """One draw of x1 for each row of x0."""

    @abstractmethod
    def moments(self, x0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean (d,) and covariance (d, d) of x1 given one point x0."""

    @abstractmethod
    def drift(self, x: np.ndarray, t: float) -> np.ndarray: ...

    def target(self, n: int, rng: Generator) -> np.ndarray:
        return self.conditional(self.source(n, rng), rng)


def _pick(weights: np.ndarray, rng: Generator) -> np.ndarray:
    """One column index for each row of normalised weights."""
    below = weights.cumsum(1) < rng.random((len(weights), 1))
    return np.minimum(below.sum(1), weights.shape[1] - 1)


class Mixture(Problem):
    """N(0, I/4) under a potential of five Gaussians N(centre, s I) at radius 5.

    This is the recipe of Gushchin et al. 2023 (arXiv 2306.10161), with centres of our own.
    """

    def __init__(self, d: int, eps: float, seed: int) -> None:
        self.name, self.d, self.eps = "mixture", d, eps
        centres = np.random.default_rng([seed, d]).standard_normal((5, d))
        self.centres = 5 * centres / np.linalg.norm(centres, axis=1, keepdims=True)
        self.s = 1 / 16 if eps < 10 else 9 / 40 if d == 2 else 1 / 100
        self.keep = self.s / (self.s + eps)

    def _weights(self, x: np.ndarray, variance: float) -> np.ndarray:
        return softmax(x @ self.centres.T / variance, axis=-1)  # the centres' norms are equal

    def source(self, n: int, rng: Generator) -> np.ndarray:
        return 0.5 * rng.standard_normal((n, self.d))

    def conditional(self, x0: np.ndarray, rng: Generator) -> np.ndarray:
        centres = self.centres[_pick(self._weights(x0, self.s + self.eps), rng)]
        noise = np.sqrt(self.keep * self.eps) * rng.standard_normal(x0.shape)
        return (1 - self.keep) * centres + self.keep * x0 + noise

    def moments(self, x0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self._weights(x0, self.s + self.eps)
        means = (1 - self.keep) * self.centres + self.keep * x0
        between = np.cov(means.T, aweights=weights, ddof=0)
        return weights @ means, between + self.keep * self.eps * np.eye(self.d)

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        variance = self.s + self.eps * (1 - t)
        return self.eps * (self._weights(x, variance) @ self.centres - x) / variance


_GRID = np.linspace(-6, 6, 601)
_CELL = _GRID[1] - _GRID[0]


def _law(kind: int) -> np.ndarray:
    """Masses on the grid of a skewed, heavy-tailed, flat or two-peaked law of spread near 1."""
    density = (
        stats.skewnorm.pdf(_GRID, 6, -1.25, 1.6),
        stats.t.pdf(_GRID, 4, scale=0.75),
        stats.gennorm.pdf(_GRID, 8, scale=1.75),
        stats.norm.pdf(_GRID, -0.9, 0.4) + stats.norm.pdf(_GRID, 0.9, 0.4),
    )[kind] + 1e-12
    return density / density.sum()


class Product(Problem):
    """A rotated stack of one-dimensional bridges, each solved by Sinkhorn on a fine grid."""

    def __init__(self, d: int, eps: float, seed: int) -> None:
        self.name, self.d, self.eps = "product", d, eps
        rng = np.random.default_rng([seed, d])
        self.rotation = stats.ortho_group.rvs(d, random_state=rng)
        kinds = [rng.choice(4, 2, replace=False) for _ in range(d)]
        self.sources = [_law(first) for first, _ in kinds]
        self.potentials = [self._potential(_law(a), _law(b)) for a, b in kinds]

    def _potential(self, p0: np.ndarray, p1: np.ndarray) -> np.ndarray:
        """The log of Sinkhorn's target scaling."""
        import ot

        cost = (_GRID[:, None] - _GRID) ** 2
        _, log = ot.sinkhorn(p0, p1, cost, 2 * self.eps, numItermax=5000, stopThr=1e-7, log=True)
        return np.log(log["v"])

    def _given(self, axis: int, y: np.ndarray, variance: float) -> np.ndarray:
        """Masses of the end on the grid, given positions y with `variance` still to come."""
        return softmax(self.potentials[axis] - (y[:, None] - _GRID) ** 2 / (2 * variance), axis=1)

    def _rows(self, cells: list[np.ndarray], rng: Generator) -> np.ndarray:
        y = _GRID[np.stack(cells, 1)]
        return (y + _CELL * (rng.random(y.shape) - 0.5)) @ self.rotation

    def source(self, n: int, rng: Generator) -> np.ndarray:
        return self._rows([rng.choice(len(_GRID), n, p=p) for p in self.sources], rng)

    def conditional(self, x0: np.ndarray, rng: Generator) -> np.ndarray:
        starts = np.rint((x0 @ self.rotation.T - _GRID[0]) / _CELL).astype(int)
        cells = []
        for axis, start in enumerate(starts.T):
            # Row i's distribution function, raised by i, makes one sorted table for all rows.
            table = self._given(axis, _GRID, self.eps).cumsum(1) + np.arange(len(_GRID))[:, None]
            found = np.searchsorted(table.ravel(), start + rng.random(len(start)))
            cells.append(found % len(_GRID))
        return self._rows(cells, rng)

    def moments(self, x0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = self.rotation @ x0
        masses = np.concatenate([self._given(i, y[i : i + 1], self.eps) for i in range(self.d)])
        mean = masses @ _GRID
        variance = masses @ _GRID**2 - mean**2
        return mean @ self.rotation, self.rotation.T * variance @ self.rotation

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        y = x @ self.rotation.T
        ends = [self._given(i, y[:, i], self.eps * (1 - t)) @ _GRID for i in range(self.d)]
        return (np.stack(ends, 1) - y) @ self.rotation / (1 - t)


class Bends(Problem):
    """A rotated chain in which each coordinate of the end follows a curve of the one before.

    The potential is Π exp(-(y_{i+1} - f_i(y_i))² / 2 s²) on a grid, so the end given the start is
    a Markov chain along the coordinates. The source is a correlated Student's t.
    """

    grid = _GRID[::5]

    def __init__(self, d: int, eps: float, seed: int) -> None:
        self.name, self.d, self.eps = "bends", d, eps
        rng, y = np.random.default_rng([seed, d]), self.grid
        self.rotation, turn = stats.ortho_group.rvs(d, 2, rng)
        self.mixing = rng.uniform(0.5, 1.3, (d, 1)) * turn
        curves = 1.2 * np.sin(rng.uniform(1, 2, (d, 1)) * y + rng.uniform(0, 7, (d, 1)))
        self.links = np.exp(-((y - curves[1:, :, None]) ** 2) / (2 * (0.1 + 1.5 * eps))) + 1e-200

    def _ahead(self, y: np.ndarray, variance: float) -> list[np.ndarray]:
        """For each coordinate, the weight (n, grid) of its value and of all that follows it."""
        weights: list[np.ndarray] = []
        for axis in reversed(range(self.d)):
            own = softmax(-((y[:, axis, None] - self.grid) ** 2) / (2 * variance), axis=1)
            own = own * (weights[0] @ self.links[axis].T) if weights else own
            weights.insert(0, own / own.sum(1, keepdims=True))
        return weights

    def source(self, n: int, rng: Generator) -> np.ndarray:
        return rng.standard_normal((n, self.d)) @ self.mixing / np.sqrt(rng.gamma(6, 1 / 5, (n, 1)))

    def conditional(self, x0: np.ndarray, rng: Generator) -> np.ndarray:
        ends = []
        for part in np.array_split(x0 @ self.rotation.T, len(x0) // 2000 + 1):
            cells: list[np.ndarray] = []
            for axis, ahead in enumerate(self._ahead(part, self.eps)):
                weights = ahead * self.links[axis - 1][cells[-1]] if axis else ahead
                cells.append(_pick(weights / weights.sum(1, keepdims=True), rng))
            ends.append(self.grid[np.stack(cells, 1)])
        return (np.concatenate(ends) + 5 * _CELL * (rng.random(x0.shape) - 0.5)) @ self.rotation

    def moments(self, x0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, *ahead = self._ahead((self.rotation @ x0)[None], self.eps)
        # Row 0 is the law of the current coordinate, and row 1 + i that law weighted by y_i.
        carried, products = first, np.zeros((self.d + 1, self.d))
        for axis in range(self.d):
            if axis:
                step = self.links[axis - 1] * ahead[axis - 1]
                carried = carried @ (step / step.sum(1, keepdims=True))
            carried = np.vstack([carried, carried[0] * self.grid])
            products[: axis + 2, axis] = carried @ self.grid
        mean, square = products[0], products[1:] + np.triu(products[1:], 1).T
        covariance = square - np.outer(mean, mean) + np.eye(self.d) * (5 * _CELL) ** 2 / 12
        return mean @ self.rotation, self.rotation.T @ covariance @ self.rotation

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        y = x @ self.rotation.T
        laws = self._ahead(y, self.eps * (1 - t))
        for axis, link in enumerate(self.links):
            ahead = laws[axis + 1]
            laws[axis + 1] = laws[axis] / (ahead @ link.T) @ link * ahead
        return (np.stack(laws, 1) @ self.grid - y) @ self.rotation / (1 - t)
