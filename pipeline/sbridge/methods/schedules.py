"""Schedules: which direction learns from whose simulations, after the first coupling."""

from collections.abc import Callable
from dataclasses import dataclass

from sbridge.core.direction import Direction
from sbridge.methods.lessons import Lesson, Lessons, Pool, fresh
from sbridge.methods.recipe import Recipe


@dataclass(frozen=True)
class Schedule:
    """`lessons` gives those of some consecutive versions; with None, nothing iterates.

    A `coupled` schedule teaches each direction with the other, and so leads to the Schrödinger
    bridge. `ways` is how many directions' steps one lesson takes.
    """

    lessons: Callable[[Recipe, range, Pool], list[Lessons]] | None = None
    reads: tuple[str, ...] = ()
    coupled: bool = False
    ways: int = 1


def _from_opposite(recipe: Recipe, way: Direction, serial: int, teacher: int, pool: Pool) -> Lesson:
    pairs = fresh(recipe, "simulated", serial, way.opposite, teacher)
    return Lesson(way, pairs, pool, None if pool else 0.0)


def _bm2(recipe: Recipe, versions: range, pool: Pool) -> list[Lessons]:
    """BM²: every round fits each direction to the other's recent simulations."""
    oldest = versions.start - 1  # a finished run that is extended has kept no earlier weights
    return [
        tuple(
            _from_opposite(
                recipe, way, version, max(version - 1 - recipe.coupling.lag, oldest), pool
            )
            for way in Direction
        )
        for version in versions
    ]


def _phases(recipe: Recipe, versions: range) -> list[range]:
    count = min(recipe.coupling.phases, len(versions))
    return [
        versions[i * len(versions) // count : (i + 1) * len(versions) // count]
        for i in range(count)
    ]


def _imf(recipe: Recipe, versions: range, pool: Pool) -> list[Lessons]:
    """IMF and IPF: each phase fits one direction to the other, frozen. Forward comes first."""
    return [
        (_from_opposite(recipe, recipe.directions[turn % 2], version, phase.start - 1, pool),)
        for turn, phase in enumerate(_phases(recipe, versions))
        for version in phase
    ]


def _reflow(recipe: Recipe, versions: range, pool: Pool) -> list[Lessons]:
    """Rectified flow: each phase fits a direction to its own simulations at the phase's start."""
    return [
        tuple(
            Lesson(way, fresh(recipe, "simulated", version, way, phase.start - 1))
            for way in recipe.directions
        )
        for phase in _phases(recipe, versions)
        for version in phase
    ]


_WARM = ("coupling.warmup", "train.alpha")
ONCE = Schedule()
BM2 = Schedule(_bm2, (*_WARM, "coupling.anchor", "coupling.lag"), coupled=True)
IMF = Schedule(_imf, (*_WARM, "coupling.anchor", "coupling.phases"), coupled=True, ways=2)
REFLOW = Schedule(_reflow, (*_WARM, "coupling.phases"))
