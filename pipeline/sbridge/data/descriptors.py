"""Tables of vectors that describe a condition's classes, so that an unseen one can be predicted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbridge.data.conditions import Column, positions
from sbridge.data.containers import open_source
from sbridge.data.dataset import Dataset
from sbridge.data.features import agree, select
from sbridge.data.names import Labels, listing
from sbridge.data.pairs import unique_keys
from sbridge.data.selection import Covariate, Selection
from sbridge.errors import InputError

MOST_VALUES, FEWEST_ROWS = 2**21, 64  # that give a class's mean


def described(covariates: Sequence[Covariate], selection: Selection, given: Any) -> list[Covariate]:
    """The covariates with their vectors. A table has a column named as the label that it describes.

    `given` is a table or a list of them, in place of the files that the selection names.
    """
    found, tables = list(covariates), selection.descriptors if given is None else given
    for table in tables if isinstance(tables, list | tuple) else [tables]:
        source = open_source(table, "the descriptors", Selection())
        free = [i for i, each in enumerate(found) if each.classes and not each.vectors]
        index = next((i for i in free if source.has_column(found[i].name)), None)
        if index is None:
            raise InputError(
                f"{source.name} must have a column named as a label of --within, or of --by with "
                f"--control. Those are: {listing(found[i].name for i in free)}."
            )
        label, keyed = found[index], Selection(key=found[index].name)
        data = select(source, agree([source], keyed), keyed, None)
        names, vectors = unique_keys(data, label.name), data.whole().values.reshape(data.rows, -1)
        usable = (names != "") & np.isfinite(vectors).all(1)
        classes = tuple(names[usable].tolist())
        if lacking := [name for name in label.classes or () if name not in classes]:
            raise InputError(f"{source.name} has no whole row for {listing(lacking)}. Add one.")
        update = {"classes": classes, "seen": label.classes}
        found[index] = label.model_copy(
            update=update | {"vectors": tuple(map(tuple, vectors[usable].tolist()))}
        )
    return found


def with_untreated(
    label: Covariate, column: Column, controls: Dataset, treated: Dataset
) -> Covariate:
    """The label with the classes that have only controls, each as a blend of the treated ones.

    A class counts by the root of its treated rows, over the squared distance between the controls'
    means. Large values enter as logarithms, so that no one column decides.
    """
    if not isinstance(column, Labels) or label.vectors:
        return label
    seen = label.classes or ()
    if not (new := [x for x in column.present(controls.indices()) if x not in seen]):
        return label
    classes, means = (*seen, *new), []
    most, rng = max(MOST_VALUES // controls.schema.width, FEWEST_ROWS), np.random.default_rng(0)
    where = positions(column, classes)
    for k in range(len(classes)):
        rows = rng.permutation(controls.indices()[where[controls.indices()] == k])[:most]
        x = replace(controls, keep=np.sort(rows)).whole().values.reshape(len(rows), -1)
        means.append(np.arcsinh(x).mean(0, float))
    apart = np.square(np.array(means[len(seen) :])[:, None] - means[: len(seen)]).sum(2)
    blends = np.sqrt(np.bincount(where[treated.indices()], minlength=len(seen))) / (apart + 1e-30)
    vectors = np.vstack([np.eye(len(seen)), blends / blends.sum(1, keepdims=True)])
    update = {"classes": classes, "seen": seen, "vectors": tuple(map(tuple, vectors.tolist()))}
    return label.model_copy(update=update)
