"""These fail when Ray changes what `cluster.internals` leans on. test_connect checks sockets."""

import inspect
import re
from pathlib import Path

import pytest
from ray._private import node, services, worker

from sbridge.cluster import internals
from sbridge.cluster.connect import PACKAGE, private_settings


def test_ray_still_reads_what_is_replaced():
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in inspect.getsource(worker)
    default_worker = Path(worker.__file__).with_name("workers") / "default_worker.py"
    assert "WORKER_PROCESS_SETUP_HOOK_ENV_VAR" in default_worker.read_text()


def test_a_head_starts_no_service_that_has_not_been_looked_at():
    starts = (node.Node.start_head_processes, node.Node.start_ray_processes)
    assert set(re.findall(r"self\.start_(\w+)", "".join(map(inspect.getsource, starts)))) == {
        *("gcs_server", "raylet", "ray_client_server"),
        *("api_server", "monitor", "log_monitor"),
    }


def test_a_ray_that_has_changed_does_not_start(monkeypatch):
    monkeypatch.delattr(internals.ray_constants, "ENABLE_RAY_CLUSTER")
    with pytest.raises(AttributeError), private_settings():
        pass


def test_nothing_else_uses_private_modules():
    users = [path.name for path in PACKAGE.rglob("*.py") if "ray._" in path.read_text()]
    assert users == ["internals.py"]
