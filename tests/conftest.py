"""Fixtures that several folders of tests share."""

import logging
import os
import signal
import urllib.request
import uuid

import pytest

from sbridge.engine import smoothed

# A shell starts background jobs with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def remembered_laws():
    """Hundreds of tiny fits have the same rows, and finding their law is a third of each."""
    choose, found = smoothed.choose, {}

    def remembering(first, aside, every, rng):
        key = hash((repr(rng.bit_generator.state), every.shape, every.numpy().tobytes()))
        if key not in found:
            found[key] = choose(first, aside, every, rng), rng.bit_generator.state
        law, rng.bit_generator.state = found[key]
        return law

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(smoothed, "choose", remembering)
        yield


@pytest.fixture(scope="session", autouse=True)
def unsynced():
    """No test cuts the power, so none need wait for the disk. Those about fsync bring their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def s3_server():
    """An S3-speaking server on loopback, and the environment that points every client at it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret-that-must-not-leak",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield endpoint
    server.stop()


@pytest.fixture
def s3_bucket(s3_server):
    """The s3:// URL of a new, empty bucket."""
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    request = urllib.request.Request(f"{s3_server}/{name}", method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    return f"s3://{name}"
