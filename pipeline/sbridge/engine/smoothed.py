"""The rows that training sees: real ones, and draws from a law that was chosen for each end.

A network that meets the same few rows again and again learns their accidents. Fresh draws never
repeat, so no length of training can memorise them.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from sbridge.core.base import centred
from sbridge.core.direction import Direction
from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.engine.rows import RealRows
from sbridge.laws.choice import Smoothing, choose
from sbridge.laws.copula import copula_pairs
from sbridge.laws.linear import follows_a_line
from sbridge.laws.sharing import alike
from sbridge.plan.problem import Problem
from sbridge.storage.run import Run

MOST_ROWS, MOST_VALUES = 10_000, 2**20  # of an end that is not large
GLANCE = 4000  # rows
MOST_GROUPS, SMALLEST_GROUP, SMALL_CLASS = 32, 8, 100
HALF_REAL = 40  # the misfit over all rows at which half the draws are real ones

Key = tuple[float, ...]


class Smoother(NamedTuple):
    smoothing: Smoothing
    share: float  # of the draws


def fit_laws(run: Run, problem: Problem) -> None:
    """Write "data-law-END": a shard for each condition, if those are few, and a note of them."""
    if problem.recipe.smoothing:
        real, ends = RealRows(run, problem), list(problem.inputs)
        with ThreadPoolExecutor() as threads:
            found = dict(zip(ends, threads.map(partial(_laws, real, problem), ends), strict=True))
        if not _share(real, problem, found):
            for end in ends:
                _share(real, problem, {end: found[end]})
        listed = {}
        for end, laws in found.items():
            listed[end] = [(key, share) for key, (_, share) in laws.items()]
            for index, (law, _) in enumerate(laws.values()):
                run.shards.write(f"data-law-{end}", index, law.arrays(), {})
        run.note("laws", listed)


def _laws(real: RealRows, problem: Problem, end: str) -> dict[Key, Smoother]:
    """A large end is smoothed only if a glance, and then all its rows, show it to be simple."""
    rng, count = numpy_stream(problem.recipe.seed, "law", end), real.count(end)
    values, strength = count * problem.bridged.width, problem.recipe.smoothing
    if count > GLANCE and (count > MOST_ROWS or values > MOST_VALUES):
        glance = _chosen(real.stored(end, GLANCE, rng), 0, rng)
        simple = all(each.law.frame and each.is_whole for each, _ in glance.values())
        if not (glance and simple) or values > 8 * MOST_VALUES:
            return glance
    return _chosen(real.stored(end, count, rng), strength, rng)


def _chosen(rows: Rows, strength: float, rng: Generator) -> dict[Key, Smoother]:
    laws = {}
    groups = _groups(rows)
    for key, which in groups if len(groups) <= MOST_GROUPS else ():
        if len(which) >= SMALLEST_GROUP:
            aside = _aside(rows.values[which])
            first, second, every = (
                torch.from_numpy(rows[part].resampled(rng).values).flatten(1)
                for part in (which[~aside], which[aside], which)
            )
            found = choose(first, second, every, rng)
            # The law's bias is weighed against the rows' noise, which falls as their number.
            share = 1 / (1 + len(which) * found.misfit / HALF_REAL)
            laws[key] = Smoother(found, strength * share)
    return laws


def _share(real: RealRows, problem: Problem, laws: dict[str, dict[Key, Smoother]]) -> bool:
    """Give these ends' groups one law about their own means, unless they are seen to differ.

    Separate laws would each have their own accidents, and the bridge would move rows between those.
    """
    rng = numpy_stream(problem.recipe.seed, "shared law", *laws)
    if sum(map(len, laws.values())) < 2 or any(real.count(end) > GLANCE for end in laws):
        return False
    groups = {}
    for end in laws:
        rows = real.stored(end, real.count(end), rng)
        for key, which in _groups(rows):
            if key in laws[end]:
                groups[end, key] = torch.from_numpy(rows[which].resampled(rng).values).flatten(1)
    # A search finds shapes that the test would miss. In a small class it finds mostly chance.
    small = SMALL_CLASS * bool(problem.schema.condition_width)
    if not all(
        laws[end][key].smoothing.is_plain or len(x) < small for (end, key), x in groups.items()
    ):
        return False
    means = {name: x.mean(0) for name, x in groups.items()}
    left = [(x - means[name]) * math.sqrt(len(x) / (len(x) - 1)) for name, x in groups.items()]
    if not alike(left, rng):
        return False
    pooled = Rows(rng.permutation(torch.cat(left).numpy()))
    law, share = _chosen(pooled, problem.recipe.smoothing, rng)[()]
    for (end, key), mean in means.items():
        laws[end][key] = Smoother(law.moved(mean), share)
    return True


def is_linear_gaussian(real: RealRows, problem: Problem, end: str) -> bool:
    """Whether an end is one Gaussian about a mean that is linear in the condition."""
    rng = numpy_stream(problem.recipe.seed, "line", end)
    rows = real.stored(end, min(real.count(end), MOST_ROWS), rng).resampled(rng)
    x, condition = torch.from_numpy(rows.values).flatten(1), torch.tensor(rows.condition)
    if len(x) < 4 * (SMALLEST_GROUP + condition.shape[1]) or not follows_a_line(x, condition):
        return False
    found = _chosen(Rows(centred(x, condition)[1].numpy()), 1, rng)[()]
    return found.smoothing.is_gaussian and found.smoothing.is_whole


def _aside(x: np.ndarray) -> np.ndarray:
    """A quarter of the rows, with their copies, which would make memorising look right."""
    _, firsts, kinds, counts = np.unique(x.reshape(len(x), -1), True, True, True, axis=0)
    if counts.max() > len(x) / 20:  # so common a row is a feature of the law
        return np.arange(len(x)) < max(len(x) // 4, 3)
    return firsts[kinds] < np.sort(firsts)[max(len(firsts) // 4, 3)]


def _groups(rows: Rows) -> list[tuple[Key, np.ndarray]]:
    """Each distinct condition, and the rows that have it."""
    if rows.condition is None:
        return [((), np.arange(len(rows)))]
    keys, which, counts = np.unique(rows.condition, False, True, True, axis=0)
    members = np.split(np.argsort(which, kind="stable"), np.cumsum(counts)[:-1])
    return list(zip(map(tuple, keys.tolist()), members, strict=True))


class SmoothedRows(RealRows):
    @cached_property
    def laws(self) -> dict[str, dict[Key, Smoother]]:
        """For each end, those of its conditions that have one."""
        listed = self._run.notes("laws").get("laws", {})
        return {
            end: {
                tuple(key): Smoother(
                    Smoothing.from_arrays(self._cached(f"data-law-{end}", i)), share
                )
                for i, (key, share) in enumerate(listed.get(end, ()))
            }
            for end in Direction.FORWARD.ends
        }

    def whole_laws(self) -> list[Smoothing]:
        """Both ends' laws, if all draws come from those two, and else none."""
        found = [each[()] for each in self.laws.values() if () in each]
        whole = [each for each, share in found if share == 1 and each.is_whole]
        return whole * (len(whole) == 2)

    def is_one_gaussian(self, end: str) -> bool:
        """Whether all of an end's draws come from Gaussians that differ only in their means."""
        found = self.laws[end].values()
        if not all(law.is_gaussian and law.is_whole and share == 1 for law, share in found):
            return False
        return len({law.arrays()["roots"].tobytes() for law, _ in found}) == 1

    def directions(self) -> torch.Tensor:
        """Those of all the laws."""
        found = [law.directions for laws in self.laws.values() for law, _ in laws.values()]
        return torch.cat([torch.empty(0, self._problem.bridged.width), *found])

    def available(self, end: str) -> float:
        shares = {each.share for each in self.laws[end].values()}
        return math.inf if shares == {1} else self.count(end)

    def copula(self, n: int, rng: Generator) -> tuple[Rows, Rows]:
        source, target = (each.law for each in self.whole_laws())
        pairs = copula_pairs(source, target, self._problem.interpolant.eps, n, rng)
        x0, x1 = (Rows(x.numpy().reshape(n, *self._problem.bridged.shape)) for x in pairs)
        return x0, x1

    def _seen(self, rows: Rows, end: str, rng: Generator) -> Rows:
        laws = {key: each for key, each in self.laws[end].items() if each.share}
        if not laws:
            return rows
        values = rows.values.reshape(len(rows), -1).copy()
        for key, members in _groups(rows):
            if key in laws and len(some := members[rng.random(len(members)) < laws[key].share]):
                smoothing = laws[key].smoothing
                values[some] = smoothing.smooth(torch.from_numpy(values[some]), rng).numpy()
        return rows.holding(values.reshape(rows.values.shape))
