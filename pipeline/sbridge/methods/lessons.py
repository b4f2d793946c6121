"""Lessons, and the generations of pairs that they read."""

from dataclasses import dataclass

from sbridge.core.direction import Direction
from sbridge.methods.recipe import Recipe


@dataclass(frozen=True)
class Generation:
    """A set of shards of pairs.

    `kind` is "simulated", by `direction` with the weights of `version`, or a coupling's name.
    """

    kind: str
    serial: int
    shards: int
    rows: int
    direction: Direction | None = None
    version: int | None = None

    @property
    def name(self) -> str:
        return "-".join(filter(None, (f"{self.serial:06d}", self.kind, self.direction)))


@dataclass(frozen=True)
class Lesson:
    """Fit one direction to `pairs`, with a share of each batch from a pool of real OT pairs.

    A share of None is steered by how far simulations miss the marginals: see `engine.anchor`.
    """

    direction: Direction
    pairs: Generation
    pool: tuple[Generation, ...] = ()
    share: float | None = 0.0


Lessons = tuple[Lesson, ...]
Pool = tuple[Generation, ...]


def fresh(
    recipe: Recipe, kind: str, serial: int, way: Direction | None = None, version: int | None = None
) -> Generation:
    return Generation(kind, serial, recipe.coupling.shards, recipe.coupling.shard, way, version)
