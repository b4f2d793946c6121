"""Start a fit, or continue one from its last commit."""

import logging
import tempfile
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from sbridge.engine.choices import choices, planned
from sbridge.engine.executor import Executor, LocalExecutor
from sbridge.engine.hardware import Hardware, limited_threads, sized_for
from sbridge.engine.ingest import ingest, ingest_known
from sbridge.engine.inherit import copy_couplings, inherited_model, require_inheritable
from sbridge.engine.latents import ingest_latents
from sbridge.engine.loop import Loop
from sbridge.engine.model import Model
from sbridge.engine.rows import DamagedData
from sbridge.engine.smoothed import fit_laws
from sbridge.engine.start import initial_model
from sbridge.engine.trainer import untrained_state
from sbridge.errors import InputError, RunError
from sbridge.model.bridge import Bridge
from sbridge.model.loading import model_of
from sbridge.model.timeline import Timeline, is_chain, legs_of
from sbridge.plan.job import Deployment, Job
from sbridge.plan.problem import Problem
from sbridge.plan.rounds import Round
from sbridge.settings import is_path, validate
from sbridge.storage.records import Record
from sbridge.storage.run import Location, Run
from sbridge.tracking.mirror import Mirror
from sbridge.tracking.progress import Progress
from sbridge.verbs.chains import chain_header, leg_jobs, timeline_of, with_times
from sbridge.verbs.estimate import introduce
from sbridge.verbs.prepare import (
    Inputs,
    Overrides,
    Prepared,
    make_job,
    override_settings,
    prepare,
)
from sbridge.verbs.repeat import different, same_inputs, stored_inputs
from sbridge.verbs.status import driving, status

log = logging.getLogger(__name__)


def fit(
    source: Any,
    target: Any = None,
    *,
    conditions: Any = None,
    pairs: Any = None,
    holdout: Any = None,
    set: Overrides = (),
    **options: Any,
) -> Bridge:
    """Learn the bridge from `source` to `target`, or continue the same fit if `run` holds it.

    The ends are arrays, tensors, tables, AnnData or paths; `source` may also be "gaussian" or a
    job file. Options are the job's settings (`run`, `method`, `sigma`, `ray`, `by`, ...), and
    `set` takes dotted ones: {"train.batch": 512}. `conditions` is a pair of label or vector
    arrays, one for each end. `pairs` (k, 2) has the row numbers of the known pairs, for feedback.
    `weights` is a column, the source's array, or a tuple of one array or None for each end.
    `by` alone chains bridges through every time of that column, but for a `holdout`.
    With no `run`, files last only as long as the result.
    """
    if is_path(pairs):
        options["pairs"] = pairs
    objects = {x: options.pop(x) for x in ("weights", "descriptors") if _is_object(options.get(x))}
    job = make_job(source, target, options, set)
    inputs = {"source": source, "target": target, "conditions": conditions, "pairs": pairs}
    inputs |= objects
    if job.run is not None:
        return _finished(_fit(job, inputs, holdout), job)
    scratch = tempfile.TemporaryDirectory(prefix="sbridge-")
    job = job.model_copy(update={"run": scratch.name, "mlflow": job.mlflow or "off"})
    run = _fit(job, inputs, holdout)
    weakref.finalize(run, scratch.cleanup)
    return _finished(run, job)


def _finished(run: Run, deployment: Deployment) -> Bridge:
    bridge = model_of(run, deployment)
    for warning in status(bridge)["warnings"]:
        log.warning("%s", warning)
    return bridge


def _is_object(given: Any) -> bool:
    """Whether a setting holds data itself, and not names or paths."""
    parts = given if isinstance(given, list | tuple) else [given]
    return any(part is not None and not is_path(part) for part in parts)


def _fit(job: Job, given: dict[str, Any], holdout: Any) -> Run:
    run = Run.find(job.run or "")
    if opened := with_times(job, given["source"], given["target"]):
        given = given | {"source": opened}
    timeline = timeline_of(job, given["source"], given["target"], holdout, run)
    if run is not None and run.header.get("chain") != (timeline and timeline._asdict()):
        raise different(run, "its times are not these")
    if timeline is not None:
        return _fit_chain(job, run, timeline, given)
    inputs: Inputs
    with ExitStack() as stack:
        if run is None:
            inputs = prepared = prepare(job, **given)
            _introduce(prepared)
            _admit(job, stack)
            run = Run.create(job.run or "", prepared.header())
        else:
            inputs = same_inputs(run, job, **given)
        _continue(run, job, job.rounds, lambda: inputs)
    return run


def resume(
    run: Location, *, rounds: int | None = None, set: Overrides = (), **options: Any
) -> Bridge:
    """Continue a run, with deployment settings that may differ. More `rounds` extend it."""
    deployment, opened = validate(Deployment, options, override_settings(set)), Run.open(run)
    validate(Job, {"rounds": rounds})
    for leg in legs_of(opened):
        if is_chain(opened):
            log.info("%s", leg.header["name"])
        _continue(leg, deployment, rounds, partial(stored_inputs, leg))
    return _finished(opened, deployment)


def _fit_chain(job: Job, run: Run | None, timeline: Timeline, given: dict[str, Any]) -> Run:
    """Every leg is checked before any is trained."""
    jobs = leg_jobs(job, timeline)
    with ExitStack() as stack:
        if run is None:
            headers, said = [], set[str]()
            for prepared in map(partial(prepare, **given), jobs):
                said |= _introduce(prepared, said)
                headers.append(prepared.header())
            _admit(job, stack)
            run = Run.create(job.run or "", chain_header(timeline, headers, job.run or ""))
        else:
            for leg, each in zip(legs_of(run), jobs, strict=True):
                same_inputs(leg, each, **given)
        for leg, each in zip(legs_of(run), jobs, strict=True):
            log.info("%s", leg.header["name"])
            _continue(leg, job, job.rounds, partial(same_inputs, leg, each, **given))
    return run


def _introduce(prepared: Prepared, said: Collection[str] = ()) -> set[str]:
    """Refuse a new fit that cannot run, or say what it will do, less what has been said."""
    _require_runnable(prepared.problem, prepared.job)
    require_inheritable(prepared.problem)
    lines = introduce(prepared)
    cautions = [line for data in prepared.ends.values() for line in data.cautions]
    for line in lines:
        if line not in said:
            log.log(logging.WARNING if line in cautions else logging.INFO, "%s", line)
    return set(lines)


def _admit(job: Job, stack: ExitStack) -> None:
    if job.ray is not None:
        from sbridge.cluster.admission import admitted

        stack.enter_context(admitted(job))


def _require_runnable(problem: Problem, deployment: Deployment) -> None:
    """Refuse a network or a deployment that cannot work, before anything is written."""
    Model(problem)
    batch, trainers = problem.recipe.train.batch, deployment.trainers
    if trainers > 1 and deployment.ray is None:
        raise InputError(f"--trainers {trainers} needs Ray. Add --ray local.")
    if trainers > (groups := problem.groups * problem.recipe.train.accumulate):
        raise InputError(
            f"--trainers {trainers} cannot share a batch of {batch} that splits {groups} ways. "
            "Raise train.accumulate, or make train.batch a multiple of 32."
        )
    if deployment.ray is None:
        Hardware.choose(deployment)


def _continue(
    run: Run, deployment: Deployment, rounds: int | None, inputs: Callable[[], Inputs]
) -> None:
    problem, totals = Problem.from_header(run.header), run.totals()
    _require_runnable(problem, deployment)
    if rounds is not None and rounds not in totals:
        if rounds < totals[-1]:
            raise InputError(
                f"{run.location} is planned for {totals[-1]} rounds, so rounds cannot be {rounds}. "
                "Give more to extend it, or choose a new --run."
            )
        totals.append(run.note(f"extensions/{len(totals):04d}", {"rounds": rounds})["rounds"])
    with Mirror(run, deployment.mlflow) as mirror:
        if run.version() == totals[-1]:
            return
        # Workers come first, so that they start up while the data are copied.
        with driving(run), _executor(run, sized_for(deployment, problem)) as executor:
            try:
                if run.version() is None:
                    _begin(run, problem, inputs(), executor)
                _train(run, planned(run, problem), deployment, executor, mirror)
            except DamagedData as damage:
                log.warning("%s Copying the input again.", damage)
                try:
                    _copy_inputs(run, problem, inputs(), executor)
                except InputError as error:
                    raise RunError(f"{damage} {error}") from None
                _train(run, planned(run, problem), deployment, executor, mirror)


def _copy_inputs(run: Run, problem: Problem, inputs: Inputs, executor: Executor) -> None:
    for end, rows in inputs.known.items():
        ingest_known(run, problem, end, rows)
    for end, data in inputs.ends.items():
        if problem.latent:
            ingest_latents(run, problem, end, data, executor.simulate)
        else:
            ingest(run, problem, end, data)
    if problem.recipe.init.couplings:
        copy_couplings(run, problem.recipe.init.couplings)
    with limited_threads(1):  # so that the driver's core count cannot change a bit
        fit_laws(run, problem)


def _begin(run: Run, problem: Problem, inputs: Inputs, executor: Executor) -> None:
    _copy_inputs(run, problem, inputs, executor)
    with limited_threads(1):
        parent = problem.recipe.init.weights
        model = inherited_model(problem, parent) if parent else initial_model(run, problem)
        record = {"metrics": {}, "steps": 0, **choices(run, model)}
    run.commit_round(0, record, untrained_state(model))


def _executor(run: Run, deployment: Deployment) -> AbstractContextManager[Executor]:
    if deployment.ray is None:
        return LocalExecutor(run, deployment)
    from sbridge.cluster.executor import RayExecutor

    return RayExecutor(run, deployment)


def _train(
    run: Run, rounds: list[Round], deployment: Deployment, executor: Executor, mirror: Mirror
) -> None:
    keep = len(rounds) if deployment.keep == "all" else deployment.keep
    with Progress(len(rounds), run.version() or 0) as bar:

        def on_commit(record: Record) -> None:
            mirror.update()
            bar.round(record, len(rounds), 1)

        Loop(run, rounds, executor, keep).run(on_commit)
