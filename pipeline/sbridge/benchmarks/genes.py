"""Expression in and out: blood cells under interferon (Kang et al. 2018), and simulated counts.

The folder has kang.h5ad, from `data/pbmc_stim.RData` of github.com/immunogenomics/harmony, with a
log-normalised X, a counts layer, and condition (ctrl or stim) and cell_type in obs.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import mannwhitneyu

from sbridge.benchmarks.accuracy import Options, Row
from sbridge.benchmarks.costs import SBRIDGE, cost_of
from sbridge.data.cells import require_anndata
from sbridge.verbs.fit import fit

GENES, TRAINED, FEWEST = 2000, 0.7, 50
CHANGED, BLOCK = 0.1, 1000  # the share of simulated genes that respond; and cells drawn at once


def genes(options: Options) -> Iterator[Row]:
    """Unseen cells, then each type with a fit that has only its controls, then null genes."""
    cells = require_anndata("This benchmark").read_h5ad(options.path("kang's folder") / "kang.h5ad")
    cells = cells[:, np.sort(np.argsort(-cells.X.toarray().var(0))[:GENES])].copy()
    counts, kind = cells.copy(), cells.obs["cell_type"].to_numpy()
    counts.X, after = cells.layers["counts"], (cells.obs["condition"] == "stim").to_numpy()
    common = [
        k for k in np.unique(kind) if min(np.bincount(after[kind == k], minlength=2)) >= FEWEST
    ]
    for seed in options.seeds:
        unseen, settings = np.random.default_rng(seed).random(len(kind)) > TRAINED, {"seed": seed}
        for name, data in {"30% of cells": cells, "30% of counts": counts}.items():
            found = _predicted(data[~unseen], data[unseen], **settings, **options.fit)
            yield {"held out": name, "seed": seed, **found}
        for k in common[: 1 if options.quick else None]:
            train, test = cells[~(after & (kind == k))], cells[kind == k]
            found = _predicted(train, test, within="cell_type", **settings, **options.fit)
            yield {"held out": k, "seed": seed, **found}
        yield {"held out": "simulated cells", "seed": seed, **_null_genes(seed, options)}


def _predicted(train: Any, test: Any, **settings: Any) -> Row:
    """The effect is the correlation of the predicted with the real mean change.

    A mean shift is from all controls, or from those of the `alike` types that were stimulated.
    """
    began = time.process_time()
    (source, target), (start, goal) = (
        [cells[cells.obs["condition"] == name] for name in ("ctrl", "stim")]
        for cells in (train, test)
    )
    model = fit(train, by="condition", control="ctrl", **settings)
    moved = model.translate(start, condition="stim")
    alike = source[source.obs["cell_type"].isin(target.obs["cell_type"])]
    x, real, y = (each.X.toarray() for each in (start, goal, moved))
    change, changes = real.mean(0) - x.mean(0), {"": y.mean(0) - x.mean(0)}
    for name, first in {"_mean_shift": source, "_alike_shift": alike}.items():
        changes[name] = target.X.toarray().mean(0) - first.X.toarray().mean(0)
    varied = real.var(0) > 0
    return {
        **{f"effect{name}": np.corrcoef(each, change)[0, 1] for name, each in changes.items()},
        **{f"error{name}": float(np.square(each - change).sum()) for name, each in changes.items()},
        "negative_%": 100 * np.mean(y < 0),
        "zeros_%": 100 * np.mean(y == 0),
        "real_zeros_%": 100 * np.mean(real == 0),
        "variance_over_real": float(y.var(0).sum() / real.var(0).sum()),
        "of_trained_cells": float(target.X.toarray().var(0).sum() / real.var(0).sum()),
        "of_median_gene": float(np.median(y.var(0)[varied] / real.var(0)[varied])),
        "cpu_seconds": time.process_time() - began,
    }


def _counts(cells: int, width: int, depth: float, treated: bool, seed: int) -> Any:
    """Poisson counts of four types with unequal depths. Treatment triples the first genes."""
    law, rng = np.random.default_rng(0), np.random.default_rng([seed, treated])
    rates = np.exp(1.2 * law.standard_normal(width) + 0.5 * law.standard_normal((4, width)))
    rates *= depth / rates.mean() * np.where(np.arange(width) < treated * CHANGED * width, 3, 1)
    sizes = np.diff([*range(0, cells, BLOCK), cells])
    means = (rates[rng.integers(4, size=n)] * rng.gamma(8, 1 / 8, (n, 1)) for n in sizes)
    counts = sparse.vstack([sparse.csr_matrix(rng.poisson(x), dtype=np.float32) for x in means])
    return require_anndata("This benchmark").AnnData(counts)


def _null_genes(seed: int, options: Options) -> Row:
    """The share of genes that a rank test against other controls calls changed, at p < 0.05."""
    source, target, start, real, controls = (
        _counts(1000, GENES, 0.5, i in (1, 3), 5 * seed + i) for i in range(5)
    )
    moved, found = fit(source, target, seed=seed, **options.fit).translate(start), Row()
    for name, cells in {"": moved, "_real": real, "_unchanged": start}.items():
        called = mannwhitneyu(cells.X.toarray(), controls.X.toarray()).pvalue < 0.05
        changed, null = np.split(called, [int(CHANGED * GENES)])
        found |= {f"null_called{name}_%": 100 * null.mean(), f"found{name}_%": 100 * changed.mean()}
    return found


def atlas(options: Options) -> Iterator[Row]:
    """The cost of a fit on --rows cells by 20,000 sparse genes, half of them at each end."""
    with tempfile.TemporaryDirectory() as folder:
        ends = [Path(folder, f"{end}.h5ad") for end in ("source", "target")]
        for treated, path in enumerate(ends):
            _counts(options.rows // 2, 20_000, 0.06, bool(treated), 0).write_h5ad(path)
        settings = [f"--set={each}" for each in options.fit.get("set", ())]
        cost = cost_of(
            [*SBRIDGE, "fit", *ends, "--run", f"{folder}/run", "--mlflow=off", *settings]
        )
        megabytes = round(sum(path.stat().st_size for path in ends) / 1e6)
        yield {"cells": options.rows, "files_mb": megabytes, **cost}
