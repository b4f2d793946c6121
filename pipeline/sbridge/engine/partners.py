"""Partners that share a condition."""

import numpy as np
from numpy.random import Generator

NEIGHBOURS = 4


def same_class(labels0: np.ndarray, labels1: np.ndarray, rng: Generator) -> np.ndarray:
    """For each of `labels0`, a random position in `labels1` with that label; -1 if none has it."""
    partners = np.full(len(labels0), -1)
    for label in np.intersect1d(labels0, labels1):
        wanted, offered = labels0 == label, np.flatnonzero(labels1 == label)
        partners[wanted] = np.resize(rng.permutation(offered), wanted.sum())
    return partners


def near_condition(vectors0: np.ndarray, vectors1: np.ndarray, rng: Generator) -> np.ndarray:
    """For each of `vectors0`, a position in `vectors1` that is equal, or else among the nearest."""
    from scipy.spatial import KDTree

    groups = np.unique(np.concatenate([vectors0, vectors1]), axis=0, return_inverse=True)[1]
    partners = same_class(groups[: len(vectors0)], groups[len(vectors0) :], rng)
    lone = np.flatnonzero(partners < 0)
    ranks = list(range(1, min(NEIGHBOURS, len(vectors1)) + 1))
    nearest = KDTree(vectors1).query(vectors0[lone], ranks)[1]
    partners[lone] = nearest[np.arange(len(lone)), rng.integers(len(ranks), size=len(lone))]
    return partners
