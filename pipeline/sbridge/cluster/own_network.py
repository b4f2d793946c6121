"""A user's own network travels to workers with their assignment, so nodes need not have it."""

import sys
from pathlib import Path

from ray import cloudpickle

from sbridge.methods.own import is_own, own_class


def to_send(kind: str) -> type | None:
    """The network's class. Its package's code goes with it, unless that package is installed."""
    if not is_own(kind):
        return None
    network = own_class(kind)
    package = sys.modules[network.__module__.partition(".")[0]]
    file = getattr(sys.modules[network.__module__], "__file__", None) or ""
    if not {"site-packages", "dist-packages"} & set(Path(file).parts):
        cloudpickle.register_pickle_by_value(package)
    return network
