"""Hold the marginals while iterating, by mixing in real OT pairs only when they slip.

Each round inherits the last one's fitting error, and the pull back to the marginals is only as
strong as sigma². On real data with a small sigma, plain BM² and IMF so walk away from the target.
Real pairs have exact marginals but a blurred coupling. Their share of a batch therefore rises
while simulated ends miss the real ones by more than sampling noise and a tolerance, and falls
otherwise.
"""

import numpy as np

TOLERANCE = 1e-4  # of energy distance, relative to the mean distance between real rows
FIRST_LEVEL = 0.0
GAIN = 0.015
LARGEST_RISE = 6.0  # tolerances, in one round
SLACK = 0.03  # how far below zero the level may sink, so that sampling noise does not raise it
SLICES = 64
NOISE = 0.8  # n times the gap's standard deviation, in one dimension


def marginal_gap(simulated: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> float:
    """The energy distance between two samples of n rows, over the mean distance of real rows.

    A distance is in proportion to its mean projection on random lines, where sorting sums all
    pairs. That is fast enough to use whole shards, and sampling noise falls as 1/n.
    """
    n = len(real)
    lines = rng.standard_normal((SLICES, real[0].size), np.float32)
    x, y = (lines @ rows.reshape(n, -1).T for rows in (simulated, real))
    inside_x, inside_y, pooled = map(_summed_distances, (x, y, np.hstack([x, y])))
    between = (pooled - inside_x - inside_y) * (n - 1) / n
    return (between - inside_x - inside_y) / (2 * inside_y + 1e-9)


def gap_noise(real: np.ndarray, rng: np.random.Generator) -> float:
    """The standard deviation of `marginal_gap` between two samples of this law and size."""
    flat = real.reshape(len(real), -1)
    covariance = np.cov(rng.standard_normal((SLICES, flat.shape[1])) @ flat[:1024].T)
    return NOISE * float(np.linalg.norm(covariance) / (np.trace(covariance) + 1e-9)) / len(real)


def _summed_distances(points: np.ndarray) -> float:
    """The sum of |a - b| over unordered pairs within each row of `points`."""
    n = points.shape[1]
    return float(np.sort(points).sum(0, np.float64) @ (2 * np.arange(n) - n + 1))


def steer(level: float, gaps: list[float], most: float) -> float:
    """The next level. The share of real pairs is the level, or zero when that is negative."""
    excess = np.clip(np.mean(gaps) / TOLERANCE - 1, -LARGEST_RISE, LARGEST_RISE)
    return float(np.clip(level + GAIN * excess, -SLACK, most))
