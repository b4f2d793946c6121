"""moscot's fates for the lineage task. A script for a Python that has moscot, and not sbridge.

python -P moscot_peer.py CELLS.h5ad FATES.npy
"""

import sys
from importlib import import_module

import anndata
import numpy as np

DENSE = 10**8  # pairs of cells
LARGE = {"batch_size": 1024, "epsilon": 0.01}  # for more: little memory, and fewer iterations

if __name__ == "__main__":
    cells = anndata.read_h5ad(sys.argv[1])
    first, last = sorted(set(cells.obs["day"]))
    types = cells.obs["type"][cells.obs["day"] == last].to_numpy()
    options = LARGE if len(types) * (cells.n_obs - len(types)) > DENSE else {}
    problem = import_module("moscot.problems.time").TemporalProblem(cells)
    solved = problem.prepare("day", joint_attr="X_spring").solve(**options)[first, last]
    wanted = np.equal.outer(types, ["Neutrophil", "Monocyte"]).astype(float)
    pulled = np.asarray(solved.solution.pull(wanted))
    np.save(sys.argv[2], pulled * (cells.n_obs - len(types)))
