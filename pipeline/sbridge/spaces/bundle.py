"""The curves of many columns, applied at once, so that a wide row costs no more a value."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from sbridge.spaces.curve import Curve
from sbridge.spaces.ties import Ties


class Lines:
    """For each column, straight lines through its knots (xs, ys), and on with `slopes` (2,).

    K knots make K + 1 pieces. The tables have an entry for each piece of each column.
    """

    def __init__(
        self, xs: Sequence[np.ndarray], ys: Sequence[np.ndarray], slopes: np.ndarray
    ) -> None:
        self._counts = counts = np.array([len(x) for x in xs])
        firsts, x, y = counts.cumsum() - counts, np.concatenate(xs), np.concatenate(ys)
        self._knots = np.full((len(counts), counts.max()), np.inf)
        self._knots[np.arange(counts.max()) < counts[:, None]] = x
        self._offsets = firsts + np.arange(len(counts))
        self.x, self.y = (np.insert(v, firsts, v[firsts]) for v in (x, y))  # where each starts
        run = np.diff(self.x, append=0)
        self._slopes = np.divide(np.diff(self.y, append=0), run, np.zeros(len(run)), where=run > 0)
        self._slopes[self._offsets], self._slopes[self._offsets + counts] = slopes.T
        # The first of the knots that share a piece's x. The piece below them all stands alone.
        new = np.r_[True, run[:-1] != 0]
        new[self._offsets] = new[self._offsets + 1] = True
        self.first = np.maximum.accumulate(np.where(new, np.arange(len(new)), 0))

    def pieces(self, x: np.ndarray) -> np.ndarray:
        """The entry for each of the values x (columns, n)."""
        knots, values = torch.from_numpy(self._knots), torch.from_numpy(x)
        found = torch.searchsorted(knots, values, right=True).numpy()
        return np.asarray(np.minimum(found, self._counts[:, None]) + self._offsets[:, None])

    def __call__(self, x: np.ndarray, pieces: np.ndarray | None = None) -> np.ndarray:
        at = self.pieces(x) if pieces is None else pieces
        return np.asarray(self._slopes[at] * (x - self.x[at]) + self.y[at])


class Bundle:
    """Curves by position in a flat row. Its methods take and give whole rows."""

    def __init__(self, curves: Mapping[int, Curve]) -> None:
        self._curves, self.columns = list(curves.values()), np.array(list(curves), int)
        self._scores, self._values = (
            [c.scores for c in self._curves],
            [c.values for c in self._curves],
        )
        self._slopes = np.array([c.slopes for c in self._curves])
        self._strayed = np.array([len(c.wild) + len(c.codes) > 0 for c in self._curves], bool)

    @cached_property
    def _inward(self) -> Lines:
        return Lines(self._values, self._scores, 1 / self._slopes)

    @cached_property
    def _outward(self) -> Lines:
        return Lines(self._scores, self._values, self._slopes)

    @cached_property
    def edges(self) -> np.ndarray:
        """Each curve's lowest and highest value, and their scores: (4, columns, 1)."""
        ends = [(c.values[0], c.values[-1], c.scores[0], c.scores[-1]) for c in self._curves]
        return np.array(ends).T[..., None]

    def of(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the columns that have a curve, (columns, n)."""
        return np.ascontiguousarray(rows.reshape(len(rows), -1).T[self.columns], np.float64)

    def into(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A copy of the rows, with new values in those columns."""
        flat = rows.reshape(len(rows), -1).astype(np.float64, order="C")
        flat[:, self.columns] = columns.T
        return flat.reshape(rows.shape)

    def enter(
        self, rows: np.ndarray, rng: Generator | None = None, links: np.ndarray | None = None
    ) -> np.ndarray:
        """Scores. With no `rng`, a shared value takes the middle of its stretch."""
        ties = self.ties(rows, rng)
        if rng is None or links is None:
            return self.into(rows, ties.scores)
        return self.into(rows, ties.linked(links, rng))

    def ties(self, rows: np.ndarray, rng: Generator | None) -> Ties:
        """With each column's shared values spread on their own."""
        x, lines, (low, high, _, _) = self.of(rows), self._inward, self.edges
        coded = np.zeros(x.shape, bool)
        for j in np.flatnonzero(self._strayed & ((x < low) | (x > high)).any(1)):
            curve = self._curves[j]
            x[j] = np.where(np.isin(x[j], curve.wild), x[j].clip(low[j], high[j]), x[j])
            coded[j] = np.isin(x[j], curve.codes)
        at = lines.pieces(x)
        z, tied = lines(x, at), (x == lines.x[at]) & (lines.first[at] < at)
        share = np.full(x.shape, 0.5) if rng is None else rng.uniform(1e-3, 1 - 1e-3, x.shape)
        first, last = self._shares[lines.first[at[tied]]], self._shares[at[tied]]
        z[tied], z[coded] = ndtri(first + share[tied] * (last - first)), ndtri(share[coded])
        found = Ties(z, z.copy(), z.copy())
        found.low[tied], found.high[tied] = lines.y[lines.first[at[tied]]], lines.y[at[tied]]
        return found

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.asarray(ndtr(self._inward.y))

    def leave(self, rows: np.ndarray) -> np.ndarray:
        return self.into(rows, self._outward(self.of(rows)))

    def by_rank(self, rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """As `leave`, with the curves' knots at `landmarks`, which lie end to end."""
        knots = np.split(landmarks, np.cumsum([len(x) for x in self._scores])[:-1])
        lines = Lines(knots, self._values, np.ones_like(self._slopes))
        return self.into(rows, lines(self.of(rows)))
