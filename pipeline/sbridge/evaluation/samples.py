"""The real rows that a model is scored on, in the data's units and in bounded memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.containers import open_source
from sbridge.data.controls import open_controlled
from sbridge.data.dataset import Dataset
from sbridge.data.inputs import open_ends, open_like, two_times
from sbridge.data.rows import Rows, noise_like
from sbridge.data.selection import Selection, Time, qualified
from sbridge.engine.rows import RealRows
from sbridge.engine.whole import HELD, TRAINED, whole_rows
from sbridge.errors import InputError
from sbridge.evaluation.baselines import classes_of
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.plan.problem import Problem

ENDS = ("source", "target")
MOST_VALUES = 2**23  # in one sample, of which scoring holds about twenty copies in float64
MOMENT_ROWS, FEWEST = 20_000, 8


class End(NamedTuple):
    """Shuffled rows of one end: `unseen` are scored, and `spare` stand in for a perfect model.

    The baselines are fitted on `known`.
    """

    unseen: Rows
    spare: Rows
    known: Rows

    def filled(self, n: int) -> Rows:
        """Up to n rows, the unseen first, for uses in which it does no harm that some were seen."""
        return Rows.join([self.unseen, self.spare[:n]])[:n]


@dataclass(frozen=True)
class Given:
    """The inputs that the user named. With none, the fit's own files serve for labels and times."""

    source: Any = None
    target: Any = None
    conditions: tuple[Any, Any] = (None, None)
    options: Mapping[str, Any] = field(default_factory=dict)

    def open(self, bridge: Bridge, end: str, time: Time | None = None) -> Dataset:
        """The rows of an end, or those at another time in that end's input."""
        selection, schema, index = self.selection(bridge), bridge.problem.schema, ENDS.index(end)
        selection = selection.model_copy(update={"rep": selection.rep or schema.rep})
        x = open_source(self.input(bridge, end), f"the {end}", selection)
        weights, only = qualified(selection.weights or "")
        if not ("weights" in self.options or x.has_column(weights)) or (only and index):
            weights = ""
        if time is None and not schema.treated:
            time = self.times(bridge)[index]
        chosen = selection.model_copy(update={"start": time, "weights": weights or None})
        if schema.treated:
            return open_controlled(x, chosen, fitted=schema)[index]
        return open_like(x, schema, chosen, self.conditions[index])

    def both(self, bridge: Bridge) -> dict[str, Dataset]:
        ends = {end: self.open(bridge, end) for end in ENDS if end in bridge.problem.inputs}
        if growth := bridge.problem.growth:
            ends["source"] = growth.grown(ends["source"])
        if bridge.problem.recipe.paired:
            start, end = self.times(bridge)
            chosen = self.selection(bridge).model_copy(
                update={"start": start, "end": end, "order": ()}
            )
            for data, pairs in zip(
                ends.values(), open_ends(self.source, self.target, chosen, paired=True), strict=True
            ):
                data.keep = pairs.indices()
            source, target = ends.values()
            target.weight = None if source.weight is None else np.zeros(target.source.rows, "f4")
            if source.weight is not None and target.weight is not None:
                target.weight[target.indices()] = source.weight[source.indices()]
        return ends

    def input(self, bridge: Bridge, end: str) -> Any:
        if self.source is not None:
            return self.source if end == "source" or self.target is None else self.target
        path = bridge.problem.inputs.get(end, {}).get("path")
        if path is None:
            raise InputError(
                f"This model has no file for its {end}. Give the data as SOURCE, and TARGET."
            )
        return path

    def selection(self, bridge: Bridge) -> Selection:
        fitted = Selection(**bridge.header["selection"])
        if self.source is not None:
            names = ["rep", "key", "size", "crop", "weights"]
            names += ["by", "start", "end", "control"] * (self.target is None)
            fitted = Selection(**{name: getattr(fitted, name) for name in names})
        asked = bridge.selection(self.options)
        update = {name: getattr(asked, name) for name in self.options}
        return fitted.model_copy(update=update)

    def times(self, bridge: Bridge) -> tuple[Time | None, Time | None]:
        """The values of `by` at the two ends, which a file with only two need not be told."""
        selection, inputs = self.selection(bridge), bridge.problem.inputs
        start, end = selection.start, selection.end
        if "source" not in inputs:
            return None, end if start is None else start
        if self.source is None:
            one_input = inputs["source"]["path"] == inputs["target"]["path"] and selection.by
        else:
            one_input = self.target is None
        if not one_input or (start is not None and end is not None):
            return start, end
        by, labels, _ = bridge.timeline
        if start is None and end is None and selection.by == by:
            return labels[0], labels[-1]
        return two_times(
            open_source(self.input(bridge, "source"), "the source", selection), selection
        )


def most_rows(problem: Problem, asked: int) -> int:
    return min(asked, max(MOST_VALUES // problem.schema.width, 16))


def draw(data: Dataset, n: int, seed: int) -> Rows:
    """Up to n random rows in random order. Inputs of one length give the same positions."""
    weight = None if data.weight is None else data.weight[data.indices()]
    chosen = choose(data.rows, n, weight, numpy_stream(seed, "evaluate"))
    rows = replace(data, keep=data.indices()[np.sort(chosen)], weight=None).whole()
    return rows[np.argsort(np.argsort(chosen))]


def choose(rows: int, n: int, weight: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Up to n different positions, each as likely as its weight makes it (sequential Poisson).

    A repeated row would pass for a match, so unequal weights give a smaller sample instead.
    """
    if weight is None:
        return rng.choice(rows, min(n, rows), replace=False)
    total = weight.sum(dtype=np.float64)
    exact, effective = total / weight.max(), total**2 / np.square(weight, dtype=np.float64).sum()
    size = min(n, round(max(exact, effective / 4, FEWEST)))
    return rng.permutation(np.argsort(rng.random(rows) / weight)[:size])


def halves(data: Dataset, n: int, seed: int) -> End:
    rows = draw(data, 2 * n, seed)
    if len(rows.values) < 4:
        raise InputError(f"{data.name} has {data.rows} rows, and scoring needs at least 4.")
    middle = len(rows.values) // 2
    return End(rows[:middle], rows[middle:], rows)


def from_run(bridge: Bridge, n: int, seed: int) -> dict[str, End]:
    """The rows that the fit held out, beside rows that it trained on."""
    if bridge.run is None:
        raise InputError("An exported model holds no rows. Give some, as SOURCE and TARGET.")
    problem, rng = bridge.problem, numpy_stream(seed, "evaluate")
    real, ends = RealRows(bridge.run, problem), {}
    for end in ENDS:
        if problem.frame.basis is not None:
            held, known = (whole_rows(bridge.run, end, x).resampled(rng) for x in (HELD, TRAINED))
            ends[end] = End(held[:n], known, known)
            continue
        count = min(real.count(end), most_rows(problem, MOMENT_ROWS))
        known = real.draw(end, min(count, n) if problem.latent else count, rng)
        held, known = (bridge.leg.restored(end, x) for x in (real.held_out(end, rng)[:n], known))
        ends[end] = End(held, known, known)
    return ends


def from_inputs(bridge: Bridge, given: Given, n: int, seed: int) -> dict[str, End]:
    """Halves of the given rows. The baselines learn from the training rows, if they are at hand."""
    ends = {end: halves(data, n, seed) for end, data in given.both(bridge).items()}
    if "source" not in ends:
        rng = numpy_stream(seed, "noise")
        noise = (noise_like(rows, rng) for rows in ends["target"])
        ends["source"] = End(*noise)
    if bridge.run is not None:
        trained = from_run(bridge, n, seed)
        ends = {end: rows._replace(known=trained[end].known) for end, rows in ends.items()}
    return ends


def midway(bridge: Bridge, ends: dict[str, End], time: float, seed: int) -> dict[str, End]:
    """Grown ends, thinned to the paths that there are at a time when growth is partly done."""
    rng, growth, found = numpy_stream(seed, "midway"), bridge.problem.growth, dict(ends)
    for end, each in ends.items():
        rows = each.filled(len(each.known))
        if growth and (end == "source" or bridge.problem.recipe.train.reverse):
            back = (
                bridge.leg.move(rows, Request(True, seed=seed))[0, 0] if end == "target" else None
            )
            weight = growth(rows if back is None else rows.holding(back)) ** (time - 1)
            rows = rows[choose(len(rows), len(rows), weight, rng)]
            found[end] = End(rows, rows[:0], each.known)
    return found


def alike(samples: list[Rows], by_class: bool) -> list[Rows]:
    """The samples cut to one size and one mix of classes, which a conditional bridge keeps."""
    classes = [classes_of(rows, by_class) for rows in samples]
    kept: list[list[np.ndarray]] = [[] for _ in samples]
    for label in np.unique(classes[0]):
        members = [np.flatnonzero(each == label) for each in classes]
        for chosen, rows in zip(kept, members, strict=True):
            chosen.append(rows[: min(map(len, members))])
    return [rows[np.sort(np.concatenate(c))] for rows, c in zip(samples, kept, strict=True)]
