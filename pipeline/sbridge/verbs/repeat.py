"""The inputs of a run that exists. What its fit worked out is not worked out again, by rules
that may have changed since."""

from collections.abc import Iterator, Mapping
from typing import Any

from sbridge.data.selection import Selection, qualified
from sbridge.errors import InputError
from sbridge.methods.recipe import Recipe
from sbridge.model.timeline import timeline_in
from sbridge.plan.job import GAUSSIAN, Job
from sbridge.settings import flatten, validate
from sbridge.spaces.survey import survey
from sbridge.storage.run import Run
from sbridge.verbs.prepare import Inputs, open_inputs, prepare

Header = Mapping[str, Any]


def stored_inputs(run: Run) -> Inputs:
    """The files that the run names."""
    paths = {end: each["path"] for end, each in run.header["inputs"].items()}
    if "known" in run.header and not run.header["selection"]["key"]:
        paths["pairs"] = run.header["known"]["path"]
    if None in paths.values():
        raise InputError(
            f"{run.location} lacks a whole copy of its data, which came from Python objects. "
            "Repeat the call to sbridge.fit."
        )
    settings = {"source": GAUSSIAN, **paths, "data": run.header["selection"]}
    return same_inputs(run, validate(Job, run.header["asked"], settings))


def same_inputs(run: Run, job: Job, **given: Any) -> Inputs:
    """The job's inputs. Other data or settings than the run's are refused, with the difference."""
    then = run.header
    if job.data == Selection(**then["selection"]):
        job = job.model_copy(update={"data": _settled(job.data, then)})
    asked = job.asked()
    keys = {key for key in {*asked, *then["asked"]} if asked.get(key) != then["asked"].get(key)}
    changes = []
    inputs: Inputs
    if keys := keys - {"rounds"}:
        prepared = prepare(job, **given)
        inputs, recipes = prepared, (Recipe(**then["recipe"]), prepared.problem.recipe)
        before, after = (flatten(recipe.model_dump(mode="json")) for recipe in recipes)
        changed = sorted(key for key in keys if before[key] != after[key])
        changes = [f"{key} was {before[key]} and is now {after[key]}" for key in changed]
    else:
        inputs = open_inputs(job, **given)
    if changes := [*_other_rows(then, inputs), *changes]:
        raise different(run, "; ".join(changes))
    return inputs


def different(run: Run, how: str) -> InputError:
    return InputError(
        f"{run.location} holds a different fit: {how}. Choose a new --run, or continue that one "
        f"with `sbridge resume {run.location}`."
    )


def _settled(data: Selection, then: Header) -> Selection:
    """The selection with the ends that it gave then, and its features and kinds of condition."""
    (by, labels, _), schema, update = timeline_in(then), then["schema"], dict[str, Any]()
    if by:
        update |= {"start": labels[0], "end": labels[-1], "order": ()}
    if then["format"] == 1:
        kind = "label" if schema["classes"] else "number"
        update["within"] = tuple(f"{qualified(name)[0]}:{kind}" for name in data.within)
        update["columns"] = tuple(schema["columns"] or data.columns)
    return data.model_copy(update=update)


def _other_rows(then: Header, inputs: Inputs) -> Iterator[str]:
    for end in ("source", "target"):
        data = inputs.ends.get(end)
        if then["inputs"].get(end, {}).get("fingerprint") != (data and survey(data).fingerprint):
            yield f"{data.name if data else GAUSSIAN} does not hold the rows that the {end} had"
    if then.get("known", {}).get("fingerprint") != inputs.known_fingerprint():
        yield "the known pairs are not the same"
