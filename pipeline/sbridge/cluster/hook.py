"""What runs in Ray's own process before a submitted job. The job waits for it, so it is light."""

import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
JOB_FILE = "submitted.yaml"  # travels inside the package


def locate() -> None:
    """The job's PATH may lead to another Python."""
    os.environ.update(SBRIDGE_PYTHON=sys.executable, SBRIDGE_JOB=str(PACKAGE / JOB_FILE))
