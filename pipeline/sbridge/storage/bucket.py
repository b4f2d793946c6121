"""A run on S3 or a server that speaks its protocol. A commit is a conditional put."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError, GenericError
from obstore.store import S3Store

from sbridge.errors import InputError
from sbridge.storage.store import PIECE_BYTES, Content, Store, pieces

REQUESTS_AT_ONCE = 32
PATIENCE = timedelta(seconds=60)  # with failed requests, and with a transfer in which nothing moves
LONGEST_PAUSE, LONGEST_TRANSFER = timedelta(seconds=5), timedelta(days=1)

_reached: set[str] = set()


def client(bucket: str, prefix: str | None = None) -> S3Store:
    """With the endpoint and credentials of the usual AWS_ variables.

    Only a bucket that has answered is retried, so a wrong address or no credentials fail at once.
    """
    if bucket not in _reached:
        with suppress(BaseError, OSError):
            try:
                _client(bucket, None, retries=2).head("run.json")
            except GenericError as error:
                if "status code" not in str(error):
                    return _client(bucket, prefix, retries=0)
        _reached.add(bucket)
    return _client(bucket, prefix, retries=1000)


def _client(bucket: str, prefix: str | None, retries: int) -> S3Store:
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    pauses: Any = {"init_backoff": LONGEST_PAUSE / 50, "base": 3, "max_backoff": LONGEST_PAUSE}
    return S3Store(
        bucket,
        prefix=prefix,
        client_options={
            "allow_http": endpoint.startswith("http://"),
            "timeout": LONGEST_TRANSFER,
            "read_timeout": PATIENCE / 2,
        },
        retry_config={"max_retries": retries, "retry_timeout": PATIENCE, "backoff": pauses},
    )


class BucketStore(Store):
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if not parts.netloc or "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                "An S3 run is written s3://BUCKET/PREFIX, with nothing else in the URL. "
                "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.location = url.rstrip("/")
        try:
            self._client = client(parts.netloc, parts.path.strip("/") or None)
        except (BaseError, ValueError) as error:
            raise InputError(f"Cannot use {url} as a run: {_first_line(error)}") from None
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, thread_name_prefix="s3")

    def get_many(self, keys: Iterable[str]) -> list[bytearray | None]:
        return list(self._pool.map(self.get, keys))

    def _put(self, files: Mapping[str, Content]) -> None:
        with _as_os_error():
            list(self._pool.map(self._upload, files, files.values()))

    def _upload(self, key: str, content: Content) -> None:
        parts = pieces(content) if len(content) > PIECE_BYTES else content
        self._client.put(key, parts, chunk_size=PIECE_BYTES)

    def _create(self, key: str, content: bytes) -> bool:
        with _as_os_error():
            try:
                self._client.put(key, content, mode="create")
            except AlreadyExistsError:
                return False
        return True

    def _delete(self, key: str) -> None:
        with _as_os_error():
            inside = [entry["path"] for entry in self._client.list(key).collect()]
            self._client.delete(inside or key)

    def _get(self, key: str) -> bytearray | None:
        with _as_os_error():
            try:
                found = self._client.get(key)
            except FileNotFoundError:
                return None
            content = bytearray()
            for piece in found.stream(PIECE_BYTES):
                content += piece
                Store.traffic += 1
            return content

    def _names(self, folder: str) -> list[str]:
        with _as_os_error():
            found = self._client.list_with_delimiter(folder or None)
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        return [name for path in paths if (name := path.rpartition("/")[2])]


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise OSError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    """obstore follows its message with a debug dump many lines long."""
    return str(error).partition("\n\nDebug source")[0].replace("\n", " ")[:400]
