"""An exported model as an MLflow pyfunc model. It names a loader module, so it holds no pickle."""

import os
import warnings
from importlib import metadata
from pathlib import Path

from sbridge.errors import InputError
from sbridge.tracking.mirror import PRIVATE

LOADER = "sbridge.verbs.serving"
REQUIRED = (
    "charset-normalizer numpy obstore pandas pillow pot psutil pyarrow pydantic pyyaml safetensors "
    "scikit-learn scipy threadpoolctl torch xxhash zarr"
)


def save_pyfunc(model: Path, out: Path) -> None:
    """The package's own source goes along, so the server needs no sbridge from an index."""
    os.environ.update(PRIVATE)
    try:
        from mlflow import pyfunc
        from mlflow.models import ModelSignature
        from mlflow.types import ParamSchema, ParamSpec
    except ImportError:
        raise InputError("This format needs MLflow: run `pip install mlflow`.") from None
    params = [
        ParamSpec("reverse", "boolean", False),
        ParamSpec("time", "double", float("nan")),
        ParamSpec("draws", "long", 0),
        ParamSpec("mean", "boolean", False),
        ParamSpec("to", "string", ""),
        ParamSpec("steps", "long", 0),
        ParamSpec("ode", "boolean", False),
        ParamSpec("seed", "long", 0),
        ParamSpec("condition", "string", ""),
    ]
    with warnings.catch_warnings(action="ignore"):  # it wants an example, which would be a real row
        pyfunc.save_model(
            str(out),
            loader_module=LOADER,
            data_path=str(model),
            code_paths=[str(Path(__file__).parents[1])],
            signature=ModelSignature(params=ParamSchema(params)),
            pip_requirements=[
                f"{name}=={metadata.version(name).partition('+')[0]}" for name in REQUIRED.split()
            ],
        )
