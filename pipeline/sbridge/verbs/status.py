"""Where a run stands and how good it is. This reads a few small records and loads no torch."""

from __future__ import annotations  # or inspect.signature needs what is imported lazily

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from sbridge.errors import InputError, SbridgeError
from sbridge.model.timeline import Timeline, is_chain, leg_location
from sbridge.storage.run import Location, Run
from sbridge.tracking.mirror import mlflow_run_id
from sbridge.verbs.findings import Findings, findings, worst

if TYPE_CHECKING:
    from sbridge.model.bridge import Bridge

QUIET_SECONDS = 900  # after which a driver on another machine is taken to have stopped


@contextmanager
def driving(run: Run) -> Iterator[None]:
    """Note that this process works on the run, and why it stopped if it did not finish."""
    name = f"drivers/{time.time_ns()}"
    run.note(name, {"host": socket.gethostname(), "pid": os.getpid(), "since": time.time()})
    try:
        yield
    except BaseException as error:
        with suppress(SbridgeError):
            run.note(
                f"{name}-end", {"state": "failed" if isinstance(error, Exception) else "stopped"}
            )
        raise


def _unfinished_state(run: Run, last_commit: float) -> str:
    notes, state = run.notes("drivers/"), "stopped"
    for name in sorted(name for name in notes if not name.endswith("-end")):
        driver, end = notes[name], notes.get(f"{name}-end")
        state = end["state"] if end else "stopped"
        if driver["host"] == socket.gethostname():
            alive = _is_alive(driver["pid"])
        else:
            alive = time.time() - max(driver["since"], last_commit) < QUIET_SECONDS
        if alive and not end:
            return "running"
    return state


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def status(run: Location | Bridge) -> dict[str, Any]:
    """A run's state (running, stopped, failed or finished), rounds, last metrics and verdict."""
    opened = Run.open(run) if isinstance(run, str | os.PathLike) else run.run
    if opened is None:
        raise InputError("An exported model has no status. Give its run.")
    if is_chain(opened):
        return _chain_status(opened)
    version, total = opened.version(), opened.totals()[-1]
    record: dict[str, Any] = (
        {"time": 0, "metrics": {}} if version is None else opened.record(version)
    )
    finished = version == total
    return {
        "run": opened.location,
        "state": "finished" if finished else _unfinished_state(opened, record["time"] / 1000),
        "rounds_done": version or 0,
        "rounds_total": total,
        "seconds_since_commit": None if version is None else _age(record["time"]),
        "mlflow_run_id": mlflow_run_id(opened),
        "method": opened.header["recipe"]["method"],
        "sigma": opened.header["recipe"]["sigma"],
        "metrics": record["metrics"],
        **(findings(opened, record) if finished else Findings(None, [], []))._asdict(),
    }


def _age(milliseconds: int) -> int:
    return max(round(time.time() - milliseconds / 1000), 0)


def _chain_status(run: Run) -> dict[str, Any]:
    """The legs' rounds added up, and the rest from the first leg that is not finished."""
    legs = []
    for index, name in enumerate(Timeline(**run.header["chain"]).names()):
        place, recipe = leg_location(run, index), run.header["legs"][index]["recipe"]
        waiting = {"run": place, "state": "stopped", "rounds_done": 0, "mlflow_run_id": None}
        waiting |= {"rounds_total": recipe["rounds"], "metrics": {}}
        waiting |= Findings(None, [], [])._asdict()
        waiting |= {"seconds_since_commit": None}
        waiting |= {key: recipe[key] for key in ("method", "sigma")}
        legs.append({"name": name, **(status(place) if Run.find(place) else waiting)})
    current = next((leg for leg in legs if leg["state"] != "finished"), legs[-1])
    return {
        **{key: value for key, value in current.items() if key != "name"},
        **{key: sum(leg[key] for leg in legs) for key in ("rounds_done", "rounds_total")},
        "run": run.location,
        "mlflow_run_id": legs[0]["mlflow_run_id"],
        "verdict": worst([leg["verdict"] for leg in legs]),
        **{
            key: [f"{leg['name']}: {line}" for leg in legs for line in leg[key]]
            for key in ("findings", "warnings")
        },
        "legs": legs,
    }


def describe(facts: dict[str, Any], warnings: bool = True) -> list[str]:
    """A status as lines for people."""
    if "legs" in facts:
        whole = f"{facts['rounds_done']} of {facts['rounds_total']} rounds"
        legs = (describe({**leg, "run": leg["name"]}, warnings) for leg in facts["legs"])
        lines = [f"  {'  ' * bool(i)}{line}" for leg in legs for i, line in enumerate(leg)]
        return [f"{facts['run']}: a chain, {facts['state']}, {whole}.", *lines]
    metrics = facts["metrics"]
    lines = [
        f"{facts['run']}: {facts['state']}, {facts['rounds_done']} of {facts['rounds_total']} "
        f"rounds of {facts['method']}, sigma {facts['sigma']:g}."
    ]
    if facts["state"] != "finished" and facts["seconds_since_commit"] is not None:
        lines.append(f"The last commit was {timedelta(seconds=facts['seconds_since_commit'])} ago.")
    lines += facts["findings"]
    if "cost/forward" in metrics:
        lines.append(f"Mean squared move: {metrics['cost/forward']:.4g}.")
    return lines + [f"Warning: {warning}" for warning in facts["warnings"] if warnings]
