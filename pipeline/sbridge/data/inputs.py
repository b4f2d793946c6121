"""Open inputs as datasets: both ends of a bridge, one alone, or new rows for a fitted model."""

from typing import Any

import numpy as np

from sbridge.data.completeness import complete, require_shared
from sbridge.data.conditions import (
    Column,
    missing,
    read_asked,
    read_column,
    read_given,
    read_within,
)
from sbridge.data.containers import open_source
from sbridge.data.controls import open_controlled
from sbridge.data.covariates import attach, conditioned, covariate, covariates_of
from sbridge.data.dataset import Dataset
from sbridge.data.descriptors import described
from sbridge.data.features import agree, by_column, select
from sbridge.data.names import Labels, listing
from sbridge.data.pairs import match_rows, require_same_condition
from sbridge.data.selection import Schema, Selection, Time, qualified
from sbridge.data.source import Source
from sbridge.data.times import matching, ordered
from sbridge.data.weights import read_weights
from sbridge.errors import InputError, refuse_first


def open_ends(
    source: Any,
    target: Any,
    selection: Selection,
    *,
    paired: bool = False,
    conditions: tuple[Any, Any] | None = None,
    weights: Any = None,
    descriptors: Any = None,
) -> tuple[Dataset, Dataset]:
    """The two ends under one schema. With no target, `selection.by` finds both in the source.

    When paired, by position or by `selection.key`, row i of one end goes with row i of the other.
    """
    first = open_source(source, "the source", selection)
    start, end = selection.start, selection.end
    if selection.control is not None:
        others = (target, start, end, conditions, selection.key, selection.order or None)
        if paired or any(each is not None for each in others):
            raise InputError(
                "--control takes one input and --by, with no TARGET, --from, --to, --order, "
                "pairs or conditions."
            )
        return open_controlled(first, selection, weights, descriptors)
    if target is None:
        sources, (start, end) = [first], two_times(first, selection)
    else:
        sources = [first, open_source(target, "the target", selection)]
        _require_chosen(selection)
    schema = agree(sources, selection)
    ends = [
        select(first, schema, selection, start),
        select(sources[-1], schema, selection, end),
    ]
    paired = paired or selection.key is not None
    if paired:
        match_rows(ends[0], ends[1], selection)
    if target is None and not isinstance(weights, tuple):
        weights = (weights, weights)
    _finish(ends, selection, conditions or (None, None), weights, descriptors, paired)
    if paired:
        require_same_condition(*ends)
    return ends[0], ends[1]


def open_one(
    obj: Any,
    selection: Selection,
    condition: Any = None,
    weights: Any = None,
    descriptors: Any = None,
) -> Dataset:
    """One input on its own terms: the rows at `selection.start`, else at `end`, else all."""
    source = open_source(obj, "the input", selection)
    _require_chosen(selection)
    time = selection.end if selection.start is None else selection.start
    data = select(source, agree([source], selection), selection, time)
    _finish([data], selection, [condition], weights, descriptors)
    return data


def open_like(
    obj: Any, schema: Schema, selection: Selection, condition: Any = None, gaps: bool = False
) -> Dataset:
    """New rows for a model that was fitted on `schema`: all of them, or those at `start`.

    With `gaps`, incomplete rows stay in their places, unless the selection drops them.
    """
    selection = selection.model_copy(
        update={"rep": selection.rep or schema.rep, "within": selection.within or schema.within}
    )
    data = select(open_source(obj, "the input", selection), schema, selection, selection.start)
    covariates = covariates_of(schema)
    names = [qualified(name)[0] for name in selection.within]
    columns: list[Column] = []
    if condition is not None:
        columns = read_asked(data, condition, covariates)
        names = ["the condition"] * len(columns)
    elif names:
        kinds = [each.classes is not None for each in covariates]
        kinds = kinds if len(kinds) == len(names) else [schema.classes is not None] * len(names)
        columns = [
            read_column(data, data.source.column(x), x, k)
            for x, k in zip(names, kinds, strict=True)
        ]
        if len(columns) > 1 and not any(kinds) and not covariates:
            columns, names = [np.hstack([np.asarray(x) for x in columns])], ["the condition"]
    if gaps and not selection.drop_incomplete and schema.kind != "image":
        data.lacking = np.any([*map(missing, columns)], axis=0) if columns else None
    else:
        complete([data], selection, [columns], names, read_weights([data], selection.weights))
    attach(data, columns)
    return data


def blank(schema: Schema, rows: int, condition: Any = None) -> Dataset:
    """Rows of zeros, whose `write` puts generated samples in the format that the output names."""
    if rows < 1:
        raise InputError(f"{rows} rows were asked for. Ask for 1 or more.")
    source: Source
    if schema.kind == "image":
        from sbridge.data.images import Blank

        source = Blank(rows)
    else:
        zeros = np.broadcast_to(np.float64(0), (rows, *schema.shape))
        source = open_source(zeros, "the samples", Selection())
    data = select(source, schema, Selection(), None)
    if condition is not None:
        columns = read_asked(data, condition, covariates_of(schema))
        if any(missing(column).any() for column in columns):
            raise InputError("The condition has gaps. Give one for every row.")
        attach(data, columns)
    return data


def _require_chosen(selection: Selection) -> None:
    """Refuse options that look for both ends in an input that holds one."""
    unchosen = selection.start is None and selection.end is None
    faults = {
        "--by picks rows by --from or --to, and neither is given. To keep a column from being a "
        "feature use --ignore, and to condition on it --within.": selection.by and unchosen,
        "--order is for the times in one input. Leave it out.": selection.order,
        "--control needs one input that holds controls and treated rows.": selection.control
        is not None,
    }
    refuse_first(faults)


def two_times(source: Source, selection: Selection) -> tuple[Time, Time]:
    labels = by_column(source, selection)
    values, start, end = labels.present(), selection.start, selection.end
    if start is None and end is None:
        values = list(ordered(labels, selection, source.name))
    elif selection.order:
        raise InputError("--order goes with --by alone, without --from or --to.")
    if len(values) == 2:
        if start is None:
            start = values[end is not None and values[0] in matching(end, values)]
        if end is None:
            end = values[values[1] not in matching(start, values)]
    if start is None or end is None or set(matching(start, values)) & set(matching(end, values)):
        raise InputError(
            f"--from and --to must name two different values of {selection.by!r} in "
            f"{source.name}. Its values are: {listing(values, 30)}."
        )
    return start, end


def _finish(
    datasets: list[Dataset],
    selection: Selection,
    given: Any,
    weights: Any,
    descriptors: Any,
    paired: bool = False,
) -> None:
    """Drop a fit's incomplete rows, and settle the condition that the rest have."""
    names = [qualified(name)[0] for name in selection.within]
    if names and any(each is not None for each in given):
        raise InputError("--within and conditions both give the condition. Give one of them.")
    if names:
        columns = read_within(datasets, selection.within)
    else:
        columns, labelled = [], None
        for data, array in zip(datasets, given, strict=True):
            columns.append([] if array is None else [read_given(data, array, labelled)])
            labelled = any(isinstance(column, Labels) for column in columns[0])
        names = ["the condition"] * any(columns)
    complete(
        datasets,
        selection,
        columns,
        names,
        read_weights(datasets, selection.weights, weights),
        paired,
    )
    schema = datasets[0].schema
    if any(columns) and not all(columns):
        raise InputError("Only one end has a condition. Give one for each, or for neither.")
    if names and not paired:
        require_shared(datasets, columns, names, selection.drop_incomplete)
    found = [covariate(x, datasets, own) for x, *own in zip(names, *columns, strict=True)]
    if found := described(found, selection, descriptors):
        schema = conditioned(schema, found, columns[0])
        if not selection.within:
            schema = schema.model_copy(update={"within": (), "covariates": ()})
    for data, own in zip(datasets, columns, strict=True):
        data.schema = schema
        attach(data, own)
