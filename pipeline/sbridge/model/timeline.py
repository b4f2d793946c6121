"""The times at a model's ends. A bridge between two neighbouring times is a leg.

A chain is a run whose header holds its timeline and its legs' headers. Each leg is an ordinary
run under legs/. Nothing here loads torch.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from sbridge.data.names import as_label, listing
from sbridge.data.times import matching, numbered, time_of, unit_of
from sbridge.errors import InputError
from sbridge.storage.run import Run

MOST_TIMES = 64


class Timeline(NamedTuple):
    """The values of the column `by` as they are spelled, and their times on the model's clock.

    A chain's clock is in the data's units, and that of two ends runs from 0 to 1.
    """

    by: str
    labels: list[str]
    times: list[float]

    def names(self) -> list[str]:
        """A name for each leg, where there are several to tell apart."""
        names = [f"{self.by} {a} to {b}" for a, b in pairwise(self.labels)]
        return names if len(names) > 1 else [""]

    def find(self, value: Any) -> float:
        """The time of a value of `by`, fitted or in between. NaN if the model has none."""
        if named := matching(value, self.labels):
            return self.times[self.labels.index(named[0])]
        numbers, number = numbered(self.labels), time_of(value)
        if numbers and unit_of(value) in ("", unit_of(self.labels[0])):
            for (a, s), (b, t) in pairwise(zip(numbers, self.times, strict=True)):
                if min(a, b) <= number <= max(a, b):
                    return t if number == b else s + (number - a) * (t - s) / (b - a)
        return math.nan

    def at(self, value: Any, option: str) -> float:
        """As `find`, but a value that the model lacks is refused."""
        if math.isnan(time := self.find(value)):
            raise InputError(
                f"{option} {value} is not on this model's way, which runs through "
                f"{self.by or 'its'} {listing(self.labels, 30)}. --time takes a time from "
                f"{self.times[0]:g} to {self.times[-1]:g}."
            )
        return time

    def locate(self, time: float) -> tuple[int, float]:
        """The leg that holds a time, and how far along it the time lies."""
        times, first, last = self.times, self.labels[0], self.labels[-1]
        if not times[0] <= time <= times[-1]:
            span = f"{self.by} {first} to {last}"
            if numbered(self.labels) != times:
                span = f"{times[0]:g} ({first}) to {times[-1]:g} ({last})"
                span += f". For a value of {self.by}, use --to" * bool(self.by)
            raise InputError(f"The time {time:g} is outside this model, which runs from {span}.")
        index = min(bisect_right(times, time), len(times) - 1) - 1
        return index, (time - times[index]) / (times[index + 1] - times[index])


TWO_ENDS = Timeline("", ["source", "target"], [0.0, 1.0])


def timeline_in(header: Mapping[str, Any]) -> Timeline:
    """The timeline of a chain or an export, or else of the two ends that a fit's header names."""
    if header.get("chain"):
        return Timeline(**header["chain"])
    if "legs" in header:
        return timeline_in(header["legs"][0])
    selection, inputs = header["selection"], header["inputs"]
    by, labels = selection["by"], []
    if not by or "source" not in inputs or selection.get("control") is not None:
        return TWO_ENDS
    for end, key in (("source", "from"), ("target", "to")):
        named = re.search(rf"\({re.escape(by)} = (.*)\)$", inputs[end]["name"], re.S)
        labels.append(named[1] if named else selection[key])
    return TWO_ENDS if None in labels else Timeline(by, [*map(as_label, labels)], [0.0, 1.0])


def is_chain(run: Run) -> bool:
    return "chain" in run.header


def leg_location(run: Run, index: int) -> str:
    return f"{run.location}/legs/{index}"


def legs_of(run: Run) -> list[Run]:
    """A chain's legs, made from its header where they do not exist yet; any other run alone."""
    if not is_chain(run):
        return [run]
    places = [(leg_location(run, i), header) for i, header in enumerate(run.header["legs"])]
    return [Run.find(place) or Run.create(place, header) for place, header in places]
