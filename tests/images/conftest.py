import numpy as np
import pytest

import sbridge

TINY = {"train.steps": 3, "train.batch": 8, "network.width": 8, "sampler.steps": 2, "held_out": 4}


@pytest.fixture
def squares():
    """Bright 3 x 3 squares at random places on a dark ground."""

    def draw(n, shape, seed=0):
        rng, x = np.random.default_rng(seed), np.full((n, *shape), -1, np.float32)
        for image in x:
            top, left = (rng.integers(side - 2) for side in shape[1:])
            image[:, top : top + 3, left : left + 3] = 1
        return x

    return draw


@pytest.fixture
def tiny_fit():
    def fit(source, target=None, set=None, **options):
        options = {
            "rounds": 3,
            "mlflow": "off",
            "device": "cpu",
            "preset": "cpu",
            "threads": 1,
        } | options
        return sbridge.fit(source, target, set=TINY | (set or {}), **options)

    return fit
