"""What whole commands cost. Linux only."""

import re
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from sbridge.errors import RunError

SBRIDGE = (sys.executable, "-m", "sbridge")


def cost_of(*commands: Sequence[object]) -> dict[str, float]:
    """Seconds, CPU seconds and peak resident MB, running them in turn.

    getrusage's peak would count this process's, inherited at the fork.
    """
    began, spent, peak = time.perf_counter(), _children(), 0
    for command in commands:
        with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
                time.sleep(0.05)
        if process.returncode:
            raise RunError(f"{' '.join(map(str, command))} ended with status {process.returncode}.")
    times = {"seconds": time.perf_counter() - began, "cpu_seconds": _children() - spent}
    return times | {"peak_mb": round(peak * 1024 / 1e6)}


def _children() -> float:
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
