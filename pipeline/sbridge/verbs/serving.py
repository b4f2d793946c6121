"""What `mlflow models serve` and `mlflow.pyfunc.load_model` run."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sbridge.errors import InputError
from sbridge.model.bridge import Bridge
from sbridge.model.loading import load

MOST_DRAWS, MOST_STEPS = 1000, 1000


class Served:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Translate a table or an array. MLflow has no None, so NaN, 0 and "" mean unset."""
        import pandas as pd

        asked, schema = dict(params or {}), self._bridge.problem.schema
        time, draws, steps = asked.get("time", math.nan), asked.get("draws"), asked.get("steps")
        if (draws or 0) > MOST_DRAWS or (steps or 0) > MOST_STEPS:
            raise InputError(f"A request takes at most {MOST_DRAWS} draws and {MOST_STEPS} steps.")
        # To translate, text would be a path, and a client must not name the server's files.
        rows = pd.DataFrame(model_input) if isinstance(model_input, dict) else model_input
        if not isinstance(rows, pd.DataFrame):
            rows = np.asarray(rows, np.float64)
        elif not all(isinstance(name, str) for name in rows.columns):
            rows = rows.to_numpy(np.float64)
        label = asked.get("condition")
        if label and not schema.covariates and label not in (schema.classes or ()):
            raise InputError(f"The condition {label!r} is none of the classes {schema.classes}.")
        parts = (
            label.split(",")
            if label and (schema.treated or len(schema.covariates)) > 1
            else [label]
        )
        columns = tuple(np.full(len(rows), part) for part in parts)
        return self._bridge.translate(
            rows,
            reverse=bool(asked.get("reverse")),
            time=None if math.isnan(time) else float(time),
            end=asked.get("to") or None,
            mean=bool(asked.get("mean")),
            draws=int(draws) if draws else None,
            steps=int(steps) if steps else None,
            ode=bool(asked.get("ode")),
            seed=int(asked.get("seed", 0)),
            condition=(columns if len(columns) > 1 else columns[0]) if label else None,
        )


def _load_pyfunc(data_path: str) -> Served:
    return Served(load(data_path))
