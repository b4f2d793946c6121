"""Files that outlast a crash: fsync, then move into place."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def settle(draft: Path, final: Path) -> None:
    """Give a finished file or folder its name, without replacing what another has put there."""
    for path in (draft, *draft.rglob("*")):
        sync(path)
    if draft.is_dir():
        draft.rename(final)
    else:
        os.link(draft, final)
