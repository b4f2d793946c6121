import numpy as np
import pytest
import torch

import sbridge
from sbridge.laws.sharing import alike


def groups(seed, change=lambda x, rng: x, n=80, d=10):
    """Three centred groups of skewed rows, of which the first is changed."""
    rng = np.random.default_rng(seed)
    x = list(rng.gamma(8, 8**-0.5, (3, n, d)) - 8**0.5)
    x[0] = change(x[0], rng)
    return [torch.tensor(each - each.mean(0)).float() for each in x], rng


def test_groups_of_one_law_are_mostly_called_alike():
    assert np.mean([alike(*groups(seed)) for seed in range(40)]) > 0.7


CHANGES = {
    "all spreads": lambda x, rng: 1.3 * x,
    "one spread": lambda x, rng: np.c_[2.5 * x[:, 0], x[:, 1:]],
    "one correlation": lambda x, rng: np.c_[0.9 * x[:, 1] + 0.44 * x[:, 0], x[:, 1:]],
    "two peaks": lambda x, rng: np.c_[rng.choice([-1, 1], len(x)) + 0.1 * x[:, 0], x[:, 1:]],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_group_that_differs_is_found(change):
    assert not any(alike(*groups(seed, CHANGES[change])) for seed in range(5))


def test_small_classes_that_only_moved_are_moved_and_no_more():
    rng, classes = np.random.default_rng(0), np.arange(300) % 5
    mixing, means = np.eye(10) + rng.normal(size=(10, 10)) / 6, rng.normal(size=(2, 5, 10))
    a, b, new = rng.normal(size=(3, 300, 10)) @ mixing + means[[0, 1, 0]][:, classes]
    names = classes.astype(str)
    moves = (
        sbridge.fit(a, b, conditions=(names, names)).translate(new, condition=names, noise=0) - new
    )
    for each in range(5):
        assert moves[classes == each].var(0).mean() < 0.01
        assert np.abs(moves[classes == each].mean(0) - np.diff(means[:, each], axis=0)).mean() < 0.3
