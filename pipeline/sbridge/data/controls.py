"""Shared controls: the source is the control rows, and the target is every other row.

Each treated row's condition is given to some control rows, so that the two ends have the same
conditions in the same shares, and the fit is an ordinary conditional one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sbridge.data.completeness import complete, require_near
from sbridge.data.conditions import (
    Column,
    combined,
    is_label,
    positions,
    read_column,
    read_within,
    taken,
)
from sbridge.data.covariates import attach, conditioned, covariate
from sbridge.data.dataset import Dataset
from sbridge.data.descriptors import described, with_untreated
from sbridge.data.features import agree, select
from sbridge.data.names import Labels, as_label, is_group, listing
from sbridge.data.selection import Covariate, Schema, Selection, qualified
from sbridge.data.source import Index, Result, Source
from sbridge.data.times import matching
from sbridge.data.weights import read_weights
from sbridge.errors import InputError

MOST_KNOTS, SMOOTH_KNOTS = 12, 5  # doses that each get a knot; and knots where there are more
ENOUGH, MOST_TREATMENTS, MOST_VALUES = 2000, 64, 2**24  # these bound the copies of the controls
NEIGHBOURS = 8


def is_control(source: Source, selection: Selection) -> np.ndarray:
    """Which rows are controls. The control is a value of the first column of `by`, or of each."""
    names, control = selection.grouping(), as_label(selection.control)
    values, chosen = control.split(",") if len(names) > 1 else [control], np.ones(source.rows, bool)
    if not 0 < len(values) <= len(names):
        raise InputError("--control is a value of the column that --by names. Give that too.")
    for name, value in zip(names, values, strict=False):
        labels = source.column(qualified(name)[0])
        chosen &= positions(labels, matching(value, labels.values)) >= 0
    return chosen


def open_controlled(
    source: Source,
    selection: Selection,
    weights: Any = None,
    descriptors: Any = None,
    fitted: Schema | None = None,
) -> tuple[Dataset, Dataset]:
    """The controls and the treated rows of one input, under a `fitted` schema or a new one."""
    chosen, by = is_control(source, selection), [qualified(x)[0] for x in selection.grouping()]
    if chosen.all() or not chosen.any():
        raise InputError(
            f"{source.name} needs rows where {by[0]} is {selection.control}, and others. "
            f"Its values are: {listing(source.column(by[0]).present(), 30)}."
        )
    every = select(source, fitted or agree([source], selection), selection, None)
    controls, treated = (
        replace(
            every,
            name=f"{source.name} ({name})",
            keep=np.flatnonzero(rows),
            notes=[*every.notes],
            cautions=[],
        )
        for name, rows in (("controls", chosen), ("treated", ~chosen))
    )
    if fitted:
        names, ends = list(fitted.within), [treated] * len(by) + [every] * len(fitted.within)
        columns = [
            read_column(data, source.column(x.name), x.name, x.classes is not None)
            for x, data in zip(fitted.covariates, ends, strict=False)
        ]
    else:
        names = [*by, *(qualified(name)[0] for name in selection.within)]
        columns = [_treatment(treated, name) for name in selection.grouping()]
        columns += read_within([every], selection.within)[0]
    both = (weights, weights) if not isinstance(weights, tuple) else weights
    weighed = read_weights([controls, treated], selection.weights, both)
    complete(
        [controls, treated],
        selection,
        [columns[len(by) :][::-1], columns[::-1]],
        names[::-1],
        weighed,
    )
    rows, picks = _assign(controls, treated, columns[len(by) :], names[len(by) :], selection)
    schema = fitted
    if schema is None:
        found = [covariate(x, [treated], [own]) for x, own in zip(names, columns, strict=True)]
        found = described(found, selection, descriptors)
        for i in range(len(by), len(found)):
            found[i] = with_untreated(found[i], columns[i], controls, treated)
        for i in range(len(by)):
            found[i] = _with_knots(found, columns, i, treated.indices(), controls.indices())
        schema = conditioned(every.schema, found, columns).model_copy(update={"treated": len(by)})
    treated.schema = schema
    attach(treated, columns)
    controls.notes.append(f"{controls.name}: {controls.rows} rows, dealt to every treatment")
    dealt = replace(controls, source=Picked(controls, picks), schema=schema, keep=None)
    dealt.condition = np.asarray(treated.condition)[rows]
    if controls.weight is not None and treated.weight is not None:
        weight = controls.weight[picks] * treated.weight[rows]
        dealt.weight = weight / weight.mean()
    return dealt, treated


def _treatment(treated: Dataset, spelled: str) -> Column:
    """Numbers are doses, however few, unless the column's name or the user says otherwise."""
    (name, said), rows = qualified(spelled), treated.indices()
    labels = treated.source.column(name)
    numeric = np.isfinite(labels.numbers()[rows[labels.codes[rows] >= 0]]).all()
    labelled = is_group(name) if numeric and not said else is_label(spelled, [labels])
    return read_column(treated, labels, name, labelled)


def _with_knots(
    found: Sequence[Covariate],
    columns: Sequence[Column],
    i: int,
    rows: np.ndarray,
    controls: np.ndarray,
) -> Covariate:
    """A dose's knots: each treatment's own doses, if a one-hot label comes before it.

    The controls' dose is the one that they all have, or 0 if they name none.
    """
    if found[i].classes:
        return found[i]
    doses, before = np.asarray(columns[i])[rows, 0], columns[i - 1]
    groups = [doses]
    if i and isinstance(before, Labels) and not found[i - 1].vectors:
        where = positions(before, classes := found[i - 1].classes or ())[rows]
        groups = [doses[where == k] for k in range(len(classes))]
    if tried := max(len(np.unique(x)) for x in groups) <= MOST_KNOTS:
        own = np.unique(np.asarray(columns[i])[controls, 0])
        origin = 0.0 if np.isnan(own).all() and doses.min() > 0 else np.nan
        origin = own[0] if np.isfinite(own).sum() == 1 else origin
    else:
        groups, origin = [np.quantile(x, np.linspace(0, 1, SMOOTH_KNOTS)) for x in groups], np.nan
    update = {"knots": tuple(tuple(np.unique(x).tolist()) for x in groups), "tried": tried}
    return found[i].model_copy(
        update=update | {"origin": None if np.isnan(origin) else float(origin)}
    )


def _assign(
    controls: Dataset,
    treated: Dataset,
    within: Sequence[Column],
    names: Sequence[str],
    selection: Selection,
) -> tuple[np.ndarray, np.ndarray]:
    """Treated rows, repeated equally, and for each a control that is like it `within`."""
    from scipy.spatial import KDTree

    strata, rng = combined(within, treated.source.rows), np.random.default_rng(0)
    lone = ~np.isin(strata.codes[treated.indices()], strata.codes[controls.indices()])
    if lone.any() and not selection.drop_incomplete:
        raise InputError(
            f"{treated.source.name} has no controls of class "
            f"{listing(strata.present(treated.indices()[lone]))}. Add some, or leave those rows "
            "out with --drop-incomplete."
        )
    treated.drop(lone, "whose class has no controls")
    numbers = {
        x: np.ravel(own)
        for x, own in zip(names, within, strict=True)
        if not isinstance(own, Labels)
    }
    for name, x in numbers.items():
        require_near(
            treated, name, x[treated.indices()], x[controls.indices()], selection.drop_incomplete
        )
    by = [treated.source.column(qualified(name)[0]) for name in selection.grouping()]
    groups = combined([taken(x, treated.indices()) for x in by], treated.rows).codes
    wanted = min(len(np.unique(groups)), MOST_TREATMENTS) * min(controls.rows, ENOUGH)
    wanted = max(min(wanted, MOST_VALUES // treated.schema.width), controls.rows)
    # A treatment's rows are adjacent, so it meets no control twice before it has met them all.
    rows = np.repeat(
        treated.indices()[np.argsort(groups, kind="stable")], math.ceil(wanted / treated.rows)
    )
    picks = np.empty_like(rows)
    for code in np.unique(strata.codes[rows]):
        here = strata.codes[rows] == code
        offered = rng.permutation(controls.indices()[strata.codes[controls.indices()] == code])
        picks[here] = np.resize(offered, here.sum())
        if numbers:
            place = np.stack([x / (np.nanstd(x) or 1) for x in numbers.values()], 1)
            ranks = list(range(1, min(NEIGHBOURS, len(offered)) + 1))
            near = KDTree(place[offered]).query(place[rows[here]], ranks)[1]
            picks[here] = offered[
                near[np.arange(len(near)), rng.integers(len(ranks), size=len(near))]
            ]
    order = np.argsort(picks, kind="stable")
    return rows[order], picks[order]


class Picked(Source):
    """Rows from `among` a dataset's, by their places in its source, some more than once."""

    def __init__(self, among: Dataset, picks: np.ndarray) -> None:
        self.among, source = among, among.source
        self.source, self.picks, self.rows = source, picks, len(picks)
        self.name, self.schema, self.dtype = source.name, source.schema, source.dtype

    def retain(self) -> None:
        self.source.retain()

    def read(self, rows: Index) -> np.ndarray:
        return self.source.read(self.picks[rows])

    def column(self, name: str) -> Labels:
        labels = self.source.column(name)
        return labels._replace(codes=labels.codes[self.picks])

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        return self.source.describe(selection, ids)

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        return self.source.adopt(schema, selection)

    def write(self, path: Path, suffix: str, result: Result) -> None:
        self.source.write(path, suffix, self._unpicked(result))

    def rebuild(self, result: Result) -> Any:
        return self.source.rebuild(self._unpicked(result))

    def _unpicked(self, result: Result) -> Result:
        blocks = ((self.picks[rows], x) for rows, x in result.blocks)
        return result._replace(indices=self.picks[result.indices], blocks=blocks)
