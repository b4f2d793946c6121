"""Some rows of each end as they came, for a run that bridges only a subspace of them."""

from dataclasses import replace

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.spaces.survey import sampled
from sbridge.storage.run import Run

HELD, TRAINED = 0, 1
MOST_VALUES, FEWEST_ROWS = 2**22, 512


def keep_whole(
    run: Run, end: str, data: Dataset, held: np.ndarray, rng: np.random.Generator
) -> None:
    """Write "data-whole-END": some `held` rows, some of the others, and the survey's sample."""
    most = max(MOST_VALUES // data.schema.width, FEWEST_ROWS)
    kinds = [rng.permutation(x)[:most] for x in (held, np.delete(np.arange(data.rows), held))]
    for kind, chosen in enumerate([*kinds, sampled(data)]):
        rows = replace(data, keep=data.indices()[np.sort(chosen)]).whole()
        rows = rows[rng.permutation(len(rows))] if kind in (HELD, TRAINED) else rows
        run.shards.write(f"data-whole-{end}", kind, rows.arrays(), {})


def whole_rows(run: Run, end: str, kind: int) -> Rows:
    return Rows.from_arrays(run.shards.read(f"data-whole-{end}", kind))


def surveyed_rows(run: Run, end: str) -> Rows:
    """Those whose values an unchanged column is mapped onto, so that their chance cancels.

    A run that did not keep them gives its trained ones.
    """
    return whole_rows(run, end, max(run.shards.committed(f"data-whole-{end}")))
