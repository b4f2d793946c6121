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

from sbridge.errors import InputError
from sbridge.storage.run import Run

MOST_TIMES = 64
NUMBER = r"\d+(?:\.\d+)?"


class Timeline(NamedTuple):
    """The values of the column `by` as they are spelled, and the times that they stand for."""

    by: str
    labels: list[str]
    times: list[float]

    def names(self) -> list[str]:
        return [self.by and f"{self.by} {a} to {b}" for a, b in pairwise(self.labels)]

    def locate(self, time: float) -> tuple[int, float]:
        """The leg that holds a time, and how far along it the time lies."""
        times, first, last = self.times, self.labels[0], self.labels[-1]
        if not times[0] <= time <= times[-1]:
            span = f"{self.by} {first} to {last}" if self.by else "0 (source) to 1 (target)"
            raise InputError(f"The time {time:g} is outside this model, which runs from {span}.")
        index = min(bisect_right(times, time), len(times) - 1) - 1
        return index, (time - times[index]) / (times[index + 1] - times[index])


TWO_ENDS = Timeline("", ["source", "target"], [0.0, 1.0])


def time_of(label: object) -> float:
    """The number that a label is or holds: 2.5 for "2.5", "day2.5" or "2.5h". Else NaN."""
    try:
        return float(str(label))
    except ValueError:
        numbers = re.findall(NUMBER, str(label))
        return float(numbers[0]) if len(numbers) == 1 else math.nan


def timeline_in(header: Mapping[str, Any]) -> Timeline:
    return Timeline(**header["chain"]) if header.get("chain") else TWO_ENDS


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
