"""One MLflow run, brought level with the records of one fit. Runs in the mirror's child."""

import contextlib
import itertools
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from sqlalchemy import URL, Engine, event

from sbridge.errors import InputError
from sbridge.storage.durable import settle
from sbridge.storage.run import Run
from sbridge.tracking.address import NOTES, Address, last_note

EXPERIMENT = "sbridge"
ID_TAG, PLACE_TAG = "sbridge.id", "sbridge.run"
PICTURE_EVERY = 20.0  # seconds
MOST_METRICS, MOST_PARAMS, LONGEST_VALUE = 1000, 100, 6000  # MLflow's limits for one batch


class Logbook:
    """Finds or makes the fit's MLflow run, and learns what it already holds."""

    def __init__(self, run: Run, address: Address) -> None:
        self._run = run
        self._client = connect(address)
        found = self._find_or_create(address)
        self._id, self._status = found.info.run_id, found.info.status
        self._held = {
            (name, point.step)
            for name in found.data.metrics
            for point in self._client.get_metric_history(self._id, name)
        }
        self._next = 0
        self._pictured, self._pictured_at = -1, -PICTURE_EVERY
        params = [
            Param(name, value)
            for name, value in _flatten(run.header.get("recipe", {}))
            if name not in found.data.params
        ]
        for start in range(0, len(params), MOST_PARAMS):
            self._client.log_batch(self._id, params=params[start : start + MOST_PARAMS])

    def copy_rounds(self) -> None:
        """Send the metrics that MLflow lacks.

        Each carries its record's time, so MLflow merges it even if two mirrors both send it.
        """
        records = self._run.records(self._next)
        points = [
            Metric(_clean(name), value, record["time"], record["version"])
            for record in records
            for name, value in record.get("metrics", {}).items()
            if value is not None and (_clean(name), record["version"]) not in self._held
        ]
        for start in range(0, len(points), MOST_METRICS):
            self._client.log_batch(self._id, metrics=points[start : start + MOST_METRICS])
        if records:
            self._next = records[-1]["version"] + 1

    def copy_picture(self, now: bool) -> None:
        """Draw the newest preview, unless one was drawn a moment ago and this can wait."""
        if not now and time.monotonic() - self._pictured_at < PICTURE_EVERY:
            return
        from sbridge.reporting import pictures

        for version in range(self._next - 1, self._pictured, -1):
            if preview := self._run.preview(version):
                header = self._run.header
                figures = {"round": pictures.preview(preview, header, f"Round {version}")}
                if "paths" in preview:
                    figures["paths"] = pictures.trajectories(preview["paths"], preview, header)
                with tempfile.TemporaryDirectory() as folder:
                    for name, figure in figures.items():
                        Path(folder, f"{name}-{version:05d}.png").write_bytes(pictures.png(figure))
                    self._client.log_artifacts(self._id, folder, "pictures")
                self._pictured_at = time.monotonic()
                break
        self._pictured = self._next - 1

    def attach(self, path: Path) -> None:
        self._client.log_artifact(self._id, str(path))

    def set_status(self, status: str) -> None:
        if status == self._status:
            return
        if status == "RUNNING":
            self._client.update_run(self._id, status=status)
        else:
            self._client.set_terminated(self._id, status)
        self._status = status

    def _find_or_create(self, address: Address) -> Any:
        """Looks by tag and not by noted id, since a crash can fall between creating and noting."""
        note, fit = last_note(self._run), self._run.header["id"]
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        experiment = experiment_of(self._client, address, name)
        places = {experiment}
        if note and note["store"] == address.public:
            places.add(note["experiment_id"])
        found = self._client.search_runs(
            list(places), f"tags.`{ID_TAG}` = '{fit}'", order_by=["start_time ASC"]
        )
        location = self._run.location
        found.sort(key=lambda each: each.data.tags.get(PLACE_TAG) != location)
        if mirrored := next(filter(self._is_ours, found), None):
            self._client.set_tag(mirrored.info.run_id, PLACE_TAG, location)
        else:
            mirrored = self._client.create_run(
                experiment,
                tags={ID_TAG: fit, PLACE_TAG: location, "mlflow.source.name": "sbridge fit"},
                run_name=self._run.header.get("name") or location.rstrip("/").rpartition("/")[2],
            )
        if not note or (note["run_id"], note["store"]) != (mirrored.info.run_id, address.public):
            fact = {
                "store": address.public,
                "is_file": address.is_file,
                "experiment_id": mirrored.info.experiment_id,
                "run_id": mirrored.info.run_id,
            }
            self._run.note(f"{NOTES}{len(self._run.notes(NOTES)):04d}", fact)
        return mirrored

    def _is_ours(self, mirrored: Any) -> bool:
        """A moved run keeps its MLflow run. A copy has the same id, but goes its own way."""
        place = mirrored.data.tags.get(PLACE_TAG, self._run.location)
        if place != self._run.location:
            with contextlib.suppress(InputError):
                if (other := Run.find(place)) and other.header["id"] == self._run.header["id"]:
                    return False
        points = self._client.get_metric_history(mirrored.info.run_id, "loss/forward")
        if not points:
            return True
        last = max(points, key=lambda point: point.step)
        done = self._run.version() or 0
        return bool(last.step <= done and self._run.record(last.step)["time"] == last.timestamp)


def experiment_of(client: MlflowClient, address: Address, base: str) -> str:
    """The first live experiment of this name: MLflow keeps a deleted one's name taken."""
    names = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
    artifacts = Path(address.target).with_name("mlruns").as_uri() if address.is_file else None
    while True:
        name = next(names)
        found = client.get_experiment_by_name(name)
        if found is None:
            try:
                # The UI would otherwise guess whether this is about language models.
                kind = {"mlflow.experimentKind": "custom_model_development"}
                return client.create_experiment(name, artifacts, kind)
            except Exception:
                found = client.get_experiment_by_name(name)  # another fit was quicker
                if found is None:
                    raise
        if found.lifecycle_stage == "active":
            return found.experiment_id


def connect(address: Address) -> MlflowClient:
    if not address.is_file:
        if not address.target.startswith(("http:", "https:")):
            from mlflow.store.db import utils

            utils.MAX_RETRY_COUNT = 1  # ten tries at a database that is down take 100 s
        return MlflowClient(address.target)
    database = Path(address.target)
    database.parent.mkdir(parents=True, exist_ok=True)
    if not database.exists():
        _create_database(database)
    return _open_database(database)


def _open_database(path: Path) -> MlflowClient:
    return MlflowClient(URL.create("sqlite", database=str(path)).render_as_string())


def _create_database(path: Path) -> None:
    """Migrate a draft, then publish the finished file only if there is still none.

    In place, the migrations spend most of their time in fsync, a kill leaves a database that
    never opens, and two fits that start together break each other.
    """

    def hurry(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("pragma synchronous = off; pragma journal_mode = memory")

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        event.listen(Engine, "connect", hurry, once=True)
        _open_database(draft := Path(folder, path.name))
        with contextlib.suppress(FileExistsError):
            settle(draft, path)


def _flatten(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield _clean(prefix + key), str(value)[:LONGEST_VALUE]


def _clean(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)[:250]
