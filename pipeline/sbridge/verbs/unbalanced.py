"""Settle the growth of an unbalanced fit, from the rows that will train."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.engine.ingest import hold_out
from sbridge.errors import refuse_first
from sbridge.methods.recipe import Recipe
from sbridge.methods.table import method_named
from sbridge.spaces.growth import Growth, settle
from sbridge.spaces.subspace import is_counted, knees_of

MOST_ROWS, MOST_VALUES, FEWEST_ROWS = 2**16, 2**23, 256


def growth_between(ends: Mapping[str, Dataset], recipe: Recipe) -> Growth:
    """The shares that training meets then agree, whichever rows were held out."""
    refuse_first(
        {
            "A gaussian source has no parts to grow. Leave out --unbalanced.": len(ends) < 2,
            "Known pairs say where mass goes, so leave out --unbalanced. To weigh rows, use "
            "--weights.": recipe.paired or method_named(recipe.method).semi_paired,
        }
    )
    source, target = (_trained(recipe, end, data) for end, data in ends.items())
    schema, samples = ends["source"].schema, {"source": source.values, "target": target.values}
    knees = knees_of(samples) if is_counted(schema, samples) else [0.0, 0.0]
    growth = settle(source, target, recipe.unbalanced, schema.classes is not None, knees)
    growth = growth.scaled(ends["source"])
    low, high = np.quantile(growth(source), [0.05, 0.95])
    note = f"Growth runs from {low:.2g} to {high:.2g} in nine source rows of ten."
    if np.ptp(growth.factors) < 1e-9:
        note = "The rows show no clear growth, so mass is conserved. "
        note += "A higher --set unbalanced asks for less evidence."
    ends["source"].notes.append(note)
    return growth


def _trained(recipe: Recipe, end: str, data: Dataset) -> Rows:
    held, rng = hold_out(recipe, end, data)
    most = min(max(MOST_VALUES // data.schema.width, FEWEST_ROWS), MOST_ROWS)
    chosen = np.sort(rng.permutation(np.delete(data.indices(), held))[:most])
    return replace(data, keep=chosen).whole()[rng.permutation(len(chosen))]
