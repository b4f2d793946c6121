"""The values of the column that says which end or time a row is from, and their order."""

import math
import re
from itertools import pairwise

from sbridge.data.names import Labels, as_label, as_number, fold, is_group, listing, words
from sbridge.data.selection import Selection, Time
from sbridge.errors import InputError

NUMBER = r"\d+(?:\.\d+)?"
TIME_WORD = re.compile(
    r"\b(s|secs?|m|mins?|h|hrs?|hours?|d|days?|w|wks?|weeks?|mo|months?|y|yrs?|years?|t|tp|e|p|v"
    r"|[hd]p[a-z]|div|time|timepoint|point|stage|visit|age|cycle|passage|step|wave)\b"
)


def time_of(label: object) -> float:
    """The number that a label is or holds: 2.5 for "2.5", "day2.5" or "2.5h". Else NaN."""
    numbers = re.findall(NUMBER, text := str(label))
    whole = as_number(text)
    return float(numbers[0]) if math.isnan(whole) and len(numbers) == 1 else whole


def unit_of(label: object) -> str:
    """What is left of a label without its number."""
    return "" if math.isfinite(as_number(str(label))) else fold(re.sub(NUMBER, " ", str(label)))


def matching(time: Time, values: list[str]) -> list[str]:
    """The values that a time names: by number, else by spelling, else in any letter case."""
    text = as_label(time)
    return (
        [value for value in values if as_number(value) == as_number(text)]
        or [value for value in values if value == text]
        or [value for value in values if fold(value) == fold(text)]
    )


def numbered(values: list[str]) -> list[float] | None:
    """The times that labels hold, if each has its own and all are in one unit."""
    times = [time_of(value) for value in values]
    alike = len({unit_of(value) for value in values}) == 1 and len(set(times)) == len(times)
    return times if alike and all(map(math.isfinite, times)) else None


def ordered(labels: Labels, selection: Selection, owner: str) -> dict[str, float]:
    """Each value's time, earliest first. Values that have no order are refused."""
    values, by = labels.present(), str(selection.by)
    if selection.order:
        return _told(values, selection, owner)
    times = numbered(values)
    if times and len(values) > 2 and not labels.ordered:
        timely = TIME_WORD.search(words(f"{by} {unit_of(values[0])}"))
        times = times if (timely or not unit_of(values[0])) and not is_group(by) else None
    if times and (not labels.ordered or times == sorted(times)):
        return dict(sorted(zip(values, times, strict=True), key=lambda pair: pair[1]))
    if labels.ordered or [*map(fold, values)] == ["false", "true"] or len(values) < 2:
        return _evenly(values)
    raise InputError(
        f"The values of {by} in {owner} cannot be put in order: {listing(values, 30)}. Choose two "
        "with --from and --to, list times in order with --order (as in 0h=0,12h=12,1d=24), or "
        "name the one that the others are compared with as --control."
    )


def _evenly(values: list[str]) -> dict[str, float]:
    return {value: float(i) for i, value in enumerate(values)}


def _told(values: list[str], selection: Selection, owner: str) -> dict[str, float]:
    """The values in `order`, at the times after their = signs, else their own, else 0, 1, 2."""
    parts = [(each, "") if each in values else each.partition("=")[::2] for each in selection.order]
    named = [(matching(name, values) or [""])[0] for name, _ in parts]
    if "" in named or len(set(named)) < max(len(named), 2):
        raise InputError(
            f"--order must list two or more different values of {selection.by} in {owner}, "
            f"which has: {listing(values, 30)}."
        )
    given = any(time for _, time in parts)
    times = [as_number(time) for _, time in parts] if given else numbered(named) or [0, 0]
    if all(-math.inf < a < b < math.inf for a, b in pairwise(times)):
        return dict(zip(named, times, strict=True))
    if given:
        raise InputError("--order must give every value a later time, as in 0h=0,12h=12,1d=24.")
    return _evenly(named)
