"""KL to the Gaussian bridge after each iteration of IMF and IPF: exact, and learned."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sbridge.core.gaussian import (
    bridge_covariance,
    gaussian_kl,
    imf_iterates,
    ipf_iterates,
    matrix_function,
)
from sbridge.engine.hardware import Hardware
from sbridge.engine.model import AVERAGE
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Leg
from sbridge.plan.job import Deployment
from sbridge.storage.run import Run
from sbridge.verbs.fit import fit

COVARIANCES = (
    torch.tensor([[1.5, 0.7], [0.7, 0.8]]).double(),
    torch.tensor([[0.6, -0.4], [-0.4, 1.6]]).double(),
)
EPS = 0.5
EXACT = {"imf": imf_iterates, "ipf": ipf_iterates}


def iterations(folder: Path, count: int = 8, steps: int = 300) -> list[dict[str, Any]]:
    """Each iteration is one round of `steps`, from the published start. Runs go in `folder`."""
    rng, truth = np.random.default_rng(0), bridge_covariance(*COVARIANCES, EPS)
    ends = [_rows(covariance, 50_000, rng) for covariance in COVARIANCES]
    rows = []
    for method, iterates in EXACT.items():
        settings = {
            "coupling.start": "independent" if method == "imf" else "reference",
            "coupling.warmup": 1 / count,
            "coupling.phases": count,
            "coupling.anchor": 0,
            "network.width": 32,
            "train.batch": 512,
            "train.steps": steps,
            "train.lr": 3e-3,
        }
        place, how = folder / method, {"keep": "all", "mlflow": "off", "set": settings}
        fit(*ends, run=place, method=method, sigma=EPS**0.5, rounds=count, **how)
        run, hardware = Run.open(place), Hardware.choose(Deployment())
        for version, exact in enumerate(islice(iterates(*COVARIANCES, EPS), 1, count + 1), 1):
            bridge = Bridge([Leg(run.header, run.tensors(version, AVERAGE), hardware)])
            if version % 2:  # odd rounds fit the backward direction
                pairs = bridge.translate(ends[1], reverse=True), ends[1]
            else:
                pairs = ends[0], bridge.translate(ends[0])
            found = {"exact": exact, "learned": torch.tensor(np.hstack(pairs)).T.cov()}
            divergences = {name: gaussian_kl(joint, truth) for name, joint in found.items()}
            rows.append({"method": method, "iteration": version} | divergences)
    return rows


def _rows(covariance: torch.Tensor, n: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian rows with exactly this covariance."""
    z = torch.tensor(rng.standard_normal((n, len(covariance))))
    white = z @ matrix_function(z.T.cov(), torch.rsqrt)
    return (white @ matrix_function(covariance, torch.sqrt)).numpy()


def plot_iterations(rows: list[dict[str, Any]], out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, colour in zip(EXACT, ("C0", "C1"), strict=True):
        ours = [row for row in rows if row["method"] == method]
        for kind, style in (("exact", "-"), ("learned", "o")):
            points = zip(*((row["iteration"], row[kind]) for row in ours), strict=True)
            axes.semilogy(*points, style, color=colour, label=f"{method.upper()}, {kind}")
    axes.set(xlabel="iteration", ylabel="KL from the coupling to the bridge's")
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)
