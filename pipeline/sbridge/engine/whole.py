"""Some rows of each end as they came, for a run that bridges only a subspace of them."""

from collections.abc import Mapping

import numpy as np

from sbridge.data.dataset import Dataset
from sbridge.data.rows import Rows
from sbridge.storage.run import Run

HELD, TRAINED = 0, 1
MOST_VALUES, FEWEST_ROWS = 2**22, 512


def keep_whole(
    run: Run, end: str, data: Dataset, held: np.ndarray, rng: np.random.Generator
) -> None:
    """Write "data-whole-END": a bounded sample of the `held` rows, and one of the others."""
    most = max(MOST_VALUES // data.schema.width, FEWEST_ROWS)
    kinds = np.full(data.rows, -1, np.int8)
    kinds[rng.permutation(held)[:most]] = HELD
    kinds[rng.permutation(np.delete(np.arange(data.rows), held))[:most]] = TRAINED
    parts: Mapping[int, list[Rows]] = {HELD: [], TRAINED: []}
    for chunk in data.chunks():
        here, kinds = np.split(kinds, [len(chunk)])
        for kind, found in parts.items():
            found.append(chunk[here == kind])
    for kind, found in parts.items():
        rows = Rows.join(found)
        run.shards.write(f"data-whole-{end}", kind, rows[rng.permutation(len(rows))].arrays(), {})


def whole_rows(run: Run, end: str, kind: int) -> Rows:
    return Rows.from_arrays(run.shards.read(f"data-whole-{end}", kind))
