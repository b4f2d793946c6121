"""A real Ray of several nodes on this machine's loopback, for the soak and the tests."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from ray.cluster_utils import Cluster

from sbridge.cluster.connect import environment, plain_executable, private_settings
from sbridge.cluster.internals import only_jobs_api, replaced, without_services
from sbridge.cluster.placement import SIMULATOR

# Notice a lost node in a second or so, where Ray's defaults take a quarter of a minute.
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 3,
}
_NODES = itertools.count()


@contextmanager
def loopback_cluster(*, jobs: bool = False, **head: Any) -> Iterator[Cluster]:
    """Start a head node with the resources in `head`, and with the Jobs API if `jobs`.

    Inside the block, this process and its children hold the cluster's token.
    """
    with private_settings() as folder, replaced(sys, "executable", plain_executable(folder)):
        cluster = Cluster(shutdown_at_exit=False)
        try:
            # With this file in its home, Ray never asks a cloud's metadata service.
            Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
            quiet = {"HOME": folder, "RAY_USAGE_STATS_REPORT_URL": "nowhere"}
            with environment(quiet), only_jobs_api() if jobs else without_services():
                cluster.add_node(
                    include_dashboard=jobs,
                    dashboard_port=0,
                    dashboard_agent_listen_port=0,
                    include_log_monitor=False,
                    no_monitor=True,
                    _system_config=dict(QUICK_TO_NOTICE),
                    **head,
                )
            yield cluster
        finally:
            cluster.shutdown()


def add_simulator_node(cluster: Cluster, simulators: int) -> Any:
    """A node with a folder of its own, as it would have on another machine."""
    folder = Path(os.environ["RAY_TMPDIR"], f"{next(_NODES):x}")
    return cluster.add_node(
        num_cpus=simulators, resources={SIMULATOR: simulators}, temp_dir=str(folder)
    )


def actors(kind: str) -> list[psutil.Process]:
    """The live "Simulator" or "Trainer" actors of the clusters that this process started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()[:1]).startswith(f"ray::{kind}Actor"):
                found.append(process)
    return found
