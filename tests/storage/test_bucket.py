"""A bucket on loopback that is overloaded, slow or absent."""

import socket
import threading
import time
import uuid
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from sbridge.storage import bucket
from sbridge.storage.bucket import BucketStore
from sbridge.storage.store import PIECE_BYTES, Store, StoreError

CONTENT = b"0123456789"


class Server(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.refusals -= 1
        self.send_response(503 if self.server.refusals >= 0 else 200)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        for byte in CONTENT if self.command == "GET" else ():
            time.sleep(self.server.pause)
            self.wfile.write(bytes([byte]))

    do_HEAD = do_GET  # fmt: skip

    def log_message(self, *message):
        pass


@pytest.fixture
def server(s3_server, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.refusals = server.pause = 0
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def store():
    return BucketStore(f"s3://{uuid.uuid4().hex}/run")


def test_retries_end_by_the_clock_and_not_by_their_number(server, monkeypatch):
    monkeypatch.setattr(bucket, "LONGEST_PAUSE", timedelta(milliseconds=5))
    server.refusals = 60
    assert store().get("key") == CONTENT
    monkeypatch.setattr(bucket, "PATIENCE", timedelta(seconds=0.5))
    server.refusals = 10**6
    with pytest.raises(StoreError, match="503"):
        store().get("key")


def test_a_download_may_outlast_the_patience_while_it_moves(server, monkeypatch):
    monkeypatch.setattr(bucket, "PATIENCE", timedelta(seconds=1.5))
    server.pause = 0.2
    assert store().get("key") == CONTENT


def test_an_address_that_never_answered_is_not_retried(s3_server, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(StoreError) as failure:
            store().get("key")
    assert "retries" not in str(failure.value)


def test_a_large_file_travels_in_pieces_that_show_progress(run):
    content, before = np.random.default_rng(0).bytes(2 * PIECE_BYTES + 1), Store.traffic
    run.store.put({"large": content})
    assert Store.traffic == before + 3
    assert run.store.get("large") == content and Store.traffic > before + 4
