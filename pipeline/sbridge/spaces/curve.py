"""One column's monotone map between its values and normal scores."""

import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

STRAY_GAP = 10.0  # ranges of the other values, past which one is a stray
STRAY_SHARE = 0.002  # more strays than this are a cluster, unless they are one code
ATOM_SHARE = 0.005  # of the rows, on one value
NINES = re.compile(r"(-9|999)[9.]*")
FEW_LEVELS = 64
TAIL = 2.0  # scores inside an edge, over which the slope beyond it is measured
CROWDED = 0.5  # of the slope past an edge: a slope under this, just inside it, is still falling


def bulk(x: np.ndarray) -> float:
    """A spread of sorted values that no tail moves, and the standard deviation of a Gaussian.

    Where most rows share a value, it is the spread of the rest about that one.
    """
    n = len(x)
    if spread := float(x[n - 1 - n // 10] - x[n // 10]) / 2.563:
        return spread
    away = np.abs(x[x != x[n // 2]] - x[n // 2])
    return float(np.median(away) * np.sqrt(len(away) / n)) if len(away) else 0.0


def strays(x: np.ndarray) -> np.ndarray:
    """Which sorted values lie past a gulf, and are a few wild rows or a code such as -9999.

    A repeated value that is all nines needs a gulf only as wide as the other values' range.
    Zero is never a stray, and nothing is one beside fewer than three other values.
    """
    n, gaps = len(x), np.diff(x)
    wide = 1 + np.flatnonzero(gaps > STRAY_GAP * (x[n * 11 // 20] - x[n * 9 // 20]))

    if not len(wide):
        return np.zeros(n, bool)

    def apart(outer: np.ndarray, gap: float, span: float) -> bool:
        few = len(outer) <= max(2, STRAY_SHARE * n) or len(np.unique(outer)) <= 2
        nines = (
            few and len(outer) > 1 and outer[0] == outer[-1] and NINES.fullmatch(f"{outer[0]:g}")
        )
        return not len(outer) or bool(
            gap > span * (1 if nines else STRAY_GAP) and few and outer.all()
        )

    wide = wide[np.argsort(-gaps[wide - 1], kind="stable")[:4]]
    firsts, lasts = sorted(wide[wide <= n // 2], reverse=True), sorted(wide[wide > n // 2])
    for first, last in product([*firsts, 0], [*lasts, n]):
        span = x[last - 1] - x[first]
        if (
            apart(x[:first], gaps[first - 1], span)
            and apart(x[last:], gaps[min(last, n - 1) - 1], span)
            and np.count_nonzero(gaps[first : last - 1]) >= 2
        ):
            return (x < x[first]) | (x > x[last - 1])
    return np.zeros(n, bool)


@dataclass(frozen=True)
class Curve:
    """Straight lines through the knots (`scores`, `values`), and on past both edges.

    `slopes` are values a score, below and above. A value that many rows share has two knots, and
    enters anywhere between them. `wild` values enter at the nearer edge, and `codes` anywhere.
    """

    scores: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    wild: np.ndarray = field(default_factory=lambda: np.empty(0))
    codes: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, x: np.ndarray, most_knots: int, straight: bool = False) -> Self:
        """To the normal scores of sorted values, or if `straight` to standard ones."""
        out = strays(x)
        odd, repeats = np.unique(x[out], return_counts=True)
        x, left_out = x[~out], (odd[repeats == 1], odd[repeats > 1])
        if straight and x[0] < x[-1]:
            edges = x[[0, -1]]
            return cls((edges - x.mean()) / x.std(), edges, np.full(2, x.std()), *left_out)
        scores, values = _knots(x, most_knots)
        edge = scores[-1]
        inner = np.interp([-edge, TAIL - edge, edge - TAIL, edge], scores, values)
        # A tail's own slope is noisy, so it counts only as far as it clearly exceeds the bulk's.
        steady = bulk(x) or abs(x[0]) or 1
        slopes = np.maximum(np.diff(inner)[::2] / TAIL - steady / 2, steady)
        return cls(scores, values, slopes, *left_out)

    def eased(self) -> Self:
        """With one more knot past each edge that values crowd against, as the lowest prices do.

        Noise, or a larger sample at the other end, carries scores up to about 1 past an edge.
        """
        scores, values, out = self.scores, self.values, np.array([-1, 1])
        edges, inner = values[[0, -1]], np.interp(scores[[0, -1]] - out, scores, values)
        gentle = np.square((edges - inner) / CROWDED) / self.slopes
        kept = np.ones(len(scores) + 2, bool)
        kept[[0, -1]] = (gentle > 0) & (gentle < self.slopes)
        first, last = edges + out * gentle
        scores, values = np.r_[scores[0] - 1, scores, scores[-1] + 1], np.r_[first, values, last]
        return replace(self, scores=scores[kept], values=values[kept])


def _knots(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At even scores, at both sides of each shared value, and at both sides of each gap."""
    n = len(x)
    levels, starts, counts = np.unique(x, return_index=True, return_counts=True)
    edge = -ndtri(0.5 / n)
    ranks = ndtr(np.linspace(-edge, edge, min(max(int(n**0.5), 5), most))) * n
    even = np.unique(np.searchsorted(starts, ranks, "right") - 1)
    discrete = len(levels) <= FEW_LEVELS and (counts == 1).sum() <= n / 20
    atom = discrete | (counts >= max(3, n * max(ATOM_SHARE, 0.25 / most)))
    # A gap is most of the way between two knots that have several values between them.
    piece = np.searchsorted(even, np.arange(len(levels) - 1), "right") - 1
    gap = (np.diff(levels) > np.diff(levels[even])[piece] / 2) & (np.diff(even)[piece] >= 8)
    gap |= np.diff(levels) > STRAY_GAP * bulk(x)
    sheer = gap | atom[1:] | atom[:-1]  # no result falls between these neighbours
    kept = np.r_[sheer, False] | np.r_[False, sheer] | atom
    kept[even] = True
    middle = starts + counts / 2
    low = np.where(np.r_[False, sheer] | atom, starts, middle)
    high = np.where(np.r_[sheer, False] | atom, starts + counts, middle)
    both = np.c_[kept, kept & (high > low)]
    ranks = np.c_[low, high][both].clip(0.5, n - 0.5)
    return ndtri(ranks / n), np.c_[levels, levels][both]
