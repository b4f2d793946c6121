"""First couplings: how real rows are paired before any drift simulates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator

from sbridge.core.couplings import draw_partners, entropic_plan, squared_distances
from sbridge.core.direction import Direction
from sbridge.data.rows import Rows, noise_like
from sbridge.methods.lessons import Generation, Lesson, Lessons, Pool, fresh
from sbridge.methods.recipe import Recipe

CONDITION_WEIGHT = 100.0  # per feature, of the squared distance between condition vectors in OT
GUIDES = 2048  # known pairs that one block's rows choose among

Pairs = tuple[Rows, Rows]


class Real(Protocol):
    """The rows of a run: see `engine.rows`."""

    labelled: bool

    def available(self, end: str) -> float: ...
    def copula(self, n: int, rng: Generator) -> Pairs: ...
    def draw(self, end: str, n: int, rng: Generator) -> Rows: ...
    def partners(self, rows: Rows, end: str, rng: Generator) -> Pairs: ...
    def unpaired(self, turn: int, n: int, rng: Generator) -> Pairs: ...
    def paired(self, n: int, rng: Generator) -> Pairs: ...
    def known(self, n: int, rng: Generator) -> Pairs: ...
    def inherited(self, direction: Direction, n: int, rng: Generator) -> Pairs: ...


class Order(NamedTuple):
    """A shard to make: `n` pairs, as the (start, finish) of `direction`."""

    real: Real
    recipe: Recipe
    eps: float
    generation: Generation
    shard: int
    direction: Direction
    n: int
    rng: Generator


Teacher = Callable[[Recipe, int, Pool, int], Lessons]  # of a version, the pool, the warm-up's end


def _both_ways(
    name: str, made_by: Callable[[Direction], Direction | None] = lambda _: None
) -> Teacher:
    return lambda recipe, version, *_: tuple(
        Lesson(way, fresh(recipe, name, version, made_by(way))) for way in recipe.directions
    )


@dataclass(frozen=True)
class Coupling:
    """`pairs` makes a shard. By default both directions learn from one generation a round."""

    name: str
    pairs: Callable[[Order], Pairs]
    teacher: Teacher | None = None
    reads: tuple[str, ...] = ()

    @property
    def lessons(self) -> Teacher:
        return self.teacher or _both_ways(self.name)


def _independent(order: Order) -> Pairs:
    start, finish = order.direction.ends
    return order.real.partners(order.real.draw(start, order.n, order.rng), finish, order.rng)


def _reference(order: Order) -> Pairs:
    rows = order.real.draw(order.direction.ends[0], order.n, order.rng)
    noise = math.sqrt(order.eps) * noise_like(rows, order.rng).values
    return rows, rows.holding(rows.values + noise)


def _reference_lessons(recipe: Recipe, version: int, *_: object) -> Lessons:
    return (Lesson(Direction.BACKWARD, fresh(recipe, REFERENCE.name, version, Direction.FORWARD)),)


def _taught_by(way: Direction) -> Coupling:
    """The other direction alone learns, from the simulations of one that is never trained."""

    def lessons(recipe: Recipe, version: int, *_: object) -> Lessons:
        pairs = fresh(recipe, "simulated", version, way, max(version - 2, 0))
        return (Lesson(way.opposite, pairs),)

    return Coupling(f"taught-by-{way}", _independent, lessons)


def _noise(order: Order) -> Pairs:
    rows = order.real.draw(order.direction.ends[1], order.n, order.rng)
    return noise_like(rows, order.rng), rows


def _ot_lessons(recipe: Recipe, version: int, pool: Pool, warm: int) -> Lessons:
    if not pool:
        return _both_ways(OT.name)(recipe, version, pool, warm)
    # OT pairs are dear, so independent ones fill the batch until the pool has grown.
    pairs, share = fresh(recipe, INDEPENDENT.name, version), min((version - 1) / warm * 2, 1)
    return tuple(Lesson(way, pairs, pool[: version - 1], share) for way in recipe.directions)


def _transported(order: Order, aim: Callable[[Rows], Rows] = lambda rows: rows) -> Pairs:
    """Entropic OT on blocks of rows. `aim` says where source rows count as standing."""
    real, generation, rng = order.real, order.generation, order.rng
    block = int(min(order.recipe.coupling.block, *map(real.available, order.direction.ends)))
    count, pairs = math.ceil(order.n / block), []
    first = ((generation.serial - 1) * generation.shards + order.shard) * count
    for turn in range(first, first + count):
        source, target = real.unpaired(turn, block, rng)
        cost, groups, chosen = (
            _cost(aim(source), target),
            np.zeros(block, int),
            np.empty(block, int),
        )
        if source.condition is not None and np.all(source.condition == target.condition):
            # Sinkhorn lets a little mass cross any cost, so conditions that repeat are kept apart.
            values, which = np.unique(source.condition, axis=0, return_inverse=True)
            groups = which if real.labelled or len(values) <= block // 4 else groups
        for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
            plan = entropic_plan(cost if len(rows) == block else cost[rows][:, rows], order.eps)
            chosen[rows] = rows[draw_partners(plan, torch.tensor(rng.random(len(rows)))).numpy()]
        pairs.append((source, target[chosen]))
    x0, x1 = (Rows.join(side)[: order.n] for side in zip(*pairs, strict=True))
    return x0, x1


def _guided(order: Order) -> Pairs:
    """Each row aims to keep its offset from its nearest known pair (y0, y1)."""

    def aim(rows: Rows) -> Rows:
        y0, y1 = order.real.known(GUIDES, order.rng)
        return rows.holding(
            rows.values + (y1.values - y0.values)[_cost(rows, y0).argmin(1).numpy()]
        )

    return _transported(order, aim)


def _cost(first: Rows, second: Rows) -> torch.Tensor:
    """Squared distances, in which unlike conditions are far apart."""
    cost = squared_distances(torch.tensor(first.values), torch.tensor(second.values))
    if first.condition is not None:
        apart = squared_distances(torch.tensor(first.condition), torch.tensor(second.condition))
        cost += CONDITION_WEIGHT * first.values[0].size * apart
    return cost


INDEPENDENT = Coupling("independent", _independent)
OT = Coupling("ot", _transported, _ot_lessons, ("coupling.block",))
GUIDED = Coupling("guided", _guided, reads=("coupling.block",))
COPULA = Coupling("copula", lambda order: order.real.copula(order.n, order.rng))
TAUGHT = {way: _taught_by(way) for way in Direction}
PAIRED = Coupling("paired", lambda order: order.real.paired(order.n, order.rng))
REFERENCE = Coupling("reference", _reference, _reference_lessons)
NOISE = Coupling("noise", _noise, _both_ways("noise", lambda way: way))
INHERITED = Coupling(
    "inherited",
    lambda order: order.real.inherited(order.direction, order.n, order.rng),
    _both_ways("inherited", lambda way: way.opposite),
)
