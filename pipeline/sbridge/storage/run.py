"""One run: its header, its rounds with their checkpoints, small notes, and retention.

A payload is written under a name made from its content and made durable. Then a record is
created, only if absent. Only records make data visible, and none is ever changed.
"""

from __future__ import annotations  # or inspect.signature needs what is imported lazily

import json
import os
import re
import sys
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbridge.errors import InputError, RunError
from sbridge.storage import records
from sbridge.storage.records import Record
from sbridge.storage.shards import Shards
from sbridge.storage.store import SCRATCH, FolderStore, Store

if TYPE_CHECKING:
    import numpy as np

FORMAT = 3
HEADER, ROUNDS, NOTES, WEIGHTS, PREVIEWS = "run.json", "rounds", "notes", "weights", "previews"
PREVIEWS_KEPT = 8
NOT_CONTENT = {SCRATCH, ".DS_Store", "lost+found"}

Location = str | os.PathLike[str]


def open_store(location: Location) -> Store:
    if sys.platform == "win32":
        raise InputError("sbridge runs on Linux and macOS. On Windows, run it inside WSL 2.")
    text = os.fspath(location)
    if text.startswith("s3://"):
        from sbridge.storage.bucket import BucketStore

        return BucketStore(text)
    if scheme := re.match(r"\w+://", text):
        raise InputError(f"A run is a folder or an s3:// URL; {scheme[0]} is not supported.")
    if not text:
        raise InputError("The run's location is empty. Give a folder or an s3:// URL.")
    return FolderStore(Path(text).expanduser().resolve())


class MissingCheckpoint(RunError):
    """A version's record stands, but its weights are gone."""


class Run:
    """A run folder. Version 0 is the untrained state, and version n follows round n."""

    def __init__(self, store: Store, header: Record) -> None:
        self.store = store
        self.location = store.location
        self.header = header
        self.shards = Shards(store)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run.open, (self.location,)

    @classmethod
    def find(cls, location: Location) -> Run | None:
        """The run at `location`, or None if one could be created there."""
        store = open_store(location)
        try:
            # Listing comes first: a run that is being created gains its header before all else.
            names = [name for name in store.names("") if name not in NOT_CONTENT]
            content = store.get(HEADER)
            if content is None and not names:
                return None
            found = _format(content)
            if content is None or found is None:
                raise InputError(
                    f"{store.location} is not a run: it holds {', '.join(names[:3])}"
                    f"{' and more' * (len(names) > 3)}, but no readable {HEADER} of sbridge's. "
                    "Name a run, or a new or empty folder."
                )
            if found > FORMAT:
                raise InputError(
                    f"{store.location} has run format {found}, and this sbridge reads format "
                    f"{FORMAT}. Upgrade sbridge."
                )
            return cls(store, records.decode(content, f"{store.location}/{HEADER}"))
        except RunError as error:
            raise InputError(str(error)) from error

    @classmethod
    def open(cls, location: Location) -> Run:
        run = cls.find(location)
        if run is None:
            raise InputError(f"There is no run at {location}. `sbridge fit` makes one.")
        return run

    @classmethod
    def create(cls, location: Location, header: Mapping[str, Any]) -> Run:
        """Start a run where `find` gave None."""
        store = open_store(location)
        stamp = {"format": FORMAT, "id": uuid.uuid4().hex, "created": records.milliseconds()}
        standing, ours = records.commit(store, HEADER, {**header, **stamp})
        if not ours:
            raise _another_driver(store, "created the run")
        if store.create(HEADER, records.encode(standing)):
            store.delete(HEADER)
            raise InputError(
                f"{store.location} ignores create-only writes (If-None-Match), so commits would "
                "not be safe there. Use a folder, or a server that supports them."
            )
        return cls(store, standing)

    def commit_round(
        self,
        version: int,
        record: Mapping[str, Any],
        tensors: Mapping[str, np.ndarray],
        preview: Mapping[str, np.ndarray] | None = None,
    ) -> Record:
        """Commit a version's tensors and its record together, and return the record."""
        from sbridge.storage.tensors import encode

        files, payloads = {}, {}
        for folder, arrays in ((WEIGHTS, tensors), (PREVIEWS, preview)):
            if arrays is not None:
                content = encode(arrays)
                digest = records.digest(content)
                path = f"{folder}/{version:06d}-{digest[:12]}.safetensors"
                files[path] = content
                payloads[folder] = {"path": path, "digest": digest, "bytes": len(content)}
        self.store.put(files)
        stamp = {"version": version, "time": records.milliseconds(), "payloads": payloads}
        standing, ours = records.commit(self.store, _round_key(version), {**record, **stamp})
        if not ours:
            raise _another_driver(self.store, f"committed round {version}")
        return standing

    def require_uncommitted(self, version: int) -> None:
        """Stop a driver that is about to work on a round which another has committed."""
        if self.store.get(_round_key(version)) is not None:
            raise _another_driver(self.store, f"committed round {version}")

    def version(self) -> int | None:
        """The highest committed version."""
        names = self.store.names(ROUNDS)
        return max((int(n[:-5]) for n in names if re.fullmatch(r"\d+\.json", n)), default=None)

    def totals(self) -> list[int]:
        """The number of rounds that was first planned, then the number after each extension."""
        added = self.notes("extensions/")
        return [self.header["recipe"]["rounds"], *(added[name]["rounds"] for name in sorted(added))]

    def record(self, version: int) -> Record:
        record = records.read(self.store, _round_key(version))
        if record is None:
            raise RunError(f"{self.location} has no record of round {version}.")
        return record

    def records(self, start: int = 0) -> list[Record]:
        """The records of versions `start` and up, at a cost in proportion to their number."""
        found: list[Record] = []
        while True:
            first = start + len(found)
            keys = [_round_key(first + offset) for offset in range(min(len(found) + 1, 64))]
            for key, content in zip(keys, self.store.get_many(keys), strict=True):
                if content is None:
                    return found
                found.append(records.decode(content, f"{self.location}/{key}"))

    def tensors(self, version: int, prefix: str = "") -> dict[str, np.ndarray]:
        """The tensors of a version whose names start with `prefix`, under their full names."""
        payload = self.record(version)["payloads"][WEIGHTS]
        tensors = self._load(payload)
        if tensors is None:
            raise MissingCheckpoint(
                f"The checkpoint of round {version}, {self.location}/{payload['path']}, was "
                "pruned or deleted."
            )
        return {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    def preview(self, version: int) -> dict[str, np.ndarray] | None:
        """A round's sample of held-out rows, if it had one and it has not been pruned."""
        payload = self.record(version)["payloads"].get(PREVIEWS)
        return None if payload is None else self._load(payload)

    def note(self, name: str, record: Mapping[str, Any]) -> Record:
        """Keep a small fact, unless one of that name exists. Returns the one that stands."""
        return records.commit(self.store, f"{NOTES}/{name}.json", dict(record))[0]

    def notes(self, prefix: str = "") -> dict[str, Record]:
        """The notes whose names start with `prefix`, by name, from the prefix's own folder."""
        folder = f"{NOTES}/{prefix}".rpartition("/")[0]
        found = {}
        for file in self.store.names(folder):
            name = f"{folder}/{file}".removeprefix(f"{NOTES}/")
            if name.startswith(prefix) and name.endswith(".json"):
                found[name.removesuffix(".json")] = records.read(self.store, f"{folder}/{file}")
        return {name: note for name, note in found.items() if note is not None}

    def prune(self, keep_versions: Collection[int], keep_generations: Collection[str]) -> None:
        """Delete the checkpoints and couplings that are not named, and orphans, but no record.

        The highest of `keep_versions` is the round under way, or else the last committed. The
        newest previews and the training data always stay. Only what is alive is listed, so the
        cost does not grow with the length of the run.
        """
        newest = max(keep_versions)
        generations = set(self.shards.cached()).difference(keep_generations)
        weights, previews = (self._payloads(folder, newest) for folder in (WEIGHTS, PREVIEWS))
        if self.store.get(_round_key(newest + 1)) is not None:
            return  # A later round stands, and the caller does not know what that one needs.
        self.shards.discard(generations)
        recent = sorted(set(previews.values()))[-PREVIEWS_KEPT:]
        self._prune(WEIGHTS, weights, keep_versions)
        self._prune(PREVIEWS, previews, {*keep_versions, *recent})
        self.store.sweep()

    def _payloads(self, folder: str, newest: int) -> dict[str, int]:
        """The version of each payload in `folder`, but for those of rounds still under way."""
        matches = (re.match(r"(\d+)-.*", name) for name in self.store.names(folder))
        return {f"{folder}/{m[0]}": int(m[1]) for m in matches if m and int(m[1]) <= newest}

    def _prune(self, folder: str, payloads: Mapping[str, int], keep: Collection[int]) -> None:
        attempts = Counter(payloads.values())
        for path, version in payloads.items():
            contested = attempts[version] > 1 and records.read(self.store, _round_key(version))
            lost = contested and contested["payloads"].get(folder, {}).get("path") != path
            if lost or version not in keep:
                self.store.delete(path)

    def _load(self, payload: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        from safetensors.numpy import load

        content = self.store.get(payload["path"])
        if content is None:
            return None
        if records.digest(content) != payload["digest"]:
            raise RunError(
                f"{self.location}/{payload['path']} is damaged: it does not match the digest in "
                "its record. Restore it from a copy."
            )
        return load(bytes(content))


def _format(header: bytearray | None) -> int | None:
    """A header's format, read before its checksum because a later format may sum differently."""
    try:
        fields = json.loads(header or b"")
        return int(fields["format"]) if "id" in fields else None
    except ValueError, KeyError, TypeError, OverflowError, RecursionError:
        return None


def _round_key(version: int) -> str:
    return f"{ROUNDS}/{version:06d}.json"


def _another_driver(store: Store, deed: str) -> RunError:
    return RunError(
        f"Another driver is working on {store.location}: it {deed} first, so this one stops. "
        "Nothing is lost; `sbridge status` follows the other."
    )
