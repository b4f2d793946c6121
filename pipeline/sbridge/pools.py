"""The thread pools of the native libraries that are loaded."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def pools() -> ThreadpoolController:
    return _found(len(sys.modules))


@lru_cache(1)
def _found(modules: int) -> ThreadpoolController:
    """The search is slow, so it is repeated only after more has been imported."""
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """Inside the block, the machine's core count cannot change a bit of a result."""
    return pools().limit(limits=1)
