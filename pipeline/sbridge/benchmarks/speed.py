"""Every verb, method family, size and format, beside the least that it could take."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sbridge.benchmarks.accuracy import Options, timed_fit
from sbridge.benchmarks.floors import Row, beside, best_seconds, counted_products, fit_products
from sbridge.benchmarks.formats import formats
from sbridge.benchmarks.interfaces import interfaces
from sbridge.methods.couplings import PAIRED
from sbridge.methods.table import METHODS

FAMILIES = ("bm2", "imf", "bridge-matching", "sf2m", "rectified-flow", "i2sb", "ddbm", "diffusion")
SIZES = ((500, 1000), (50_000, 3), (500_000, 3), (5_000_000, 3), (50_000, 100), (50_000, 1000))
IMAGES = (2000, 3, 32, 32)
ROUNDS = 4  # of the default 10 to 40: a round's cost does not depend on their number
MOST_TRANSLATED, COUNTED = 500_000, 64  # rows


def speed(options: Options) -> Iterator[Row]:
    yield from interfaces(*skewed(500, 3))
    yield from formats(20_000 if options.quick else 500_000)
    if options.quick:
        return
    for method in FAMILIES:
        paired = METHODS[method].starts == (PAIRED,)
        yield from _fit_and_translate(method, *skewed(10_000, 20), method=method, paired=paired)
    for shape in (*SIZES, IMAGES):
        yield from _fit_and_translate(" x ".join(map(str, shape)), *skewed(*shape))


def skewed(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """A two-peaked source and a skewed target, unlike any problem that defaults were chosen on."""
    first, second = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    return first + np.sign(first), 5 + np.exp(second / 2)


def _fit_and_translate(name: str, x0: np.ndarray, x1: np.ndarray, **options: Any) -> Iterator[Row]:
    bridge, times = timed_fit(x0, x1, rounds=ROUNDS, **options)
    yield beside(f"fit {name}", "python", times["seconds"], fit_products(bridge))
    rows = x0[: min(MOST_TRANSLATED, math.ceil(20 * MOST_TRANSLATED / x0[0].size))]
    floor = counted_products(bridge, lambda: bridge.translate(rows[:COUNTED])) / COUNTED
    seconds = best_seconds(lambda: bridge.translate(rows), 1)
    yield beside(f"translate {name}", "python", seconds, floor * len(rows)) | {"rows": len(rows)}
