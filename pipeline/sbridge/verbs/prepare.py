"""Everything that a fit checks and decides before it writes anything."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from sbridge.core.randomness import numpy_stream
from sbridge.data.dataset import Dataset
from sbridge.data.inputs import open_ends, open_one
from sbridge.data.known import known_pairs, unkeyed
from sbridge.data.rows import Rows
from sbridge.data.selection import Schema
from sbridge.data.source import Source
from sbridge.errors import InputError
from sbridge.methods.own import is_own, trust
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import method_named
from sbridge.plan.defaults import resolve
from sbridge.plan.job import GAUSSIAN, Job, selection_settings
from sbridge.plan.problem import Problem
from sbridge.settings import (
    is_job_file,
    is_path,
    read_assignments,
    read_job_file,
    validate,
)
from sbridge.spaces.choice import choose
from sbridge.spaces.frame import Frame
from sbridge.spaces.survey import Survey, survey
from sbridge.verbs.latent import in_latents
from sbridge.verbs.preset import with_preset, with_sides
from sbridge.verbs.unbalanced import growth_between

Overrides = Mapping[str, Any] | Iterable[str]


def override_settings(overrides: Overrides) -> Mapping[str, Any]:
    if isinstance(overrides, Mapping):
        return overrides
    return read_assignments([overrides] if isinstance(overrides, str) else overrides)


def make_job(
    source: Any, target: Any, options: Mapping[str, Any], overrides: Overrides = ()
) -> Job:
    """The job from a job file or two inputs, then the options, then the overrides."""
    if is_job_file(source):
        if target is not None:
            raise InputError(f"{source} is a job file, so it takes no TARGET. Use --set target=...")
        first = read_job_file(source)
    else:
        first = {end: x for end, x in (("source", source), ("target", target)) if is_path(x)}
    job = validate(Job, first, selection_settings(options), override_settings(overrides))
    if is_own(job.network.kind or ""):
        trust(job.network.kind)
    fully_paired = not method_named(job.method).semi_paired and job.data.key
    return job.model_copy(update={"paired": True}) if fully_paired else job


@dataclass(frozen=True)
class Inputs:
    ends: dict[str, Dataset]
    known: dict[str, Rows]  # each end of a semi-paired fit's pairs

    def known_fingerprint(self) -> str | None:
        values = b"".join(rows.values.tobytes() for rows in self.known.values())
        return xxh3_128_hexdigest(values) if self.known else None


@dataclass(frozen=True)
class Prepared(Inputs):
    job: Job
    problem: Problem

    def header(self) -> dict[str, Any]:
        selection = self.job.data.model_dump(mode="json", by_alias=True)
        header = self.problem.to_header() | {"asked": self.job.asked(), "selection": selection}
        if self.known:
            header["known"] = {
                "pairs": len(self.known["source"]),
                "path": _absolute(self.job.pairs),
                "fingerprint": self.known_fingerprint(),
            }
        return header


def open_inputs(
    job: Job,
    source: Any = None,
    target: Any = None,
    conditions: Any = None,
    pairs: Any = None,
    **objects: Any,
) -> Inputs:
    """Objects stand in where the job has no path."""
    source = source if isinstance(source, Source) else job.source or source
    target = job.target or target
    pairs, semi_paired = job.pairs or pairs, method_named(job.method).semi_paired
    if pairs is not None and not semi_paired:
        raise InputError(f"{job.method} does not take --pairs. Use --method feedback, or --paired.")
    if source is None:
        raise InputError("The job names no source. Add `source: FILE` to it.")
    if job.source == GAUSSIAN:
        if target is None:
            raise InputError("A gaussian source needs a TARGET to learn to generate.")
        condition = conditions[-1] if isinstance(conditions, tuple) else conditions
        ends = {"target": open_one(target, job.data, condition, **objects)}
    else:
        selection = unkeyed(job.data, source) if semi_paired else job.data
        both = open_ends(
            source, target, selection, paired=job.paired, conditions=conditions, **objects
        )
        ends = dict(zip(("source", "target"), both, strict=True))
    for data in ends.values():
        data.source.retain()  # it is surveyed, and then copied into the run
    known = known_pairs(ends["source"], ends["target"], job.data.key, pairs) if semi_paired else ()
    return Inputs(ends, dict(zip(ends, known, strict=False)))


def prepare(job: Job, source: Any = None, target: Any = None, **given: Any) -> Prepared:
    """Read the inputs once and settle the recipe."""
    opened = open_inputs(job, source, target, **given)
    ends, schema = opened.ends, opened.ends["target"].schema
    surveys = {end: survey(data) for end, data in ends.items()}
    latent, inner, seen = in_latents(job, schema, surveys)
    sized, growth = with_sides(with_preset(job, schema), inner, seen), None
    recipe, frame = _planned(sized, inner, seen)
    if recipe.unbalanced:
        growth, first = growth_between(ends, recipe), surveys["source"]
        surveys["source"] = replace(first, sample=growth.weighed(first.sample))
        recipe, frame = _planned(sized, schema, surveys)
    paths = {"source": job.source, "target": job.target or (job.source if target is None else None)}
    inputs = {
        end: {
            "name": ends[end].name,
            "path": _absolute(paths[end]),
            "rows": each.rows,
            "fingerprint": each.fingerprint,
            "low": each.low.tolist(),
            "high": each.high.tolist(),
        }
        for end, each in surveys.items()
    }
    return Prepared(ends, opened.known, job, Problem(recipe, schema, frame, inputs, growth, latent))


def _planned(job: Job, schema: Schema, surveys: dict[str, Survey]) -> tuple[Recipe, Frame]:
    # Growth is settled by distances, and ranks would close the gaps between types.
    unnamed = job.unbalanced and job.sigma is None
    seen = schema.model_copy(update={"columns": None}) if unnamed else schema
    scale, frame = choose(seen, surveys, job.scale, job.sigma, job.paired)
    if scale == "quantiles" and any(each.sample.weight is not None for each in surveys.values()):
        rng = numpy_stream("ranks")  # which must be those of the weighted rows
        drawn = {end: replace(x, sample=x.sample.resampled(rng)) for end, x in surveys.items()}
        ranked = choose(schema, drawn, job.scale or scale, job.sigma, job.paired)[1]
        frame = frame if frame.basis is not None else replace(ranked, supports=frame.supports)
    rows = [each.rows for each in surveys.values()]
    return resolve(job.asked(), frame.bridged(schema), rows, frame, scale), frame


def _absolute(path: str | None) -> str | None:
    return path if path is None or "://" in path else str(Path(path).expanduser().absolute())
