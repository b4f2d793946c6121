"""A run on S3 or a server that speaks its protocol. A commit is a conditional put."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from sbridge.errors import InputError
from sbridge.storage.store import Store

REQUESTS_AT_ONCE = 32
RETRIES = 8


def client(bucket: str, prefix: str | None = None) -> S3Store:
    """With the endpoint and credentials of the usual AWS_ variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    return S3Store(
        bucket,
        prefix=prefix,
        client_options={"allow_http": True} if endpoint.startswith("http://") else None,
        retry_config={"max_retries": RETRIES, "retry_timeout": timedelta(seconds=60)},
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

    def _put(self, files: Mapping[str, bytes]) -> None:
        with _as_os_error():
            list(self._pool.map(self._client.put, files, files.values()))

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
                return bytearray(self._client.get(key).bytes())
            except FileNotFoundError:
                return None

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
