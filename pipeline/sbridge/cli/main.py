"""The entry point: parse, run one command, and turn errors into one line and an exit status."""

import atexit
import errno
import gc
import logging
import signal
import sys
import tempfile
from collections.abc import Sequence

from sbridge.cli import commands
from sbridge.cli.parser import build_parser
from sbridge.errors import SbridgeError

SIGNALLED = 128  # plus the signal's number is the exit status
RESUME = "Repeating a fit continues from its last commit."


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does, so nothing half-written is left."""


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # or leaving spends half a second collecting torch's objects
    options = vars(build_parser().parse_args(argv))
    command = getattr(commands, options.pop("command"))
    log, handler = logging.getLogger("sbridge"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        return command(**options) or 0
    except SbridgeError as error:
        print(f"sbridge: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt as stop:
        print(f"\nsbridge: stopped. {RESUME}", file=sys.stderr)
        return SIGNALLED + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    except (MemoryError, OSError, RuntimeError) as error:
        if not (lack := _shortage(error)):
            raise
        print(f"sbridge: {lack} {RESUME}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(handler)


def _terminate(*_: object) -> None:
    raise Terminated


def _shortage(error: Exception) -> str | None:
    """Runs and outputs report their own disks, so a full one that gets here is the temporary."""
    code = getattr(error, "errno", None)
    if code in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full. Free some space in the temporary folder, {tempfile.gettempdir()}, "
            "or set TMPDIR to a folder with room for a copy of the inputs."
        )
    words = ("can't allocate memory", "bad_alloc", "can't start new thread")
    if (
        isinstance(error, MemoryError)
        or code == errno.ENOMEM
        or any(w in str(error) for w in words)
    ):
        return "Memory ran out. `sbridge fit --dry-run` says how much a fit needs."
    return None
