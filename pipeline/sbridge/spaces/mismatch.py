"""How far two ends are from being linear maps of each other, which a Gaussian bridge would join."""

from collections.abc import Mapping

import numpy as np
import torch

from sbridge.core.gaussian import bridge_gain
from sbridge.core.randomness import numpy_stream
from sbridge.data.rows import Rows
from sbridge.pools import one_thread
from sbridge.spaces.frame import Frame

ROWS, LINES, WIDEST = 8192, 64, 64


def mismatch(frame: Frame, samples: Mapping[str, Rows]) -> float:
    """The sliced Wasserstein distance that the best linear map leaves, less its sampling noise.

    It is not taken of wide rows, where a line shows nothing but a Gaussian.
    """
    rng, n = numpy_stream("mismatch"), min(ROWS, *map(len, samples.values())) // 2 * 2
    if len(samples) < 2 or samples["target"].values[0].size > WIDEST:
        return 0.0
    samples = {end: x.resampled(rng) for end, x in samples.items()}
    ends = (frame.enter(end, x[rng.permutation(len(x))[:n]], rng) for end, x in samples.items())
    x, y = (unconditioned(z.values.reshape(n, -1).astype(float), z.condition) for z in ends)
    lines = rng.standard_normal((x.shape[1], LINES))
    lines /= np.linalg.norm(lines, axis=0)

    def squared(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.mean((np.sort(a, 0) - np.sort(b, 0)) ** 2))

    with one_thread():
        first, last = (torch.from_numpy(z.T @ z / n) for z in (x, y))
        gain = bridge_gain(first, last, 1e-6).numpy()
        x, y = x @ gain @ lines, y @ lines
    noise = (squared(*np.split(x, 2)) + squared(*np.split(y, 2))) / 4
    return round(max(squared(x, y) - noise, 0) ** 0.5, 3)


def unconditioned(x: np.ndarray, condition: np.ndarray | None) -> np.ndarray:
    """Rows (n, d) less their mean, which is linear in the condition if they can show that."""
    x = x - x.mean(0)
    if condition is None or 4 * condition.shape[1] > len(x):
        return x
    given = condition - condition.mean(0, dtype=float)
    with one_thread():
        return np.asarray(x - given @ np.linalg.lstsq(given, x, rcond=1e-6)[0])
