"""Tables of vectors that describe a condition's classes, so that an unseen one can be predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sbridge.data.containers import open_source
from sbridge.data.features import agree, select
from sbridge.data.names import listing
from sbridge.data.pairs import unique_keys
from sbridge.data.selection import Covariate, Selection
from sbridge.errors import InputError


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
