"""Error against the number of rows, beside the simpler tools that a user could pick instead."""

import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from sbridge.benchmarks.accuracy import PEER, Options, Row, samples
from sbridge.benchmarks.problems import Bends, Mixture, Problem, Product
from sbridge.benchmarks.scoring import Translate, conditional_error
from sbridge.methods.gaussian import gaussian_bridge
from sbridge.verbs.fit import fit
from sbridge.verbs.status import status

PROBLEMS = (
    *((Mixture, 16, 0.1), (Mixture, 64, 1.0)),
    *((Product, 16, 0.5), (Product, 16, 0.05), (Product, 48, 0.1)),
    *((Bends, 8, 0.2), (Bends, 24, 0.5)),
)
SIZES, MOST_SINKHORN = (100, 500, 3000, 20_000, 100_000), 3000
INPUTS, DRAWS = 60, 500
POTENTIAL = {  # LightSB-M, on the rows as they are
    "method": "bridge-matching",
    "network.kind": "mixture",
    "train.reverse": False,
    "smoothing": 0,
}


def few_rows(options: Options) -> Iterator[Row]:
    """cBW-UVP at each size up to `rows`. `base` is our own model with no training."""
    for seed, (kind, d, eps) in product(options.seeds, PROBLEMS):
        if d not in (options.d or [d]) or eps not in (options.eps or [eps]):
            continue
        problem, rng = kind(d, eps, seed), np.random.default_rng(seed)
        error = partial(conditional_error, problem, count=INPUTS, each=DRAWS)
        floor = error(partial(problem.conditional, rng=rng))
        for n in (n for n in SIZES if n <= (500 if options.quick else options.rows)):
            solvers, fitted = _solvers(problem, *samples(problem, seed, n), seed, options)
            errors = {name: error(translate) for name, translate in solvers.items()}
            facts = {"problem": f"{problem.name}, d {d}, eps {eps:g}", "rows": n, "seed": seed}
            yield facts | {**fitted, **errors, "floor": floor}


def _solvers(
    problem: Problem, x0: np.ndarray, x1: np.ndarray, seed: int, options: Options
) -> tuple[dict[str, Translate], Row]:
    """Each solver's translation, and our fit's verdict and seconds, which the peer gets too."""
    sigma, rng, began = math.sqrt(problem.eps), np.random.default_rng(seed), time.perf_counter()
    bridge = fit(x0, x1, sigma=sigma, seed=seed, **options.fit)
    seconds = time.perf_counter() - began
    untrained = {"rounds": 1, "train.steps": 1, "train.lr": 1e-12, "train.batch": 32}
    solvers: dict[str, Translate] = {
        "sbridge": bridge.translate,
        "base": fit(x0, x1, sigma=sigma, seed=seed, set=untrained).translate,
        "potential": fit(x0, x1, sigma=sigma, seed=seed, set=POTENTIAL).translate,
        "gaussian": lambda x: gaussian_bridge(x, x0, x1, 1, problem.eps, rng),
    }
    if len(x0) <= MOST_SINKHORN:
        solvers["sinkhorn"] = _sinkhorn(x0, x1, problem.eps, rng)
    if PEER in options.methods:
        from sbridge.benchmarks.peer import Sf2m

        peer = Sf2m(x0, x1, sigma, seed)
        next(peer.train([seconds]))
        solvers[PEER] = peer.translate
    return solvers, {"seconds": seconds, "verdict": status(bridge)["verdict"]}


def _sinkhorn(x0: np.ndarray, x1: np.ndarray, eps: float, rng: np.random.Generator) -> Translate:
    """POT's entropic plan on all rows, extended to new ones by the target's potential."""
    import ot
    from scipy.special import softmax

    cost = ot.dist(x0, x1).astype(float)
    cost -= cost.min(1, keepdims=True)
    least = cost.min(0)
    found = ot.sinkhorn([], [], cost - least, 2 * eps, stopThr=1e-4, log=True, warn=False)[1]
    potential = np.log(found["v"]).ravel() + least / (2 * eps)

    def translate(x: np.ndarray) -> np.ndarray:
        inputs, which = np.unique(x, axis=0, return_inverse=True)
        chances, out = softmax(potential - ot.dist(inputs, x1) / (2 * eps), 1), np.empty_like(x)
        for index, row in enumerate(chances):
            out[which == index] = x1[rng.choice(len(x1), (which == index).sum(), p=row)]
        return out

    return translate


def plot(rows: list[Row], path: Path) -> None:
    """A panel for each problem, with the geometric mean over seeds."""
    from matplotlib.figure import Figure

    problems = list(dict.fromkeys(row["problem"] for row in rows))
    figure = Figure((11, 2.8 * (len(problems) // 4 + 1)), layout="constrained")
    peers = ("gaussian", "sinkhorn", PEER, "potential")
    lines = {
        "sbridge": "C0o-",
        **{name: f"C{i}.-" for i, name in enumerate(peers, 1)},
        "floor": "k:",
    }
    for index, problem in enumerate(problems):
        panel = figure.add_subplot(len(problems) // 4 + 1, 4, index + 1, title=problem)
        for name, style in lines.items():
            ours = [row for row in rows if row["problem"] == problem and name in row]
            sizes = sorted({row["rows"] for row in ours})
            logs = ([math.log(row[name]) for row in ours if row["rows"] == n] for n in sizes)
            if sizes:
                panel.loglog(sizes, np.exp([np.mean(each) for each in logs]), style, label=name)
        panel.set(xlabel="rows", ylabel="cBW-UVP, %" * (index % 4 == 0))
    figure.legend(
        *panel.get_legend_handles_labels(), loc="lower right", frameon=False, borderaxespad=5
    )
    figure.savefig(path, dpi=100)
