"""A benchmark's rows as one MLflow run: a step for each row, and its files."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sbridge.tracking.address import resolve
from sbridge.tracking.mirror import IMPATIENT, PRIVATE

log = logging.getLogger(__name__)
EXPERIMENT = "sbridge-bench"


def log_results(
    uri: str | None, suite: str, rows: Sequence[Mapping[str, Any]], files: Sequence[Path]
) -> None:
    if (address := resolve(None, uri)) is None:
        return
    os.environ.update(IMPATIENT | dict(os.environ) | PRIVATE)
    try:
        from mlflow.entities import Metric

        from sbridge.tracking.logbook import connect, experiment_of

        now = int(1000 * time.time())
        points = [
            Metric(key, value, now, step)
            for step, row in enumerate(rows)
            for key, value in row.items()
            if isinstance(value, int | float)
        ]
        client = connect(address)
        experiment = experiment_of(client, address, EXPERIMENT)
        run = client.create_run(experiment, run_name=suite).info.run_id
        client.log_batch(run, points[:1000])
        for path in files:
            client.log_artifact(run, str(path))
        client.set_terminated(run)
    except Exception as error:
        log.warning("Not logged to MLflow at %s: %s", address.public, address.explain(error))
