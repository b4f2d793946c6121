"""Settings for fits that are over in a second or two."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from sbridge.core import GaussianBase

# Enough to exercise every step of a fit, and to learn nothing.
TINY = {
    "train.steps": 2,
    "train.batch": 64,
    "network.width": 8,
    "network.depth": 1,
    "sampler.steps": 3,
}

# Enough to learn a problem of one or two dimensions.
SMALL = {
    "rounds": 4,
    "train.steps": 75,
    "train.batch": 2048,
    "network.width": 16,
    "network.depth": 1,
    "coupling.shard": 32768,
    "coupling.shards": 1,
    "precision": "float32",
}
FORWARD_ONLY = SMALL | {"train.reverse": False}
MIXTURE = FORWARD_ONLY | {"network.kind": "mixture", "network.depth": None}


def with_blocks(method, settings, block=256):
    """With small blocks, if the fit solves optimal transport."""
    transports = method in ("bm2", "imf", "alpha-dsbm", "sf2m", "ot-cfm", "feedback")
    idle = settings.get("coupling.start") == "independent" and settings.get("coupling.anchor") == 0
    return settings | {"coupling.block": block} if transports and not idle else settings


@contextmanager
def wrong_base(variance=1.4, shift=0.0):
    """Spoil the Gaussian bridge that drifts start from, so that only learning can mend it."""
    fit = GaussianBase.fit

    def spoiled(base, start, finish, *more):
        mean = finish.mean.clone()
        mean[0] += shift
        fit(base, start, replace(finish, mean=mean, covariance=variance * finish.covariance), *more)

    with patch.object(GaussianBase, "fit", spoiled):
        yield
