"""Take it away: the model, the model packed for MLflow, cached pairs, or a coupling."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from sbridge.core.direction import Direction
from sbridge.data.files import publishing, refuse_existing, suffix_of
from sbridge.data.names import listing
from sbridge.data.rows import Rows
from sbridge.data.table_output import write_tables
from sbridge.engine.hardware import Hardware
from sbridge.engine.pairs import Shard
from sbridge.engine.simulator import Simulator
from sbridge.errors import InputError, refuse_first
from sbridge.evaluation.coupling import write_coupling
from sbridge.evaluation.samples import Given
from sbridge.methods.couplings import INDEPENDENT
from sbridge.methods.lessons import fresh
from sbridge.model import portable
from sbridge.model.bridge import Bridge
from sbridge.model.loading import load
from sbridge.plan.job import Deployment
from sbridge.plan.problem import Problem
from sbridge.storage.run import Location, Run

FORMATS = ("safetensors", "mlflow", "parquet", "coupling")
MATRICES = (".h5ad", ".npz")
WIDEST = 1024  # features; longer rows go in one list column an end


def export(
    model: Bridge | Location,
    out: Location,
    *,
    source: Any = None,
    target: Any = None,
    format: str | None = None,
    generation: str | None = None,
) -> None:
    """Write a model to the new folder `out`, as "safetensors" (for `load`) or for "mlflow".

    As "parquet", which an `out` that ends in .parquet implies, write the pairs of a kept
    `generation` instead: by default the newest. As "coupling", which .h5ad and .npz imply, write
    the sparse matrix between the fit's rows, or those of `source` and `target`; into a folder,
    one for each leg.
    """
    out = os.fspath(out)
    table = generation is not None or suffix_of(out) in (".parquet", ".pq")
    matrix = suffix_of(out) in MATRICES
    format = format or ("parquet" if table else "coupling" if matrix else "safetensors")
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose from: {listing(FORMATS)}.")
    if table and format != "parquet":
        raise InputError(f"The {format} format is a model's folder, not a generation as Parquet.")
    if format != "coupling" and (matrix or source is not None or target is not None):
        raise InputError("SOURCE, TARGET, .h5ad and .npz go with --format coupling.")
    refuse_existing(out)
    model = model if isinstance(model, Bridge) else load(model)
    if format == "coupling":
        return _couplings(model, Given(source, target), out)
    if format == "parquet":
        if model.run is None or model.run is not model.leg.run:
            raise InputError("Couplings are kept in a run. Give one, or a chain's leg: RUN/legs/0.")
        pairs = _pairs(model.problem, *_shards(model.run, model, generation))
        with publishing(out, folder=False) as path:
            write_tables(path, ".parquet", pairs, None, "")
        return
    with publishing(out, folder=True) as path, tempfile.TemporaryDirectory() as scratch:
        if format == "safetensors":
            return portable.write(model, path)
        from sbridge.tracking.packaging import save_pyfunc

        portable.write(model, Path(scratch, "model"))
        save_pyfunc(Path(scratch, "model"), path)


def _couplings(model: Bridge, given: Given, out: str) -> None:
    """A folder's files are named as CellRank's `RealTimeKernel.from_wot` reads them."""
    suffix, legs = suffix_of(out), model.legs
    refuse_first(
        {
            "A coupling needs rows at two ends.": "source" not in model.problem.inputs,
            f"A coupling is no {suffix} file. Use .h5ad, .npz or a folder.": suffix
            and suffix not in MATRICES,
            "A chain has a coupling for each leg. Give a folder as --out, with --format "
            "coupling.": suffix and len(legs) > 1,
            "A chain's rows come from one input.": len(legs) > 1 and given.target is not None,
        }
    )
    with publishing(out, folder=not suffix) as path:
        for leg in legs:
            file = path
            if not suffix:
                path.mkdir(exist_ok=True)
                times = (quote(label, safe=" ") for label in leg.timeline.labels)
                file = path / "coupling_{}_{}.h5ad".format(*times)
            write_coupling(file, suffix, leg, given.open(leg, "source"), given.open(leg, "target"))


def _kept(run: Run, wanted: str | None) -> str:
    """A kept generation's name. By default the newest, and one made forward before any other."""
    kept = sorted(name for name in run.shards.cached() if run.shards.committed(name))
    if wanted in kept:
        return str(wanted)
    if wanted is not None or not kept:
        raise InputError(
            f"{run.location} keeps no generation {wanted or 'at all'}. "
            f"It has: {listing(kept, 30)}. Fit with --set keep=all to keep every one."
        )
    return max(kept, key=lambda name: ("simulated" in name, name[:6], name.endswith("forward")))


def _shards(run: Run, model: Bridge, wanted: str | None) -> tuple[str, Iterator[Shard]]:
    """A generation's name and shards. A bridge that has kept only chance pairs simulates some."""
    name, problem = _kept(run, wanted), model.problem
    if wanted or not (name.endswith(INDEPENDENT.name) and problem.method.schedule.coupled):
        return name, (run.shards.read(name, index) for index in run.shards.committed(name))
    version, simulator = run.version() or 0, Simulator(run, Hardware.choose(Deployment()))
    new = fresh(problem.recipe, "simulated", version + 1, Direction.FORWARD, version)
    return new.name, (simulator.shard(new, index, model.tensors)[0] for index in range(new.shards))


def _pairs(problem: Problem, generation: str, shards: Iterator[Shard]) -> Iterator[pa.Table]:
    """A table for each shard, in the data's units."""
    schema, frame = problem.bridged if problem.latent else problem.schema, problem.frame
    for shard in shards:
        columns = {}
        for end, key in (("source", "x0"), ("target", "x1")):
            values = frame.leave(end, Rows(shard[key])).values.reshape(-1, schema.width)
            if schema.width > WIDEST or len(schema.shape) > 1:
                columns[end] = pa.FixedSizeListArray.from_arrays(values.ravel(), schema.width)
            else:
                names = schema.columns or range(schema.width)
                columns |= {f"{end}_{name}": x for name, x in zip(names, values.T, strict=True)}
        if schema.classes is not None:
            columns["condition"] = np.array(schema.classes)[shard["condition"].argmax(1)]
        elif schema.condition_width:
            vectors = frame.condition.leave(shard["condition"])
            columns |= {f"condition_{i}": x for i, x in enumerate(vectors.T)}
        yield pa.table(columns, metadata={"generation": generation})
