"""What a model remembers of a condition's columns, and the vector that they make."""

from collections.abc import Sequence

import numpy as np

from sbridge.data.conditions import Column, missing, positions, taken
from sbridge.data.dataset import Dataset
from sbridge.data.names import Labels, as_number, listing
from sbridge.data.selection import Covariate, Schema
from sbridge.errors import InputError

MAX_CLASSES, MAX_WIDTH = 1000, 4096


def covariates_of(schema: Schema) -> tuple[Covariate, ...]:
    """The columns that a model's condition is made of."""
    classes = schema.classes
    return schema.covariates or tuple(Covariate(name=x, classes=classes) for x in schema.within)


def covariate(name: str, datasets: Sequence[Dataset], columns: Sequence[Column]) -> Covariate:
    """What these rows show of a column."""
    pairs = list(zip(datasets, columns, strict=True))
    if not isinstance(columns[0], Labels):
        values = np.concatenate([np.asarray(x)[data.indices()].ravel() for data, x in pairs])
        return Covariate(name=name, span=(values.min(), values.max()))
    classes = columns[0].present(datasets[0].indices())
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The condition of {datasets[0].name} has {len(classes)} classes, and the limit is "
            f"{MAX_CLASSES}. Use a coarser label, or a vector of numbers."
        )
    return Covariate(name=name, classes=tuple(classes))


def conditioned(
    schema: Schema, covariates: Sequence[Covariate], columns: Sequence[Column]
) -> Schema:
    """The schema with this condition. One label alone is a class."""
    classes = covariates[0].classes if len(covariates) == 1 and not covariates[0].vectors else None
    width = encode(covariates, [taken(column, [0]) for column in columns]).shape[1]
    if width > MAX_WIDTH:
        raise InputError(
            f"The condition takes {width} numbers, and the limit is {MAX_WIDTH}. "
            "Use fewer classes, or shorter descriptors."
        )
    names = tuple(each.name for each in covariates)
    update = {"within": names, "covariates": tuple(covariates), "classes": classes}
    return schema.model_copy(update=update | {"condition_width": width})


def encode(covariates: Sequence[Covariate], columns: Sequence[Column]) -> np.ndarray:
    """The vector of each row: a number as it is, and a label one-hot or by its descriptors.

    A dose is instead shared between the two knots beside it, for each part of the code before it.
    So every treatment has its own curve, which is straight from one fitted dose to the next.
    """
    parts: list[np.ndarray] = []
    for each, column in zip(covariates, columns, strict=True):
        if isinstance(column, Labels):
            where = positions(column, each.classes or ())
            parts.append(np.array(each.vectors or np.eye(len(each.classes or ())), "f4")[where])
        elif each.knots is None:
            parts.append(column)
        elif len(each.knots) > 1:
            code, dose = parts.pop(), column[:, 0]
            parts += [code[:, [i]] * _hats(dose, knots) for i, knots in enumerate(each.knots)]
        else:
            hats, codes = _hats(column[:, 0], each.knots[0]), parts.pop().T if parts else ()
            parts += [hats, *(hats * x[:, None] for x in codes)]
    return np.hstack(parts, dtype=np.float32)


def _hats(x: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Weights (n, knots) that interpolate linearly, and past the ends extrapolate."""
    left, share = (each[:, None] for each in beside(x, np.asarray(knots)))
    at = np.arange(len(knots))
    return np.asarray((at == left) * (1 - share) + (at == left + 1) * share, np.float32)


def beside(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knot that starts the stretch nearest to each x, and how far along it x lies."""
    if len(knots) == 1:
        return np.zeros(len(x), int), np.zeros(len(x))
    left = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    return left, (x - knots[left]) / (knots[left + 1] - knots[left])


def groups_of(covariates: Sequence[Covariate], columns: Sequence[Column], i: int) -> np.ndarray:
    """Which of dose i's sets of knots is each row's."""
    before = columns[i - 1]
    if len(covariates[i].knots or ()) > 1 and isinstance(before, Labels):
        return positions(before, covariates[i - 1].classes or ())
    return np.zeros(len(missing(before)), int)


def attach(data: Dataset, columns: Sequence[Column]) -> None:
    """Give rows their condition under their schema, and refuse one that does not fit it."""
    schema, rows = data.schema, data.indices()
    classes, width = schema.classes, schema.condition_width
    if not columns or not width:
        if classes is not None:
            raise InputError(f"{data.name} needs a label for each row, one of: {listing(classes)}.")
        if width:
            raise InputError(f"{data.name} needs a condition of {width} numbers for each row.")
        if columns:
            raise InputError(f"{data.name} has a condition, but the source had none. Leave it out.")
        return
    covariates = covariates_of(schema) or [Covariate(name="the condition", classes=classes)]
    if len(covariates) != len(columns):
        raise InputError(f"The condition needs {len(covariates)} columns, not {len(columns)}.")
    for index, (each, column) in enumerate(zip(covariates, columns, strict=True)):
        here = rows[~missing(column)[rows]]
        if isinstance(column, Labels) != (each.classes is not None):
            needed = f"a label, one of: {listing(each.classes)}" if each.classes else "numbers"
            raise InputError(f"For each row, {data.name} needs {needed}.")
        if isinstance(column, Labels):
            _compare_labels(data, each, column.present(here))
        elif each.span:
            origin = () if each.origin is None else (each.origin,)
            known = [(*knots, *origin) for knots in each.knots or [each.span]]
            spans = np.array([(min(x), max(x)) for x in known])
            spans = spans[groups_of(covariates, columns, index)[here]]
            _compare_numbers(data, each.name, column[here], spans)
    if isinstance(columns[0], Labels) and classes is not None:
        data.condition = positions(columns[0], classes)
        data.notes.append(f"{data.name}: conditioned on the classes {listing(classes)}")
        return
    data.condition = encode(covariates, columns)
    if data.condition.shape[1] != width:
        raise InputError(f"{data.name} needs a condition of {width} numbers for each row.")
    kinds = [f"{x.name} ({'label' if x.classes else 'number'})" for x in covariates]
    data.notes.append(f"{data.name}: conditioned on {listing(kinds)}")


def _compare_labels(data: Dataset, known: Covariate, present: list[str]) -> None:
    """Refuse a class that the model cannot know, and point out one that it has to predict."""
    classes = known.classes or ()
    if strangers := [name for name in present if name not in classes]:
        numeric = np.isfinite([*map(as_number, (*strangers, *classes))]).all()
        raise InputError(
            f"{data.name} has rows of class {listing(strangers)}, which the model never saw. "
            f"It knows: {listing(classes, 30)}."
            + f" To interpolate, fit with {known.name}:number."
            * int(numeric)
        )
    if new := [name for name in present if name not in (known.seen or classes)]:
        data.caution(f"the fit never saw {listing(new)}, so the results rest on classes like it")


def _compare_numbers(data: Dataset, name: str, values: np.ndarray, spans: np.ndarray) -> None:
    outside = ((values < spans[:, :1]) | (values > spans[:, 1:])).any(1)
    if outside.any():
        low, high = spans[outside.argmax()]
        data.caution(
            f"{name} is outside the fitted range, {low:g} to {high:g}, in {outside.sum()} rows, "
            "whose results are guesses"
        )
