"""Agree on the features of some inputs, and choose the rows of each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sbridge.data.conditions import positions
from sbridge.data.dataset import Dataset
from sbridge.data.names import Labels, expand, listing, without
from sbridge.data.selection import FORMAT_OPTIONS, Schema, Selection, Time
from sbridge.data.source import Source
from sbridge.data.times import matching
from sbridge.errors import InputError


def agree(sources: list[Source], selection: Selection) -> Schema:
    """One schema for these inputs, with the first one's order of columns."""
    require_read(sources, selection, FORMAT_OPTIONS)
    names = [name for source in sources for name in source.names]
    if (selection.columns or selection.ignore) and not names:
        raise InputError(
            f"The features of {sources[0].name} have no names to choose among. "
            "Leave out --columns and --ignore."
        )
    if unknown := without(expand(selection.ignore, names), names):
        raise InputError(
            f"--ignore names {listing(unknown)}, but the columns of {sources[0].name} are: "
            f"{listing(sources[0].names, 30)}."
        )
    ids = [name for source in sources for name in source.identifiers()]
    offers = [source.describe(selection, ids) for source in sources]
    first, last = offers[0], offers[-1]
    if first.kind == last.kind == "image" and first.shape[1:] == last.shape[1:]:
        resized = {"resized": first.resized or last.resized}
        return max(offers, key=lambda offer: offer.shape[0]).model_copy(update=resized)
    if first.kind == last.kind == "image":
        raise InputError(
            f"{sources[0].name} has images of {first.shape[1:]} pixels and {sources[1].name} of "
            f"{last.shape[1:]}. Bring them to one size with --size."
        )
    if not (sources[0].named and first.columns):
        return last if sources[-1].named and last.columns else first
    if sources[-1].named and (extra := without(last.columns or (), first.columns)):
        lacking = without(first.columns, last.columns or ())
        raise InputError(
            f"{sources[1].name} has features that {sources[0].name} lacks: {listing(extra)}"
            + (f"; and it lacks {listing(lacking)}" if lacking else "")
            + ". Rename them, or choose with --columns or --ignore."
        )
    return first


def select(source: Source, schema: Schema, selection: Selection, time: Time | None) -> Dataset:
    notes = [f"{source.name}: {line}" for line in source.adopt(schema, selection)]
    if time is None:
        return Dataset(source, source.name, schema, notes=notes)
    labels = by_column(source, selection)
    values = labels.present()
    if not (chosen := matching(time, values)):
        raise InputError(
            f"{source.name} has no row where {selection.by} is {time!r}. "
            f"Choose from: {listing(values, 30)}."
        )
    keep = np.flatnonzero(positions(labels, tuple(chosen)) >= 0)
    name = f"{source.name} ({selection.by} = {chosen[0]})"
    data = Dataset(source, source.name, schema, keep, notes=notes)
    if undated := (labels.codes < 0).sum():
        data.caution(f"left out {undated} rows that have no {selection.by}")
    return replace(data, name=name, notes=[*data.notes, f"{name}: {len(keep)} rows"])


def by_column(source: Source, selection: Selection) -> Labels:
    if selection.by is None:
        raise InputError(
            f"Nothing says which rows of {source.name} are which end. "
            "Name the column that does with --by, or give a SOURCE and a TARGET."
        )
    return source.column(selection.by)


def require_read(sources: Sequence[Source], selection: Selection, asked: Iterable[str]) -> None:
    """Refuse an option that none of these formats reads."""
    for name in asked:
        idle = name in FORMAT_OPTIONS and all(name not in each.options for each in sources)
        if idle and getattr(selection, name) is not None:
            raise InputError(f"--{name} does not apply to {sources[0].name}. Leave it out.")
