"""New rows for a model of shared controls: the treatment that each had, and the one it is to get.

A dose that the fit never tried is reached by way of the tried ones on either side: a row goes to
each with the same noise, and the results are blended in the data's units. So an effect changes
in a straight line between doses, whatever the space, and no network is asked about a new input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sbridge.data.conditions import Column, missing, read_asked, read_column, taken
from sbridge.data.controls import is_control
from sbridge.data.covariates import attach, beside, encode, groups_of
from sbridge.data.dataset import Dataset
from sbridge.data.inputs import open_like
from sbridge.data.names import listing
from sbridge.data.selection import Covariate, Schema, Selection, qualified
from sbridge.data.source import Index, Source
from sbridge.errors import InputError


class Corner(NamedTuple):
    """A tried condition for each row, its share in the result, and where it is no treatment."""

    condition: np.ndarray
    share: np.ndarray
    untreated: np.ndarray


@dataclass(frozen=True)
class Goal:
    """The condition that each row of a source is to get."""

    covariates: Sequence[Covariate]
    columns: Sequence[Column]

    def corners(self, span: Index) -> list[Corner]:
        columns = [taken(column, span) for column in self.columns]
        rows = len(missing(columns[0]))
        found = [(columns, np.ones(rows), np.zeros(rows, bool))]
        for i, each in enumerate(self.covariates):
            if each.tried:
                sides = _sides(
                    each, np.asarray(columns[i])[:, 0], groups_of(self.covariates, columns, i)
                )
                found = [
                    ([*own[:i], dose[:, None], *own[i + 1 :]], share * part, still | none)
                    for own, share, still in found
                    for dose, part, none in sides
                    if np.nan_to_num(part).any()
                ]
        return [Corner(encode(self.covariates, own), *rest) for own, *rest in found]


def _sides(dose: Covariate, x: np.ndarray, groups: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """The tried dose on each side of x, its share, and where it is the controls' own."""
    doses, share = np.empty((2, len(x))), np.empty(len(x))
    untreated = np.zeros((2, len(x)), bool)
    for group in np.unique(groups):
        rows, tried = groups == group, (dose.knots or ())[group]
        knots = np.unique([*tried, *([] if dose.origin is None else [dose.origin])])
        left, share[rows] = beside(x[rows], knots)
        sides = knots[np.minimum([left, left + 1], len(knots) - 1)]
        untreated[:, rows] = ~np.isin(sides, tried)
        doses[:, rows] = np.where(untreated[:, rows], tried[0], sides)
    return list(zip(doses, (1 - share, share), untreated, strict=True))


def open_treated(
    source: Source, schema: Schema, selection: Selection, condition: Any, reverse: bool, says: bool
) -> tuple[Dataset, np.ndarray, Goal | None]:
    """The rows, whether each is treated, and their goal. Unless the source `says` what they had,
    they are controls going forward, and had `condition` going back."""
    treatments, others = schema.covariates[: schema.treated], schema.covariates[schema.treated :]
    names = ",".join(each.name for each in treatments)
    if (condition is None) != (reverse and says):
        raise InputError(
            f"Each row goes back from its own {names}, so leave out --condition."
            if condition is not None
            else f"Say which {names} the rows {'had' if reverse else 'get'} with --condition."
        )
    renamed = [qualified(name)[0] for name in selection.within] or [x.name for x in others]
    if len(renamed) != len(others):
        raise InputError(f"--within must name columns for: {listing(x.name for x in others)}.")
    bare = {"within": (), "covariates": (), "classes": None, "condition_width": 0}
    chosen = selection.model_copy(update={"control": None, "within": ()})
    data = open_like(source, schema.model_copy(update=bare), chosen, gaps=True)
    data.schema, treated, goal = schema, np.full(source.rows, reverse), None
    within = [
        read_column(data, source.column(name), name, bool(each.classes))
        for name, each in zip(renamed, others, strict=True)
    ]
    lacking = np.zeros(source.rows, bool)
    if condition is not None:
        asked = [*read_asked(data, condition, treatments), *within]
        attach(data, asked)
        lacking, goal = _lacking(asked), None if reverse else Goal(schema.covariates, asked)
    if says:
        treated = ~is_control(source, selection.model_copy(update={"by": names}))
        moved = replace(data, keep=data.indices()[treated[data.indices()]])
        own = [
            read_column(moved, source.column(x.name), x.name, bool(x.classes)) for x in treatments
        ]
        attach(moved, [*own, *within])
        data.condition, lacking = moved.condition, lacking | (treated & _lacking([*own, *within]))
    if selection.drop_incomplete:
        data.drop(lacking[data.indices()], "whose condition is incomplete")
    data.lacking = lacking
    return data, treated[data.indices()].astype(int), goal


def _lacking(columns: Sequence[Column]) -> np.ndarray:
    return np.asarray(np.any([missing(column) for column in columns], axis=0))
