"""Choose a law for some rows, by the likelihood of a part of them that is kept aside.

A richer law must beat a simpler one by more than that part's sampling noise.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sbridge.laws.clusters import Clusters
from sbridge.laws.curves import missed_curves
from sbridge.laws.factors import KEEPS, Factors, dependence, log_densities, turned

WIDEST = 256  # values a row
SEARCHED = 10_000  # rows, on which components and factors are first found
COUNTS = (2, 3, 4, 5, 6, 8, 11, 16, 24)
PATIENCE = 3  # counts in a row that gain nothing
LARGEST_MIXTURE = 1.5e8  # multiplications in one step of EM, on a few thousand rows
ERRORS = 1.5  # standard errors by which a richer law must win
LEAST_MISFIT = 0.01
DRAWS = 2000  # from a law, to hold against the rows
MOST_CURVED = 6  # columns in which a smoothed row keeps its values
SHARP_KEEP = 0.7
DECISIVE = 15.0  # a gain in log likelihood that wins even if a few rows make all of it

Law = Clusters | Factors


@dataclass(frozen=True)
class Smoothing:
    """A law, and what choosing it showed.

    `directions` (m, d) are those in which the rows are not Gaussian, each as long as its gain in
    log likelihood. `misfit` is how much log likelihood a row the law's family is seen to leave
    out, or zero if the rows show none. Where the law lacks a curve between some columns, a row
    keeps its own values in those, and `carry` (d, d) regresses all columns on them.
    """

    law: Law
    directions: Tensor
    misfit: float
    carry: Tensor | None = None

    def smooth(self, x: Tensor, rng: Generator) -> Tensor:
        drawn = self.law.smooth(x, rng)
        return drawn if self.carry is None else drawn.addmm(x - drawn, self.carry)

    @property
    def is_whole(self) -> bool:
        """Whether the law holds all that the rows show."""
        return not self.misfit and self.carry is None

    @property
    def is_gaussian(self) -> bool:
        law = self.law
        return isinstance(law, Clusters) and law.frame is not None and law.freedom == math.inf

    @property
    def is_plain(self) -> bool:
        """Whether the rows show little more than one ellipse."""
        law = self.law
        lone = isinstance(law, Clusters) and len(law.means) == 1 and law.keep < SHARP_KEEP
        return lone and self.carry is None

    def moved(self, shift: Tensor) -> Self:
        law = self.law
        if isinstance(law, Clusters):
            return replace(self, law=replace(law, means=law.means + shift))
        return replace(self, law=replace(law, mean=law.mean + shift))

    def arrays(self) -> dict[str, np.ndarray]:
        named = {**asdict(self.law), "directions": self.directions, "misfit": self.misfit}
        named |= {} if self.carry is None else {"carry": self.carry}
        return {name: np.asarray(value, np.float32)[None] for name, value in named.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        named: dict[str, Any] = {
            k: torch.tensor(x[0]) if x.ndim > 1 else x.item() for k, x in arrays.items()
        }
        found = {key: named.pop(key) for key in ("directions", "misfit", "carry") if key in named}
        return cls((Factors if "mixing" in named else Clusters)(**named), **found)


def choose(first: Tensor, aside: Tensor, every: Tensor, rng: Generator) -> Smoothing:
    """Laws are fitted to `first` and compared on `aside`. The winner is fitted to `every` row."""
    found = _likeliest(first, aside, every, rng)
    draws = found.smooth(every[torch.arange(DRAWS) % len(every)], rng)
    gains = missed_curves(every.numpy(), draws.numpy())
    if not (curved := gains > 0).any():
        return found
    directions = torch.cat([found.directions, gains.diag()[curved]])
    if curved.sum() > MOST_CURVED:  # so many values together would give a row away
        return Smoothing(found.law, directions, max(found.misfit, float(gains.max())))
    spread, carry = (
        draws.T.cov() + 1e-6 * torch.eye(len(gains)),
        torch.zeros(len(gains), len(gains)),
    )
    carry[curved] = torch.linalg.solve(spread[curved][:, curved], spread[curved])
    return Smoothing(found.law, directions, found.misfit, carry)


def _likeliest(first: Tensor, aside: Tensor, every: Tensor, rng: Generator) -> Smoothing:
    gaussian = Clusters.fit(first, 1, rng)
    clusters, enough = _best_clusters(first[:SEARCHED], aside[:SEARCHED], gaussian, rng)
    kept = clusters.keeps(first, aside, rng)
    clusters, density = _simplest(kept)

    z, new = (gaussian.whitened(x)[0] for x in (first, aside))
    turn = turned(z[:SEARCHED], torch.eye(z.shape[1]), 30)
    logs = log_densities(z @ turn, new @ turn)
    gains = logs - logs[0]
    which = (gains.mean(1) - gains.std(1) / math.sqrt(len(new))).argmax(0)
    columns = torch.arange(len(which))
    gains = gains[which, :, columns].T
    # Picking among many for each factor gains something by chance alone.
    luck = 2 * (which > 0).sum() / len(new)
    theirs = logs[0].sum(1) + gains.sum(1) - gaussian.roots[0].diagonal().log().sum() - luck
    left_out = float((density - kept[0][1]).mean())  # what the rows add to their mixture
    plain = kept[0][0].log_joint(aside).logsumexp(1) + left_out
    factored = len(first) >= max(4 * len(which), 50) and bool(which.any())
    factored = factored and _simplest([(False, plain), (True, theirs)])[0]

    gaussian = gaussian.refined(every, 1)
    (root,), (mean,), z = gaussian.roots, gaussian.means, gaussian.whitened(every)[0]
    turn = turned(z, turn, 8 if factored else 0)
    directions = torch.nn.functional.normalize(torch.linalg.solve(root.T, turn).T, dim=1)
    directions = directions * gains.mean(0)[:, None]
    if factored:
        y = z @ turn
        misfit = 0.0 if dependence(y) < 3 else LEAST_MISFIT + left_out
        return Smoothing(Factors.of(mean, root @ turn, y, KEEPS[which]), directions, misfit)
    final = clusters.refined(every, 3).sparing(every, rng)
    # Components that overlap are pieces of some other shape, which they only approximate.
    overlap = float(torch.special.entr(final.members(every)).sum(1).mean())
    rough = overlap if overlap > LEAST_MISFIT else LEAST_MISFIT * (not enough)
    return Smoothing(final, directions, left_out + rough)


def _best_clusters(
    x: Tensor, aside: Tensor, gaussian: Clusters, rng: Generator
) -> tuple[Clusters, bool]:
    """The mixture, and whether more components were tried and gained nothing."""
    best, (n, d), failures = _simplest(gaussian.tails(aside)), x.shape, 0
    for count in COUNTS:
        if (
            failures == PATIENCE
            or 3 * count > n
            or count * d * d * (min(n, 3000) + 10 * d) > LARGEST_MIXTURE
        ):
            break
        found = _simplest([best, _simplest(Clusters.fit(x, count, rng).tails(aside))])
        best, failures = found, (failures + 1) * (found is best)
    return best[0], failures > 1


def _simplest[T](candidates: Iterable[tuple[T, Tensor]]) -> tuple[T, Tensor]:
    """Of candidates with their log densities, simplest first, the last that is clearly better."""
    best, *others = candidates
    for other in others:
        gain = other[1] - best[1]
        if gain.sum() > min(ERRORS * float(gain.std()) * math.sqrt(len(gain)), DECISIVE):
            best = other
    return best
