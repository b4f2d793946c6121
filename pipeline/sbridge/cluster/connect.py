"""`--ray local`, `--ray auto` and `--ray HOST:PORT`: a connection to Ray for one command."""

import logging
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import torch
from ray.exceptions import AuthenticationError

from sbridge.cluster.hook import PACKAGE
from sbridge.cluster.internals import kept_private, replaced, without_services
from sbridge.errors import InputError

# Ray puts Unix sockets 70 characters deep in its folder, and a socket's path holds about 103.
LONGEST_TEMP_FOLDER = 16
ANNOUNCEMENT = "Ray: "  # starts the lines that `sbridge submit` takes to mean the job has begun
CONNECT_SECONDS = 5
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
TOKEN_HELP = (
    "Copy the output of `ray get-auth-token` on the head node to ~/.ray/auth_token or "
    "RAY_AUTH_TOKEN; for a cluster without authentication, set RAY_AUTH_MODE=disabled."
)

_held: list[str] = []  # the address of the outermost block, which inner ones may repeat


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Be connected to Ray inside the block, and leave the process as it was found.

    A process that is already connected keeps its connection, which `auto` then uses.
    """
    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address, *_held):
            raise InputError(
                f"This process is already connected to Ray, so it cannot use ray={address!r}. "
                "Pass ray='auto' to use that connection, or call ray.shutdown() first."
            )
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(replaced(sys, "excepthook", sys.excepthook))  # Ray sets it for good
        # Lost actors and their errors are reported in a line each; Ray would add pages.
        stack.enter_context(environment({"RAY_IGNORE_UNHANDLED_ERRORS": "1"}))
        if address == "local":
            _start_private(stack)
        else:
            stack.callback(ray.shutdown)
            _join(address)
        _held.append(address)
        stack.callback(_held.clear)
        yield


@contextmanager
def private_settings() -> Iterator[str]:
    """Keep any Ray node started inside to itself, and yield a folder for its files.

    Such a node listens on loopback only, asks for a token that is never written to disk, and
    sends nothing out. Ray opens its own folder to everyone, so that lies in a closed one.
    """
    with ExitStack() as stack:
        folder, janitor = stack.enter_context(_janitor())
        settings = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_task_events_report_interval_ms": "0",
            "RAY_worker_niceness": "0",
            "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
            "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        stack.enter_context(environment(settings))
        stack.enter_context(kept_private(janitor))
        yield folder


def _start_private(stack: ExitStack) -> None:
    folder = stack.enter_context(private_settings())
    stack.callback(ray.shutdown, wait_for_processes=True)
    gpus = torch.cuda.device_count()  # Ray would count Apple's, and any that torch cannot use
    with without_services(), replaced(sys, "executable", plain_executable(folder)):
        _init(address="local", num_gpus=gpus, include_dashboard=False, _temp_dir=f"{folder}/r")


def _join(address: str) -> None:
    if address != "auto":
        _check_listening(address)
    # A job's workers get the package from the job. Otherwise they get the driver's copy.
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    try:
        _init(address=address, runtime_env=None if in_job else {"py_modules": [str(PACKAGE)]})
    except AuthenticationError as error:
        raise InputError(f"Ray at {address} needs its token. {TOKEN_HELP}") from error
    except ConnectionError as error:
        raise InputError(
            f"--ray {address} found no Ray cluster with a node on this machine. Run this on one "
            "of its nodes, use `sbridge submit` from elsewhere, or use --ray local."
        ) from error


def _init(**options: Any) -> None:
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's handler exits without a word


def _check_listening(address: str) -> None:
    """Refuse a wrong address now; Ray would retry it for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or parts.username or not parts.port:
            raise ValueError(address)
    except ValueError:
        raise InputError(
            "--ray takes local, auto or the head node's HOST:PORT (usually port 6379). For a "
            "dashboard's URL, use `sbridge submit JOB --address URL`."
        ) from None
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"--ray {address}: no Ray answers there ({error.strerror or error}). Check the "
            "address, or use --ray local."
        ) from error


@contextmanager
def _janitor() -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield a folder for Ray. It goes, with Ray's processes, even if this process is killed."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > LONGEST_TEMP_FOLDER or shlex.quote(parent) != parent:
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="ray-", dir=parent)
    # The shell's input ends when this process does. It leads a new process group, which holds
    # only itself and Ray, whose agents would otherwise outlive a killed driver by a minute.
    script = 'read -r _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }; kill -s KILL 0'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as shell:
        try:
            yield folder, shell
        finally:
            shell.communicate(b"\n")  # A line, since a forked child may hold the pipe open.


def plain_executable(folder: str) -> str:
    """This interpreter under a path without spaces, since Ray hands it to a shell unquoted."""
    if shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    executable, link = Path(sys.executable), Path(folder, "python")
    link.symlink_to(executable.parents[1])
    return str(link / executable.parent.name / executable.name)


@contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    saved = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(saved)
