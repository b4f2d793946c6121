"""Run a job file on a Ray cluster."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sbridge.errors import InputError
from sbridge.methods.own import is_own
from sbridge.plan.job import GAUSSIAN, Job
from sbridge.settings import flatten, is_job_file
from sbridge.tracking.address import Address
from sbridge.verbs.prepare import Overrides, make_job

PATHS = ("source", "target", "pairs", "run", "init.weights", "init.couplings")


class Submitted(NamedTuple):
    id: str
    exit_status: int | None  # None while the job runs


def submit(
    job: str | os.PathLike[str],
    address: str,
    *,
    wait: bool = False,
    set: Overrides = (),
    **options: Any,
) -> Submitted:
    """Send a job file and this package to the Jobs API at `address`, printing the job's id and log.

    The log is followed until the job has passed its checks, or with `wait` to its end. Submitting
    again resumes the run, or follows the job if it is still running.
    """
    if not is_job_file(job):
        raise InputError(f"{job} is not a job file. submit takes a .yaml, such as those in jobs/.")
    settings = make_job(job, None, options, set)
    text = yaml.safe_dump(for_cluster(settings))

    from sbridge.cluster.submit import Jobs

    jobs = Jobs(address)
    job_id = jobs.submit(text, _own_modules(settings))
    print(f"Submitted {job_id}", flush=True)
    return Submitted(job_id, jobs.follow(job_id, wait, lambda log: print(log, end="", flush=True)))


def for_cluster(job: Job) -> dict[str, Any]:
    """The settings that were given, with absolute paths. None may hold a secret."""
    if job.run is None:
        raise InputError("Name the run with --run or `run:`, at a place that every node shares.")
    settings = flatten(job.model_dump(mode="json", by_alias=True, exclude_unset=True))
    settings |= {"ray": "auto", "mlflow": job.mlflow or os.environ.get("MLFLOW_TRACKING_URI")}
    for key in (*PATHS, "mlflow"):
        value = settings.get(key) or ""
        if "://" in value and Address(value, is_file=False).public != value:
            raise InputError(
                f"{key} holds a password or a query, and a job's settings can be read by all who "
                "use the cluster. Leave it out, and set the nodes' own environment: "
                "MLFLOW_TRACKING_URI, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
                "or the AWS_ variables."
            )
        if key in PATHS and value not in ("", GAUSSIAN) and "://" not in value:
            settings[key] = str(Path(value).expanduser().absolute())
    return settings


def _own_modules(job: Job) -> list[Path]:
    """The file or package of the user's own network, if it lies in the working folder."""
    kind = job.network.kind or ""
    if not is_own(kind):
        return []
    module = sys.modules[kind.split(":")[0].split(".")[0]]
    path = Path(next(iter(getattr(module, "__path__", [module.__file__])))).resolve()
    return [path] if path.parent == Path.cwd() else []
