import socket
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from ray.job_submission import JobStatus
from support.runs import job_file

from sbridge.cli.main import main
from sbridge.cluster.submit import Jobs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "No Ray Jobs API answers"),
        (["--address", "127.0.0.1"], "URL of Ray's dashboard"),
        (["--mlflow", "http://me:hunter2@127.0.0.1"], "mlflow holds a password"),
        (["--run", "s3://key:hunter2@bucket/run"], "run holds a password"),
        (["--set", "sigmas=1"], "no setting sigmas"),
    ],
)
def test_a_bad_submission_is_refused_here(tmp_path, capsys, options, cause):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert main(["submit", str(job_file(tmp_path)), "--address", address, *options]) == 2
    said = capsys.readouterr().err
    assert cause in said and "hunter2" not in said


def test_a_job_that_was_killed_is_explained():
    jobs, said = Jobs.__new__(Jobs), []
    jobs._client = MagicMock()
    ended = SimpleNamespace(status=JobStatus.FAILED, driver_exit_code=-9)
    jobs._client.get_job_info.return_value = ended
    jobs._client.get_job_logs.return_value = ""
    assert jobs.follow("id", True, said.append) == 137
    assert "signal 9" in said[0] and "memory" in said[0]
