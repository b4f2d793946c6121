"""Send a fit to a cluster through Ray's Jobs API, and follow its log."""

import logging
import shlex
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from sbridge.cluster.connect import ANNOUNCEMENT, CONNECT_SECONDS, TOKEN_HELP, environment
from sbridge.cluster.hook import JOB_FILE, PACKAGE, locate
from sbridge.cluster.internals import SETUP_HOOK
from sbridge.errors import InputError, RunError
from sbridge.storage.records import digest

START_SECONDS = 120  # that a job's start is watched for a refusal, without `wait`
SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 10.0  # between two looks at the log


class Jobs:
    """The Jobs API at a dashboard's URL. Ray's client adds the token; it is in no job."""

    def __init__(self, address: str) -> None:
        self.address = address = address.rstrip("/")
        try:
            parts = urlsplit(address)
            port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            if parts.scheme not in ("http", "https") or parts.username or not parts.hostname:
                raise ValueError(address)
        except ValueError, KeyError:
            raise InputError(
                "--address takes the URL of Ray's dashboard, such as http://127.0.0.1:8265, with "
                "no user or password."
            ) from None
        for name in ("dashboard_sdk", "job.sdk"):  # each sets a level of its own
            logging.getLogger(f"ray.dashboard.modules.{name}").setLevel(logging.WARNING)
        try:
            socket.create_connection((parts.hostname, port), CONNECT_SECONDS).close()
            # Left alone, the client would prefer RAY_ADDRESS to the address that was typed.
            with environment({"RAY_API_SERVER_ADDRESS": address}):
                self._client = JobSubmissionClient(address)
        except AuthenticationError as error:
            raise InputError(f"Ray at {address} needs its token. {TOKEN_HELP}") from error
        except (OSError, RuntimeError, KeyError) as error:
            raise InputError(
                f"No Ray Jobs API answers at {address}. It is on the head's dashboard port, "
                "usually 8265; `ray dashboard cluster.yaml` opens a tunnel to it."
            ) from error

    def submit(self, job: str, modules: Sequence[Path] = ()) -> str:
        """Start the job file whose text is `job`, unless it is running, and return the job's id."""
        metadata = {"sbridge": digest(job.encode())}
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            for other in self._client.list_jobs():
                same = metadata.items() <= (other.metadata or {}).items()
                if same and other.submission_id and not other.status.is_terminal():
                    return str(other.submission_id)
            # Not as a working_dir: a second node on the same disk would unpack that again,
            # under the running job.
            package = Path(folder, PACKAGE.name)
            shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
            (package / JOB_FILE).write_text(job, encoding="utf-8")
            command = (
                f"cd {shlex.quote(str(Path.cwd()))} 2>/dev/null || cd; "
                'exec "$SBRIDGE_PYTHON" -P -m sbridge fit "$SBRIDGE_JOB"'
            )
            runtime = {
                "py_modules": [str(path) for path in (package, *modules)],
                "env_vars": {SETUP_HOOK: f"{locate.__module__}.{locate.__name__}"},
            }
            return str(
                self._client.submit_job(entrypoint=command, runtime_env=runtime, metadata=metadata)
            )

    def follow(self, job_id: str, wait: bool, show: Callable[[str], object]) -> int | None:
        """Show the log until the job ends, or without `wait` until it is past its checks.

        Returns the job's exit status, or None if it is still running.
        """
        began, shown = time.monotonic(), 0
        with self._explained():
            while True:  # Ray's own stream of the log closes four seconds after the job
                info = self._client.get_job_info(job_id)
                ended, text = info.status.is_terminal(), self._client.get_job_logs(job_id)
                if new := text[shown : len(text) if ended else text.rfind("\n") + 1]:
                    show(new)
                if ended:
                    break
                shown, spent = shown + len(new), time.monotonic() - began
                if not wait and (f"\n{ANNOUNCEMENT}" in f"\n{new}" or spent > START_SECONDS):
                    return None
                time.sleep(min(max(spent / 100, SHORTEST_PAUSE), LONGEST_PAUSE))
        if info.status == "SUCCEEDED":
            return 0
        if not info.driver_exit_code:
            raise RunError(f"Job {job_id} is {info.status}: {info.message} Submit again to resume.")
        status = info.driver_exit_code if info.driver_exit_code > 0 else 128 - info.driver_exit_code
        if status > 128:  # it may have had no time to say anything
            show(
                f"Job {job_id} was ended by signal {status - 128}. Signal 9 often means that the "
                "head ran out of memory. Submit again to resume from the last commit.\n"
            )
        return status

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise RunError(
                f"The Jobs API at {self.address} failed: {str(error)[:400]} A job that had "
                "started goes on; submit again to follow it."
            ) from error
