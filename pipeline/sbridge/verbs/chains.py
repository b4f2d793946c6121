"""A job over more than two times, as one job for each leg."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from sbridge.data.containers import open_source
from sbridge.data.features import by_column
from sbridge.data.names import listing
from sbridge.data.source import Source
from sbridge.data.times import matching, ordered, time_of
from sbridge.errors import InputError
from sbridge.model.timeline import MOST_TIMES, Timeline, is_chain, timeline_in
from sbridge.plan.job import GAUSSIAN, Job
from sbridge.storage.run import Run


def with_times(job: Job, source: Any, target: Any) -> Source | None:
    """The input, if the job is one with --by alone. It is opened once, for all the legs."""
    data, source = job.data, source if isinstance(source, Source) else job.source or source
    ends = (job.target, target, data.start, data.end, data.control)
    if not data.by or source is None or job.source == GAUSSIAN or any(e is not None for e in ends):
        return None
    return open_source(source, "the source", data)


def timeline_of(
    job: Job, source: Any, target: Any, holdout: Any, run: Run | None = None
) -> Timeline | None:
    """The timeline of an input with over two times. The same times keep their order in `run`."""
    data, opened = job.data, with_times(job, source, target)
    if opened is None:
        if holdout is not None:
            raise InputError(
                "--holdout goes with one input and --by alone, without --from, --to or --control."
            )
        return None
    labels = by_column(opened, data)
    if run is not None and not data.order:
        stored, values = timeline_in(run.header), labels.present()
        held = [] if holdout is None else matching(holdout, values)
        if set(values) - set(held) == set(stored.labels):
            return stored if is_chain(run) else None
    found = ordered(labels, data, opened.name)
    if holdout is not None:
        middle = list(found)[1:-1]
        named = matching(holdout, middle) or [x for x in middle if time_of(x) == time_of(holdout)]
        if len(named) != 1:
            raise InputError(
                f"--holdout {holdout} is not a middle time of {data.by}: {listing(found, 30)}."
            )
        del found[named[0]]
    elif len(found) <= 2:
        return None
    if len(found) > MOST_TIMES:
        raise InputError(
            f"{data.by} has {len(found)} values, and a chain takes at most {MOST_TIMES}. "
            "Group them, or choose two with --from and --to."
        )
    return Timeline(str(data.by), list(found), list(found.values()))


def leg_jobs(job: Job, timeline: Timeline) -> list[Job]:
    """A given sigma is that of a leg of average length, so that one reference spans the chain."""
    spans = [last - first for first, last in pairwise(timeline.times)]
    jobs = []
    for (start, end), span in zip(pairwise(timeline.labels), spans, strict=True):
        ends = {"start": start, "end": end, "order": ()}
        update: dict[str, Any] = {"data": job.data.model_copy(update=ends)}
        if job.sigma is not None:
            update["sigma"] = job.sigma * math.sqrt(span * len(spans) / sum(spans))
        jobs.append(job.model_copy(update=update))
    return jobs


def chain_header(timeline: Timeline, legs: Sequence[Mapping[str, Any]], run: str) -> dict[str, Any]:
    title = run.rstrip("/").rpartition("/")[2]
    named = zip(legs, timeline.names(), strict=True)
    return {
        "chain": timeline._asdict(),
        "legs": [
            {**header, "name": f"{title}: {name}" if name else title} for header, name in named
        ],
    }
