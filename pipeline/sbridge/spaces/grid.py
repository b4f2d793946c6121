"""Columns that were saved as whole numbers, or with a few decimals. A grid is 10 ** decimals."""

from collections.abc import Callable

import numpy as np

ROUNDING = 2.0**-22  # of a value that was stored as float32, with room to spare
MOST_DECIMALS = 6
FEWEST_LEVELS = 13  # fewer may be round by choice, as 0, 0.5 and 1 are
MOST_STEPS = 2**20  # from zero, for a grid to show through the rounding of float32


def grid_of(x: np.ndarray) -> float:
    """The coarsest grid on which all of these sorted values lie, or 0."""
    if (x == np.rint(x)).all():
        return 1.0
    grids = 10.0 ** np.arange(1, MOST_DECIMALS + 1)
    for some in (x[-8:], x):  # most columns fail on the first few
        steps = np.multiply.outer(grids, some)
        single = (some == some.astype(np.float32)).all() and abs(steps).max(1) < MOST_STEPS
        error = np.where(single, 2.0**-23, 2.0**-50)[..., None] * abs(steps)
        grids = grids[(abs(steps - np.rint(steps)) <= error).all(1) & (error.max(1) < 1 / 8)]
        if not len(grids):
            return 0.0
    return float(grids[0]) if 1 + np.count_nonzero(np.diff(x)) >= FEWEST_LEVELS else 0.0


def onto(x: np.ndarray, grid: np.ndarray, rounded: Callable = np.rint) -> np.ndarray:
    if not grid.any():
        return x
    return np.where(grid > 0, rounded(x * grid.clip(1)) / grid.clip(1) + 0.0, x)


def upward(steps: np.ndarray) -> np.ndarray:
    """Rounding up, but not from a step that float32 held a little too high."""
    return np.ceil(steps - np.minimum(abs(steps) * ROUNDING, 0.25))
