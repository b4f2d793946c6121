"""A leg's coupling between real rows, as a sparse matrix for CellRank and other tools."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from sbridge.core.direction import Direction
from sbridge.data.cells import Cells, require_anndata
from sbridge.data.dataset import Dataset
from sbridge.evaluation.arms import arms, undealt
from sbridge.evaluation.fates import in_parts
from sbridge.evaluation.nearest import Nearest, weights_of
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request

DRAWS = 16


def coupling(leg: Bridge, source: Dataset, target: Dataset) -> sparse.csr_matrix:
    """The mass from each source row to each target row. A row's sum is its grown share of 1.

    Draws from both ends are given to the real rows nearest to them, so that no row is left out.
    """
    growth = leg.problem.growth
    ends = {"source": growth.grown(source) if growth else source, "target": target}
    total = sparse.csr_matrix((source.rows, target.rows))
    for direction in leg.problem.recipe.directions:
        found = sparse.vstack(
            list(_landings(leg, direction, *map(ends.__getitem__, direction.ends)))
        )
        total += found.T if direction is Direction.BACKWARD else found
    mass = weights_of(ends["source"])
    return total.multiply((mass / mass.sum() / total.sum(1).A1)[:, None]).tocsr()


def _of_screen(leg: Bridge, controls: Dataset, treated: Dataset) -> sparse.csr_matrix:
    """Each treatment's columns are a coupling of their own with the controls."""
    share, entries = weights_of(controls) / weights_of(controls).sum(), []
    for arm in arms(controls, treated):
        found = coupling(leg, arm.controls, arm.treated).tocoo()
        mass = found.data * share[arm.rows].sum()
        entries.append((mass, arm.rows[found.row], arm.columns[found.col]))
    mass, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_matrix((mass, places), (controls.rows, treated.rows))


def _landings(
    leg: Bridge, direction: Direction, start: Dataset, finish: Dataset
) -> Iterator[sparse.csr_matrix]:
    """For each chunk of `start`, where its share of the mass goes."""
    labelled = leg.problem.schema.classes is not None
    nearest = Nearest(leg.problem.frame, [finish], direction.ends[1], labelled)
    ours, theirs = weights_of(start) / weights_of(start).sum(), weights_of(finish)
    for chunk, rows in enumerate(replace(start, weight=None).chunks()):
        mass, ours = np.split(ours, [len(rows)])
        parts = in_parts(Request(direction is Direction.BACKWARD, draws=DRAWS))
        draws = (x for part in parts for x in leg.leg.move(rows, part, chunk)[:, 0])
        near = np.hstack([nearest(rows.holding(x)) for x in draws])
        weight = theirs[near] * (mass / theirs[near].sum(1))[:, None]
        places = np.repeat(np.arange(len(rows)), near.shape[1]), near.ravel()
        yield sparse.csr_matrix((weight.ravel(), places), (len(rows), finish.rows))


def write_coupling(path: Path, suffix: str, leg: Bridge, source: Dataset, target: Dataset) -> None:
    """For SciPy, or as AnnData with the source's cells in obs and the target's in var."""
    if leg.problem.schema.treated:
        found = _of_screen(leg, source := undealt(source), target)
    else:
        found = coupling(leg, source, target)
    if suffix == ".npz":
        with path.open("wb") as file:
            return sparse.save_npz(file, found)
    with warnings.catch_warnings(action="ignore"):  # about anndata's coming defaults
        matrix = require_anndata(f"Writing {path.name}").AnnData(found)
        matrix.obs_names, matrix.var_names = _names(source), _names(target)
        matrix.write_h5ad(path)


def _names(data: Dataset) -> list[str]:
    rows = data.indices()
    return [
        *map(str, data.source.cells.obs_names[rows] if isinstance(data.source, Cells) else rows)
    ]
