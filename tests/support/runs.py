"""A tiny fit whose bits can be compared, and ways to interfere with it."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
import yaml

import sbridge
from sbridge.storage.run import Run
from sbridge.tracking.mirror import Mirror
from support.fits import TINY, with_blocks

SOURCE = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
TARGET = np.random.default_rng(1).normal(3, 2, size=(200, 3)).astype(np.float32)
SETTINGS = TINY | {
    "sigma": 1,
    "rounds": 4,
    "coupling.shards": 3,
    "coupling.block": 32,
    "threads": 1,
    "device": "cpu",
    "precision": "float32",
    "mlflow": "off",
}


def fit(run=None, **settings):
    """Settings may be dotted with a double underscore."""
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    settings = with_blocks(dotted.get("method", "bm2"), SETTINGS | {"coupling.block": None}, 32)
    return sbridge.fit(SOURCE, TARGET, run=run, set=settings | dotted)


def bits(run):
    """The digest of a finished run's weights, averages and optimiser."""
    run = Run.open(run)
    assert sbridge.status(run.location)["state"] == "finished"
    return run.record(run.version())["payloads"]["weights"]["digest"]


@cache
def unbroken(**settings):
    bridge = fit(**settings)
    return bits(bridge.run.location)


def job_file(folder, **settings):
    """The same fit as files in `folder`, with paths relative to it."""
    np.save(folder / "source.npy", SOURCE)
    np.save(folder / "target.npy", TARGET)
    paths = {"source": "source.npy", "target": "target.npy", "run": "run"}
    (folder / "job.yaml").write_text(yaml.safe_dump(SETTINGS | paths | settings))
    return folder / "job.yaml"


class Crash(BaseException):
    """The end of the process, which no handler of errors can catch."""


def crash():
    raise Crash


@contextmanager
def after_rounds(*actions):
    """Have the driver call the next action after each round that it commits."""
    waiting = list(actions)
    with patch.object(Mirror, "update", lambda _: waiting and (waiting.pop(0) or list)()):
        yield
    assert not waiting
