"""moscot's fates for the lineage task. A script for a Python that has moscot, and not sbridge.

python -P moscot_peer.py CELLS.h5ad FATES.npy
"""

import sys
from importlib import import_module

import anndata
import numpy as np

DENSE, BATCH = 10**8, 1024  # pairs of cells; with more, costs are computed a batch at a time

if __name__ == "__main__":
    cells = anndata.read_h5ad(sys.argv[1])
    first, last = sorted(set(cells.obs["day"]))
    types = cells.obs["type"][cells.obs["day"] == last].to_numpy()
    batch = BATCH if len(types) * (cells.n_obs - len(types)) > DENSE else None
    problem = import_module("moscot.problems.time").TemporalProblem(cells)
    solved = problem.prepare("day", joint_attr="X_spring").solve(batch_size=batch)[first, last]
    wanted = np.equal.outer(types, ["Neutrophil", "Monocyte"]).astype(float)
    pulled = np.asarray(solved.solution.pull(wanted))
    np.save(sys.argv[2], pulled * (cells.n_obs - len(types)))
