"""Every use of Ray's private modules. Each is here because no public setting does the same.

Joining a cluster needs none of them. A private Ray needs most, and so Ray's version is pinned.
"""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ray._private import ray_constants, services
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

# The Jobs API does not run a `worker_process_setup_hook` before the entry point, but reads this.
SETUP_HOOK = ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """It fails if the name has gone, so a Ray that has changed never starts less private."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def kept_private(janitor: subprocess.Popen[bytes]) -> Iterator[None]:
    """Have this process obey a private Ray's environment, which Ray reads once, when imported.

    Ray's processes join the janitor's group, or its agents would outlive a killed driver.
    """
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    in_group = partial(services.ConsolePopen, process_group=janitor.pid)
    with ExitStack() as stack:
        forget_token()
        stack.callback(forget_token)
        stack.enter_context(replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        stack.enter_context(replaced(services, "ConsolePopen", in_group))
        yield


@contextmanager
def without_services() -> Iterator[None]:
    """The API server asks clouds' metadata services, even with no dashboard and no usage report.

    The two monitors only cost seconds.
    """
    with ExitStack() as stack:
        for service in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(replaced(Node, service, lambda *args, **kwargs: None))
        yield


@contextmanager
def only_jobs_api() -> Iterator[None]:
    """Of the dashboard's other modules, one reports usage."""
    start = services.start_ray_process

    def start_quietly(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_DASHBOARD:
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        return start(command, kind, **options)

    with replaced(services, "start_ray_process", start_quietly):
        yield
