"""What rows become: the labels of the real target rows nearest to their translations."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sbridge.core.randomness import numpy_stream
from sbridge.data.cells import require_anndata, write_annotated
from sbridge.data.dataset import Dataset
from sbridge.data.files import TABLES, publishing, refuse_existing, suffix_of
from sbridge.data.names import without
from sbridge.data.table_output import write_tables
from sbridge.errors import InputError
from sbridge.evaluation.samples import most_rows
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.placing import Placed

NEIGHBOURS = 5
TARGET_ROWS, ROWS_A_LABEL = 20_000, 300
MOST_LABELS, MOST_DRAWS = 200, 1000
DRAWS_AT_ONCE = 4
MISSING = "(none)"


def require_writable(out: str) -> None:
    if suffix_of(out) not in (*TABLES, ".h5ad"):
        raise InputError(f"--fates {out} must end in .csv, .tsv, .parquet or .h5ad.")
    if suffix_of(out) == ".h5ad":
        require_anndata(f"Writing {out}")
    refuse_existing(out)


def transitions(
    model: Bridge,
    placed: Placed,
    target: Dataset,
    column: str,
    request: Request,
    out: str | None,
) -> dict[str, Any]:
    """The share of each source label's translations that land on each target label.

    With `out`, every source row is translated and its own shares are written there. Otherwise
    a sample of each label is enough.
    """
    source, rng = placed.data, numpy_stream(request.seed, "fates")
    starts, origin = _labels(source, column)
    fates, landing = _labels(target, column)
    if out is None:
        members = (rng.permutation(np.flatnonzero(origin == i)) for i in range(len(starts)))
        chosen = np.sort(np.concatenate([rows[:ROWS_A_LABEL] for rows in members]))
        source, origin = replace(source, keep=source.indices()[chosen]), origin[chosen]
    chosen = np.sort(rng.permutation(target.rows)[: most_rows(model.problem, TARGET_ROWS)])
    target = replace(target, keep=target.indices()[chosen])
    shares = _shares(
        model,
        Placed(source, placed.starts[: source.rows]),
        target,
        landing[chosen],
        len(fates),
        request,
    )
    counts, totals = np.bincount(origin), np.zeros((len(starts), len(fates)))
    weight = np.ones(source.rows) if source.weight is None else source.weight[source.indices()]
    np.add.at(totals, origin, weight[:, None] * shares)
    if out is not None:
        names = {"row": source.indices(), **_identity(source, column), column: starts[origin]}
        table = pa.table(
            [*names.values(), *shares.T], names=[*names, *(f"fate_{fate}" for fate in fates)]
        )
        with publishing(out, folder=False) as path:
            if suffix_of(out) == ".h5ad":
                made = {
                    "run": model.run and model.run.location,
                    "labels": column,
                    "of": source.name,
                    "among": target.name,
                }
                write_annotated(
                    path,
                    source,
                    table,
                    len(names),
                    made | {"draws": request.draws, "seed": request.seed},
                )
            else:
                write_tables(path, suffix_of(out), [table], None, "")
    return {
        "column": column,
        "draws": request.draws,
        "from": starts.tolist(),
        "to": fates.tolist(),
        "rows": counts.tolist(),
        "shares": (totals / totals.sum(1, keepdims=True)).tolist(),
    }


def _labels(data: Dataset, column: str) -> tuple[np.ndarray, np.ndarray]:
    labels = data.labels(column)
    names, codes = np.unique(np.where(labels == "", MISSING, labels), return_inverse=True)
    if len(names) > MOST_LABELS:
        raise InputError(
            f"{column} has {len(names)} values in {data.name}, and --labels takes at most "
            f"{MOST_LABELS}. Name a column of types or groups."
        )
    return names, codes


def _shares(
    model: Bridge, source: Placed, target: Dataset, landing: np.ndarray, k: int, request: Request
) -> np.ndarray:
    """Each source row's probability (n, k) of each fate."""
    from sklearn.neighbors import NearestNeighbors

    rows = target.whole()
    real, weight = rows.values, np.ones(len(rows)) if rows.weight is None else rows.weight
    scored = model.problem.frame.scored
    centre = scored(real).mean(0, np.float64)

    def flat(x: np.ndarray) -> np.ndarray:
        return (scored(x) - centre).reshape(-1, real[0].size)

    neighbours = min(NEIGHBOURS, len(real))
    index = NearestNeighbors(n_neighbors=neighbours).fit(flat(real))
    votes = np.zeros((source.data.rows, k))
    for part in _parts(request):
        first = 0
        for block in model.blocks(source, part):
            n = block.shape[2]
            near = index.kneighbors(flat(block), return_distance=False)
            voters = first + np.tile(np.arange(n), part.draws)[:, None]
            np.add.at(votes, (voters, landing[near]), weight[near] / weight[near].sum(1)[:, None])
            first += n
    return votes / request.draws


def _parts(request: Request) -> Iterator[Request]:
    """A few draws at a time, so that memory does not grow with their number."""
    for done in range(0, request.draws, DRAWS_AT_ONCE):
        draws = min(DRAWS_AT_ONCE, request.draws - done)
        yield replace(request, draws=draws, seed=request.seed * MOST_DRAWS + done)


def _identity(data: Dataset, column: str) -> dict[str, np.ndarray]:
    """What the input calls each row: a cell's or image's name, or a table's first other column."""
    source = data.source
    if cells := getattr(source, "cells", None):
        names = [cells.obs.index.name or "obs_names"]
    else:
        names = [source.key] if source.key else without(source.names, data.schema.columns or ())
    for name in without(names, ["row", column])[:1]:
        ids = data.labels(name)
        if len(np.unique(ids)) == len(ids):
            return {name: ids}
    return {}
