"""The errors that users see. Each message names the cause and the way out."""

from collections.abc import Mapping

Faults = Mapping[str, object]  # whether each message applies


class SbridgeError(Exception):
    """A failure that is reported as one message, without a traceback."""

    exit_status = 1


class InputError(SbridgeError, ValueError):
    """A file or setting was refused, and nothing was changed."""

    exit_status = 2


class RunError(SbridgeError, RuntimeError):
    """A run stopped part-way. Its last commit is intact."""


def refuse_first(faults: Faults) -> None:
    for message, found in faults.items():
        if found:
            raise InputError(message)
