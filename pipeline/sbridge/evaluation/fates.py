"""What rows become: the labels of the real target rows nearest to their translations."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sbridge.core.randomness import numpy_stream
from sbridge.data.dataset import Dataset
from sbridge.data.files import TABLES, publishing, refuse_existing, suffix_of
from sbridge.data.names import without
from sbridge.data.table_output import write_tables
from sbridge.errors import InputError
from sbridge.evaluation.samples import most_rows
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request

NEIGHBOURS = 5
TARGET_ROWS, ROWS_A_LABEL = 20_000, 300
MOST_LABELS, MOST_DRAWS = 200, 1000
DRAWS_AT_ONCE = 4
MISSING = "(none)"


def require_writable(out: str) -> None:
    if suffix_of(out) not in TABLES:
        raise InputError(f"--fates {out} must end in .csv, .tsv or .parquet.")
    refuse_existing(out)


def transitions(
    model: Bridge,
    source: Dataset,
    target: Dataset,
    column: str,
    request: Request,
    out: str | None,
) -> dict[str, Any]:
    """The share of each source label's translations that land on each target label.

    With `out`, every source row is translated and its own shares are written there. Otherwise
    a sample of each label is enough.
    """
    if not 1 <= request.draws <= MOST_DRAWS:
        raise InputError(f"--draws is {request.draws}, but must be from 1 to {MOST_DRAWS}.")
    rng = numpy_stream(request.seed, "fates")
    starts, origin = _labels(source, column)
    fates, landing = _labels(target, column)
    if out is None:
        members = (rng.permutation(np.flatnonzero(origin == i)) for i in range(len(starts)))
        chosen = np.sort(np.concatenate([rows[:ROWS_A_LABEL] for rows in members]))
        source, origin = replace(source, keep=source.indices()[chosen]), origin[chosen]
    chosen = np.sort(rng.permutation(target.rows)[: most_rows(model.problem, TARGET_ROWS)])
    target = replace(target, keep=target.indices()[chosen])
    shares = _shares(model, source, target, landing[chosen], len(fates), request)
    counts, totals = np.bincount(origin), np.zeros((len(starts), len(fates)))
    np.add.at(totals, origin, shares)
    if out is not None:
        names = {"row": source.indices(), **_identity(source, column), column: starts[origin]}
        table = pa.table(
            [*names.values(), *shares.T], names=[*names, *(f"fate_{fate}" for fate in fates)]
        )
        with publishing(out, folder=False) as path:
            write_tables(path, suffix_of(out), [table], None, "")
    return {
        "column": column,
        "draws": request.draws,
        "from": starts.tolist(),
        "to": fates.tolist(),
        "rows": counts.tolist(),
        "shares": (totals / counts[:, None]).tolist(),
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
    model: Bridge, source: Dataset, target: Dataset, landing: np.ndarray, k: int, request: Request
) -> np.ndarray:
    """Each source row's probability (n, k) of each fate."""
    from sklearn.neighbors import NearestNeighbors

    real = target.whole().values
    scored = model.problem.frame.scored
    centre = scored(real).mean(0, np.float64)

    def flat(x: np.ndarray) -> np.ndarray:
        return (scored(x) - centre).reshape(-1, real[0].size)

    neighbours = min(NEIGHBOURS, len(real))
    index = NearestNeighbors(n_neighbors=neighbours).fit(flat(real))
    votes = np.zeros((source.rows, k))
    for part in _parts(request):
        first = 0
        for block in model.blocks(source, part):
            n = block.shape[2]
            near = landing[index.kneighbors(flat(block), return_distance=False)]
            np.add.at(votes, (first + np.tile(np.arange(n), part.draws)[:, None], near), 1)
            first += n
    return votes / (request.draws * neighbours)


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
