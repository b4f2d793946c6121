"""A screen with shared controls, as one pair of ends for each treatment."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from sbridge.data.conditions import combined, read_column, taken
from sbridge.data.controls import Picked
from sbridge.data.covariates import encode
from sbridge.data.dataset import Dataset
from sbridge.errors import InputError
from sbridge.evaluation.nearest import some

MOST_TREATMENTS = 200


class Arm(NamedTuple):
    """One treatment in one class of `within`, with its rows' positions among all of each end."""

    name: str
    controls: Dataset
    treated: Dataset
    rows: np.ndarray
    columns: np.ndarray


def undealt(dealt: Dataset) -> Dataset:
    """Each control once, in its own input, and with no condition."""
    return replace(cast(Picked, dealt.source).among, schema=dealt.schema)


def arms(controls: Dataset, treated: Dataset) -> Iterator[Arm]:
    """From `undealt` controls, each of which gets every treatment that its class had."""
    source, covariates, k = treated.source, treated.schema.covariates, treated.schema.treated
    labels, ours, theirs = (
        [source.column(x.name) for x in covariates],
        controls.indices(),
        treated.indices(),
    )
    columns = [
        read_column(treated, own, x.name, x.classes is not None)
        for own, x in zip(labels, covariates, strict=True)
    ]
    given, strata = combined(labels[:k], source.rows), combined(columns[k:], source.rows).codes
    if (count := len(np.unique(given.codes[theirs]))) > MOST_TREATMENTS:
        raise InputError(
            f"{source.name} has {count} treatments, and fates and couplings take at most "
            f"{MOST_TREATMENTS}. Give a SOURCE with fewer."
        )
    for code, stratum in np.unique(np.c_[given.codes, strata][theirs], axis=0):
        there = np.flatnonzero((given.codes[theirs] == code) & (strata[theirs] == stratum))
        here = np.flatnonzero(strata[ours] == stratum)
        picks = [np.full(len(here), theirs[there[0]])] * k + [ours[here]] * (len(columns) - k)
        condition = np.zeros((source.rows, treated.schema.condition_width), np.float32)
        condition[ours[here]] = encode(covariates, list(map(taken, columns, picks, strict=True)))
        start = replace(some(controls, here), condition=condition)
        yield Arm(given.values[code].replace(" & ", ","), start, some(treated, there), here, there)
