"""Commit records: small JSON files, created once, that make payloads visible."""

import json
import time
import uuid
from typing import Any

import xxhash

from sbridge.errors import RunError
from sbridge.storage.store import Content, Store

Record = dict[str, Any]


class DamagedRecord(RunError):
    """A record exists, but is not what was committed."""


def digest(*contents: Content) -> str:
    """XXH3-128 of the contents, end to end. It detects damage; it is not a signature."""
    state = xxhash.xxh3_128()
    for content in contents:
        state.update(content)
    return state.hexdigest()


def milliseconds() -> int:
    return time.time_ns() // 1_000_000


def encode(record: Record) -> bytes:
    """JSON with a checksum of its own text and an id that tells this attempt from any other."""
    body = json.loads(json.dumps(record)) | {"attempt": uuid.uuid4().hex}
    return json.dumps(body | {"checksum": digest(json.dumps(body).encode())}).encode() + b"\n"


def decode(content: bytes | bytearray, name: str) -> Record:
    """The record that `encode` was given."""
    try:
        record = json.loads(content)
        if record.pop("checksum") == digest(json.dumps(record).encode()):
            del record["attempt"]
            return record
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        pass
    raise DamagedRecord(f"The record {name} is damaged or was edited. Restore it from a copy.")


def read(store: Store, key: str) -> Record | None:
    content = store.get(key)
    return None if content is None else decode(content, f"{store.location}/{key}")


def commit(store: Store, key: str, record: Record) -> tuple[Record, bool]:
    """Create the record `key` if it is absent. Returns the one that stands, and whether it is ours.

    A reply can be lost after the write took effect, and a retry then finds the key taken. So
    neither an error nor a refusal is believed until the record has been read back.
    """
    content = encode(record)
    failure = RunError(f"{store.location} refused {key} but does not hold it. Resume to try again.")
    try:
        if store.create(key, content):
            return decode(content, key), True
    except RunError as error:
        failure = error
    standing = store.get(key)
    if standing is None:
        raise failure
    return decode(standing, f"{store.location}/{key}"), standing == content
