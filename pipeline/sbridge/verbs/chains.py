"""A job over more than two times, as one job for each leg."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from sbridge.data.inputs import times
from sbridge.data.names import listing
from sbridge.errors import InputError
from sbridge.model.timeline import MOST_TIMES, NUMBER, Timeline, time_of
from sbridge.plan.job import GAUSSIAN, Job


def timeline_of(job: Job, source: Any, target: Any, holdout: Any = None) -> Timeline | None:
    """The timeline, if the job is one input with --by alone and over two times."""
    data, source = job.data, job.source or source
    ends = (job.target, target, data.start, data.end)
    if not data.by or source is None or job.source == GAUSSIAN or any(e is not None for e in ends):
        if holdout is not None:
            raise InputError(
                "--holdout goes with one input and --by alone, without --from or --to."
            )
        return None
    values = times(source, data)
    found = {time_of(value): str(value) for value in values}
    units = {re.sub(NUMBER, "", value) for value in values if isinstance(value, str)}
    timelike = len(found) == len(values) and len(units) < 2 and all(map(math.isfinite, found))
    if holdout is not None:
        if not timelike or time_of(holdout) not in sorted(found)[1:-1]:
            raise InputError(
                f"--holdout {holdout} is not a middle time of {data.by}: {listing(values, 30)}."
            )
        del found[time_of(holdout)]
    elif len(values) <= 2 or not timelike:
        return None
    if len(found) > MOST_TIMES:
        raise InputError(
            f"{data.by} has {len(found)} values, and a chain takes at most {MOST_TIMES}. "
            "Group them, or choose two with --from and --to."
        )
    return Timeline(data.by, [found[time] for time in sorted(found)], sorted(found))


def leg_jobs(job: Job, timeline: Timeline) -> list[Job]:
    """A given sigma is that of a leg of average length, so that one reference spans the chain."""
    spans = [last - first for first, last in pairwise(timeline.times)]
    jobs = []
    for (start, end), span in zip(pairwise(timeline.labels), spans, strict=True):
        update: dict[str, Any] = {"data": job.data.model_copy(update={"start": start, "end": end})}
        if job.sigma is not None:
            update["sigma"] = job.sigma * math.sqrt(span * len(spans) / sum(spans))
        jobs.append(job.model_copy(update=update))
    return jobs


def chain_header(timeline: Timeline, legs: Sequence[Mapping[str, Any]], run: str) -> dict[str, Any]:
    title = run.rstrip("/").rpartition("/")[2]
    named = zip(legs, timeline.names(), strict=True)
    return {
        "chain": timeline._asdict(),
        "legs": [{**header, "name": f"{title}: {name}"} for header, name in named],
    }
