"""What the loop runs: a method's lessons, as rounds with their steps and rates.

The plan names the weights behind every generation, so timing cannot change a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sbridge.methods.couplings import COPULA, OT
from sbridge.methods.lessons import Generation, Lesson, fresh
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import first_coupling, method_named

LARGEST_POOL = 32  # generations of OT pairs


@dataclass(frozen=True)
class Round:
    """Turns the weights of `version - 1` into `version`, as the rate moves between `rates`."""

    version: int
    lessons: tuple[Lesson, ...]
    steps: int
    rates: tuple[float, float]
    decay: float
    last: bool = False

    @property
    def generations(self) -> list[Generation]:
        return list(dict.fromkeys(g for each in self.lessons for g in (each.pairs, *each.pool)))


def schedule(recipe: Recipe, totals: Sequence[int]) -> list[Round]:
    """The rounds of a run that was planned for totals[0] rounds and extended to each later one."""
    iterate, first = method_named(recipe.method).schedule.lessons, first_coupling(recipe)
    warm = recipe.warm_rounds(totals[0]) if iterate else 0
    pool = _pool(recipe, warm)
    if recipe.init.weights and recipe.coupling.warmup == 0:
        warm = 0  # a round on the first coupling would undo what the weights have learnt
    rounds: list[Round] = []
    for total in totals:
        versions = range(len(rounds) + 1, total + 1)
        early = [v for v in versions if v <= warm or recipe.coupling.warmup == 1]
        taught = [first.lessons(recipe, version, pool, warm) for version in early]
        if iterate and recipe.coupling.warmup < 1:
            taught += iterate(
                recipe, versions[len(early) :], pool if recipe.coupling.anchor else ()
            )
        peak = recipe.train.lr * len(versions) / total  # an extension rejoins a longer run's line
        for done, (version, lessons) in enumerate(zip(versions, taught, strict=True)):
            top = peak * (recipe.train.alpha if version > warm else 1)
            rates = (top * (1 - done / len(versions)), top * (1 - (done + 1) / len(versions)))
            steps = recipe.train.steps * len(recipe.directions) // len(lessons)
            decay = recipe.train.weight_decay
            rounds.append(Round(version, lessons, steps, rates, decay, version == total))
    return rounds


def _pool(recipe: Recipe, warm: int) -> tuple[Generation, ...]:
    """OT pairs, made a little each round while the simulators have nothing else to do."""
    coupling = recipe.coupling
    if coupling.start == COPULA.name:
        return (fresh(recipe, COPULA.name, 0),) if coupling.anchor else ()
    if not warm or (coupling.start != OT.name and not coupling.anchor):
        return ()
    count = max(min(warm - 1, coupling.pool, LARGEST_POOL), 1)
    blocks = coupling.pool // count
    return tuple(Generation(OT.name, i + 1, blocks, coupling.block) for i in range(count))
