"""Distances between two samples, each a NumPy array with one row a point.

Rows of any shape are flattened. Sums run in float64 on centred, rescaled copies, so neither the
data's offset nor its scale costs precision, and no n x m matrix is ever held whole.
"""

import math
from collections.abc import Callable

import numpy as np

from sbridge.errors import InputError
from sbridge.pools import pools

BLOCK = 256  # rows a side of one block of pairs: 512 KB, which stays in cache
DIRECTIONS = 256
FOLDS = 5

Pairwise = Callable[[np.ndarray, np.ndarray], np.ndarray]


def energy_distance(x: np.ndarray, y: np.ndarray) -> float:
    """E|x - y| - E|x - x'|/2 - E|y - y'|/2, in the data's units.

    Diagonal terms are left out, so the estimate is unbiased: two samples of one law give zero on
    average, and may give less. The time is quadratic in the number of rows.
    """
    x, y, scale = _framed(x, y, least=2)
    between = _mean_between(_distances, x, y)
    # Centring each sample on itself keeps its inner distances exact however far the other lies.
    inside = sum(_mean_within(_distances, z - z.mean(0)) for z in (x, y))
    return scale * (between - inside / 2)


def sliced_wasserstein(x: np.ndarray, y: np.ndarray, seed: int = 0) -> float:
    """The root mean square of W2 between projections on random directions, in the data's units.

    Directions come in orthonormal frames, so a shift by m scores exactly |m| / sqrt(d) while
    d <= 256. Sampling noise keeps the estimate above zero.
    """
    x, y, scale = _framed(x, y, least=1)
    (n, d), m = x.shape, len(y)
    # Both quantile functions are constant between these cuts, given in units of 1 / (n m).
    cuts = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    widths, in_x, in_y = np.diff(cuts) / (n * m), cuts[:-1] // m, cuts[:-1] // n
    rng = np.random.default_rng(seed)
    squares = []
    for _ in range(math.ceil(DIRECTIONS / d)):
        frame = np.linalg.qr(rng.standard_normal((d, min(d, DIRECTIONS))))[0].T
        for start in range(0, len(frame), 16):
            directions = frame[start : start + 16]
            gaps = np.sort(directions @ x.T)[:, in_x] - np.sort(directions @ y.T)[:, in_y]
            squares.append(gaps**2 @ widths)
    return scale * math.sqrt(np.concatenate(squares).mean())


def classifier_auc(x: np.ndarray, y: np.ndarray, seed: int = 0) -> float:
    """The cross-validated area under the ROC curve of boosted trees that tell x from y.

    0.5 means that the trees cannot tell the samples apart, and 1 that they always can.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    x, y, _ = _framed(x, y, least=2)
    fewest = min(len(x), len(y))
    state = seed % 2**32
    trees = HistGradientBoostingClassifier(
        max_iter=60,
        learning_rate=0.15,
        max_leaf_nodes=12,
        max_bins=32,
        min_samples_leaf=min(20, max(1, fewest // 8)),
        early_stopping=False,
        random_state=state,
    )
    # Row i of each sample shares a fold: a row whose twin was trained on would be called wrongly.
    folds = PredefinedSplit(np.r_[: len(x), : len(y)] % min(FOLDS, fewest))
    is_y = np.repeat([False, True], [len(x), len(y)])
    # Threads wait for each other at every node, which takes minutes once any core is busy.
    with pools().limit(limits=1, user_api="openmp"):
        areas = cross_val_score(trees, np.concatenate([x, y]), is_y, cv=folds, scoring="roc_auc")
    return float(areas.mean())


def transport_cost(x0: np.ndarray, x1: np.ndarray) -> float:
    """The mean squared move E|x1 - x0|² of matched rows, in the data's units squared."""
    if np.shape(x0) != np.shape(x1) or len(x0) == 0:
        raise InputError(f"Matched rows need one shape, not {np.shape(x0)} and {np.shape(x1)}.")
    total = 0.0
    for start in range(0, len(x0), BLOCK):
        rows = slice(start, start + BLOCK)
        move = np.subtract(x1[rows], x0[rows], dtype=np.float64)
        total += float(np.vdot(move, move))
    return total / len(x0)


def frechet_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|m_x - m_y|² + tr(C_x + C_y - 2 (C_x C_y)^½): squared W2 between the fitted Gaussians.

    With C = RᵀR, the trace of the root is the sum of the singular values of R_x R_yᵀ, which
    stays accurate with fewer rows than dimensions. The estimate is biased upward, more so on
    fewer rows: compare it only at equal sample sizes.
    """
    x, y, scale = _framed(x, y, least=2)
    rx, ry = (
        np.asarray(np.linalg.qr(z - z.mean(0), mode="r")) / math.sqrt(len(z) - 1) for z in (x, y)
    )
    shift = np.square(x.mean(0) - y.mean(0)).sum()
    overlap = np.linalg.svd(rx @ ry.T, compute_uv=False).sum()
    return scale * scale * max(0.0, float(shift + np.vdot(rx, rx) + np.vdot(ry, ry) - 2 * overlap))


def kernel_distance(x: np.ndarray, y: np.ndarray) -> float:
    """The unbiased squared maximum mean discrepancy under the kernel (a·b / d + 1)³.

    Both samples are first centred on y and divided by y's overall spread, so the result has no
    units and scores against one y can be compared.
    """
    x, y, _ = _framed(x, y, least=2)
    spread = math.sqrt(np.square(y).mean()) or 1.0
    x, y = x / spread, y / spread
    return _mean_within(_cubic, x) + _mean_within(_cubic, y) - 2 * _mean_between(_cubic, x, y)


def psnr(x: np.ndarray, y: np.ndarray, peak: float | None = None) -> float:
    """10 log10(peak² / mean squared error) of x against y, in dB. `peak` defaults to y's range."""
    error = transport_cost(x, y) / np.size(y[0])
    if peak is None:
        peak = float(np.max(y)) - float(np.min(y))
    if error == 0:
        return math.inf
    return 20 * math.log10(peak) - 10 * math.log10(error) if peak > 0 else -math.inf


def _framed(x: np.ndarray, y: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Flat float64 copies, centred on y's mean and divided by the returned scale."""
    if min(len(x), len(y)) < least:
        raise InputError(f"A distance needs {least} rows a sample, not {len(x)} and {len(y)}.")
    x, y = (np.array(z, dtype=np.float64).reshape(len(z), -1) for z in (x, y))
    if x.shape[1] != y.shape[1]:
        raise InputError(f"Rows of {x.shape[1]} and of {y.shape[1]} values cannot be compared.")
    centre = y.mean(0)
    x -= centre
    y -= centre
    scale = float(max(x.max(), -x.min(), y.max(), -y.min())) or 1.0
    x /= scale
    y /= scale
    return x, y, scale


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = (-2 * a) @ b.T
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _cubic(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    linear = a @ b.T / a.shape[1] + 1
    return linear * linear * linear


def _mean_between(pairwise: Pairwise, x: np.ndarray, y: np.ndarray) -> float:
    total = sum(
        pairwise(x[i : i + BLOCK], y[j : j + BLOCK]).sum()
        for i in range(0, len(x), BLOCK)
        for j in range(0, len(y), BLOCK)
    )
    return float(total) / (len(x) * len(y))


def _mean_within(pairwise: Pairwise, x: np.ndarray) -> float:
    """The mean of a symmetric function over pairs of different rows."""
    total = 0.0
    for i in range(0, len(x), BLOCK):
        rows = x[i : i + BLOCK]
        square = pairwise(rows, rows)
        total += square.sum() - square.trace()
        for j in range(i + BLOCK, len(x), BLOCK):
            total += 2 * pairwise(rows, x[j : j + BLOCK]).sum()
    return float(total) / (len(x) * (len(x) - 1))
