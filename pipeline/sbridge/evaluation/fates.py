"""What rows become: the labels of the real target rows nearest to their translations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sbridge.core.randomness import numpy_stream
from sbridge.data.cells import require_anndata, write_annotated
from sbridge.data.dataset import Dataset
from sbridge.data.files import TABLES, publishing, refuse_existing, suffix_of
from sbridge.data.names import without
from sbridge.data.rows import Rows
from sbridge.data.table_output import write_tables
from sbridge.errors import InputError
from sbridge.evaluation.arms import arms, undealt
from sbridge.evaluation.nearest import Nearest, some, weights_of
from sbridge.evaluation.samples import MOST_VALUES
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.placing import Placed

TARGET_ROWS, ROWS_A_LABEL, ROWS_A_SIGMA = 20_000, 300, 200
MOST_LABELS, MOST_DRAWS = 200, 1000
DRAWS_AT_ONCE = 4
DECIDED = 0.9
MISSING = "(none)"


class Fates(NamedTuple):
    """Each row's probability (n, k) of each fate, and its growth on the way there."""

    shares: np.ndarray
    growth: np.ndarray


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
    noises: Sequence[float] = (),
) -> dict[str, Any]:
    """The share of each source label's translations that land on each target label.

    With `out`, every source row is translated and its own shares are written there. Otherwise
    a sample of each label is enough. `noises` are multiples of sigma to try on a few rows.
    """
    source, rng = placed.data, numpy_stream(request.seed, "fates")
    (starts, origin), (fates, landing) = labels_of(source, column), labels_of(target, column)
    before, after = _shares(source, origin), _shares(target, landing)
    if (screen := model.problem.schema.treated) or out is None:
        members = (rng.permutation(np.flatnonzero(origin == i)) for i in range(len(starts)))
        chosen = np.sort(np.concatenate([rows[:ROWS_A_LABEL] for rows in members]))
        source, origin = some(source, chosen), origin[chosen]
    vote = _Vote(model, target, landing, len(fates), placed.starts[0], rng)
    found, weight = vote(source, request), weights_of(source)
    totals = np.zeros((len(starts), len(fates)))
    np.add.at(totals, origin, (weight * found.growth)[:, None] * found.shares)
    growth = totals.sum(1) / np.bincount(origin, weight)
    grows = bool(model.problem.growth) and request.times[0] > model.timeline.times[placed.starts[0]]
    if out is not None:
        written, columns = source, _columns(found, fates, grows)
        if screen:
            written = undealt(placed.data)
            columns = _of_screen(model, written, target, fates, landing, request)
        made: dict[str, Any] = {"run": model.run and model.run.location, "labels": column}
        made |= {"among": target.name, "of": source.name}
        made |= {"draws": request.draws, "seed": request.seed}
        _write(out, written, column, columns, made)
    shares, mass = totals / totals.sum(1, keepdims=True), before * growth / (before @ growth)
    same = starts[:, None] == fates
    forced = np.maximum(1 - same @ after / mass, 0)
    few = np.sort(rng.choice(placed.data.rows, min(ROWS_A_SIGMA, placed.data.rows), False))
    return {
        "column": column,
        "draws": request.draws,
        "from": starts.tolist(),
        "to": fates.tolist(),
        "rows": np.bincount(origin).tolist(),
        "shares": shares.tolist(),
        "from_shares": before.tolist(),
        "to_shares": after.tolist(),
        "growth": growth.tolist() if grows else None,
        "forced": forced.tolist(),
        "changed_in_all": float(mass @ (shares * ~same).sum(1)),
        "forced_in_all": float(mass @ forced),
        "by_sigma": list(_by_sigma(vote, some(placed.data, few), request, noises)),
    }


def labels_of(data: Dataset, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The names of the labels, and each row's position among them."""
    labels = data.labels(column)
    names, codes = np.unique(np.where(labels == "", MISSING, labels), return_inverse=True)
    if len(names) > MOST_LABELS:
        raise InputError(
            f"{column} has {len(names)} values in {data.name}, and --labels takes at most "
            f"{MOST_LABELS}. Name a column of types or groups."
        )
    return names, codes


def _shares(data: Dataset, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes, weight := weights_of(data)) / weight.sum()


class _Vote:
    """Carries rows from fitted time number `start`, and counts the labels around each result."""

    def __init__(
        self,
        model: Bridge,
        target: Dataset,
        codes: np.ndarray,
        k: int,
        start: int,
        rng: np.random.Generator,
    ) -> None:
        most = min(TARGET_ROWS, max(MOST_VALUES // model.problem.bridged.width, 16))
        target = some(target, chosen := np.sort(rng.permutation(target.rows)[:most]))
        self.model, self._codes, self._k, self._start = model, codes[chosen], k, start
        self._nearest = Nearest(model.problem.frame, [target], "target")
        self._weight = weights_of(target)

    def __call__(self, source: Dataset, request: Request) -> Fates:
        votes = np.zeros((source.rows, self._k))
        placed = Placed(source, np.broadcast_to(self._start, source.rows))
        for part in in_parts(request):
            first = 0
            for ends, growth in self.model.journeys(placed, part):
                voters = first + np.arange(growth.shape[1])[:, None]
                for x, mass in zip(ends, growth, strict=True):
                    weight = self._weight[near := self._nearest(Rows(x))]
                    weight *= (mass / weight.sum(1))[:, None]
                    np.add.at(votes, (voters, self._codes[near]), weight)
                first += len(voters)
        return Fates(votes / votes.sum(1, keepdims=True), votes.sum(1) / request.draws)


def _columns(found: Fates, fates: np.ndarray, grows: bool) -> dict[str, np.ndarray]:
    columns = {f"fate_{fate}": x for fate, x in zip(fates, found.shares.T, strict=True)}
    return columns | ({"growth": found.growth} if grows else {})


def _of_screen(
    model: Bridge,
    controls: Dataset,
    treated: Dataset,
    fates: np.ndarray,
    codes: np.ndarray,
    request: Request,
) -> dict[str, np.ndarray]:
    """Each control's columns under each treatment. They are NaN where its class never had it."""
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(controls.rows, np.nan))
    rng = numpy_stream(request.seed, "fates of a screen")
    for arm in arms(controls, treated):
        vote = _Vote(model, arm.treated, codes[arm.columns], len(fates), 0, rng)
        found = _columns(vote(arm.controls, request), fates, bool(model.problem.growth))
        for name, x in found.items():
            columns[f"{name} ({arm.name})"][arm.rows] = x
    return columns


def in_parts(request: Request) -> Iterator[Request]:
    """A few draws at a time, so that memory does not grow with their number."""
    for done in range(0, request.draws, DRAWS_AT_ONCE):
        draws = min(DRAWS_AT_ONCE, request.draws - done)
        yield replace(request, draws=draws, seed=request.seed * MOST_DRAWS + done)


def _by_sigma(
    vote: _Vote, source: Dataset, request: Request, noises: Sequence[float]
) -> Iterator[dict[str, float]]:
    """More noise with the same marginals is, to first order, the bridge of a larger sigma."""
    found = {x: vote(source, replace(request, noise=x)).shares for x in {1, *noises} if noises}
    weight = weights_of(source) / weights_of(source).sum()
    for noise, shares in sorted(found.items()):
        yield {
            "sigma": noise * vote.model.sigma,
            "decided": float(weight @ (shares.max(1) > DECIDED)),
            "likeliest": float(weight @ shares.max(1)),
            "moved": float(weight @ abs(shares - found[1]).sum(1) / 2),
        }


def _write(
    out: str,
    source: Dataset,
    column: str,
    columns: Mapping[str, np.ndarray],
    made: Mapping[str, Any],
) -> None:
    starts, origin = labels_of(source, column)
    names = {"row": source.indices(), **_identity(source, column), column: starts[origin]}
    table = pa.table([*names.values(), *columns.values()], names=[*names, *columns])
    with publishing(out, folder=False) as path:
        if suffix_of(out) == ".h5ad":
            write_annotated(path, source, table, len(names), made)
        else:
            write_tables(path, suffix_of(out), [table], None, "")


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
