"""The job: a recipe that fixes the result, its inputs, and a deployment that may change."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from sbridge.data.selection import Selection
from sbridge.methods.recipe import Count, Recipe, Settings

GAUSSIAN = "gaussian"  # as a source: standard normal noise


class Deployment(Settings):
    ray: str | None = None
    """local, auto or a cluster's address. Unset, the fit runs in this process."""
    simulators: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Simulator workers. Their number does not change the result."""
    trainers: int = Field(1, ge=1, le=1024)
    """Data-parallel trainers; more than one needs Ray."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto gives each worker a GPU where there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of matrix products. auto takes bfloat16 where the hardware has it."""
    compile: bool | None = None
    """Use torch.compile. Unset, a GPU compiles the gpu preset, and runs mlp as a CUDA graph."""
    threads: Count | None = None
    """CPU threads a worker."""
    mlflow: str | None = Field(None, repr=False)
    """A tracking URI, or off."""
    keep: Count | Literal["all"] = 1
    """How many of the latest rounds keep their couplings and weights."""


class Job(Recipe, Deployment):
    source: str | None = None
    """The file or folder to translate from, or gaussian."""
    target: str | None = None
    """The file or folder to translate to."""
    pairs: str | None = None
    """For feedback, a file with a source row's and a target row's number on each line."""
    run: str | None = None
    """The run's folder or s3:// URL."""
    data: Selection = Selection()


def selection_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with those that choose rows and columns moved under `data`."""
    names = {name: field.alias or name for name, field in Selection.model_fields.items()}
    return {f"data.{names[key]}" if key in names else key: value for key, value in options.items()}
