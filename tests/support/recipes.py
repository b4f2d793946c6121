"""Recipes resolved for imaginary data."""

import numpy as np

from sbridge.data.selection import Schema
from sbridge.plan.defaults import resolve
from sbridge.settings import flatten
from sbridge.spaces.frame import Frame
from sbridge.spaces.space import Space


def resolved(rows=(1000, 1000), condition_width=0, **settings):
    plain = Space(np.array(0.0), np.array(1.0))
    schema = Schema(kind="array", shape=(2,), condition_width=condition_width)
    return resolve(flatten(settings), schema, list(rows), Frame(plain, plain, plain, 1.0), "shared")
