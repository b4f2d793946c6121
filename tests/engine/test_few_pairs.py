"""Default fits on as few known pairs as users have."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeCV

import sbridge
from sbridge.laws.linear import ridge, unexplained

NOISE = 0.3


def pairs(n, d, bend, noise=NOISE):
    """n pairs to fit, and 300 new ones."""
    rng = np.random.default_rng(0)
    x, mixing = rng.normal(size=(n + 300, d)), rng.normal(size=(d, d)) / d**0.5
    y = bend(x @ mixing) + noise * rng.normal(size=x.shape)
    return x[:n], y[:n], x[n:], y[n:]


def covered(draws, truth):
    """Of 19 right draws, the range holds the truth nine times in ten."""
    return np.mean((draws.min(0) < truth) & (truth < draws.max(0)))


@pytest.mark.parametrize(
    ("n", "d", "bend", "most"),
    [(120, 12, lambda z: z, 1.1), (1000, 6, lambda z: np.sin(2 * z), 0.6)],
    ids=["straight", "bent"],
)
def test_means_rival_a_ridge_regression_and_draws_show_the_doubt(n, d, bend, most, tmp_path):
    x, y, new, truth = pairs(n, d, bend)
    sbridge.export(sbridge.fit(x, y, paired=True), tmp_path / "model")
    bridge, line = sbridge.load(tmp_path / "model"), RidgeCV(np.logspace(-2, 3)).fit(x, y)
    ours, theirs = (
        np.mean((guess - truth) ** 2)
        for guess in (bridge.translate(new, mean=True), line.predict(new))
    )
    assert ours < most * theirs
    assert covered(bridge.translate(new, draws=19), truth) == pytest.approx(0.9, abs=0.06)


def test_pairs_on_a_curve_are_not_blurred():
    x, y, new, truth = pairs(300, 1, lambda z: z**2, noise=0.02)
    assert np.median(np.abs(sbridge.fit(x, y, paired=True).translate(new) - truth)) < 0.03


@pytest.mark.parametrize("n", [20, 60, 2000])
def test_a_ridge_regressions_errors_are_those_of_new_rows(n):
    x, y, new, truth = (torch.tensor(each).float() for each in pairs(n, 30, lambda z: z, noise=1))
    slopes, errors = ridge(x - x.mean(0), y - y.mean(0))
    missed = truth - y.mean(0) - (new - x.mean(0)) @ slopes
    assert float(errors.square().mean() / missed.square().mean()) == pytest.approx(1, abs=0.15)


def test_a_curve_explains_only_what_is_not_noise():
    shares = [
        unexplained(*(torch.tensor(each).float() for each in ends[:2]), np.random.default_rng(0))
        for ends in (pairs(500, 2, np.square, 0.01), pairs(500, 2, lambda z: z))
    ]
    assert shares[0] < 0.05 and shares[1] > 0.95
