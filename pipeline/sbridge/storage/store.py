"""Bytes under keys, in a folder or a bucket. Every change passes through `Store.change`."""

import errno
import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from sbridge.errors import RunError
from sbridge.storage.durable import sync

Content = bytes | bytearray | memoryview

SCRATCH = ".partial"
ABANDONED_AFTER_SECONDS = 600
PIECE_BYTES = 2**23


class StoreError(RunError):
    """The disk or the bucket failed. Another worker, or another moment, may do better."""


class Store(ABC):
    """A tree of files that appear whole or not at all. Safe to share between threads."""

    location: str
    traffic: ClassVar[int] = 0  # pieces that this process has moved: a long transfer is no hang

    def change[T](self, key: str, action: Callable[[], T]) -> T:
        """Carry out one write or deletion. Tests wrap this to fail before and after it."""
        try:
            return action()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreError(
                    f"The disk that holds {self.location} is full, so {key} was not written. "
                    "The last commit is intact: free some space and resume."
                ) from error
            raise StoreError(
                f"Cannot write {key} in {self.location}: {error.strerror or error}."
            ) from error

    def put(self, files: Mapping[str, Content]) -> None:
        """Make `files` durable, replacing what is there. Only for content-named payloads."""
        self.change(next(iter(files)), lambda: self._put(files))

    def create(self, key: str, content: bytes) -> bool:
        """Write `key` only if it is absent, and say whether it was."""
        return self.change(key, lambda: self._create(key, content))

    def delete(self, key: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        self.change(key, lambda: self._delete(key))

    def get(self, key: str) -> bytearray | None:
        """The content of `key`, or None if it is absent."""
        return self._look(key, self._get)

    def get_many(self, keys: Iterable[str]) -> list[bytearray | None]:
        return [self.get(key) for key in keys]

    def names(self, folder: str) -> list[str]:
        """The sorted names of the files and folders directly inside `folder`."""
        return sorted(self._look(folder, self._names))

    def sweep(self) -> None:  # noqa: B027
        """Remove what writers that were killed left behind."""

    def _look[T](self, key: str, action: Callable[[str], T]) -> T:
        try:
            return action(key)
        except OSError as error:
            raise StoreError(
                f"Cannot read {self.location}/{key}: {error.strerror or error}."
            ) from error

    @abstractmethod
    def _put(self, files: Mapping[str, Content]) -> None: ...

    @abstractmethod
    def _create(self, key: str, content: bytes) -> bool: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def _get(self, key: str) -> bytearray | None: ...

    @abstractmethod
    def _names(self, folder: str) -> list[str]: ...


def pieces(content: Content) -> Iterator[memoryview]:
    for start in range(0, len(content), PIECE_BYTES):
        yield memoryview(content)[start : start + PIECE_BYTES]
        Store.traffic += 1


class FolderStore(Store):
    """A POSIX folder: write a scratch file, fsync it, then rename or link it into place."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def sweep(self) -> None:
        for name in self.names(SCRATCH):
            with suppress(FileNotFoundError):
                age = time.time() - (self.root / SCRATCH / name).stat().st_mtime
                if age > ABANDONED_AFTER_SECONDS:
                    self.delete(f"{SCRATCH}/{name}")

    def _put(self, files: Mapping[str, Content]) -> None:
        self._place(files, os.replace)

    def _create(self, key: str, content: bytes) -> bool:
        try:
            self._place({key: content}, os.link)
        except FileExistsError:
            if self._get(key) is None:
                raise
            return False
        return True

    def _place(self, files: Mapping[str, Content], move: Callable[[Path, Path], None]) -> None:
        targets = [self.root / key for key in files]
        scratch = [self.root / SCRATCH / uuid.uuid4().hex for _ in files]
        folders = {target.parent for target in targets}
        changed = set(folders)
        for folder in (self.root / SCRATCH, *folders):
            changed.update(f.parent for f in (folder, *folder.parents) if not f.exists())
            folder.mkdir(parents=True, exist_ok=True)
        try:
            for path, content in zip(scratch, files.values(), strict=True):
                with path.open("wb") as file:
                    file.writelines(pieces(content))
            # Syncing after all the writes lets one journal commit serve them all.
            for path in scratch:
                sync(path)
            for path, target in zip(scratch, targets, strict=True):
                move(path, target)
        finally:
            for path in scratch:
                path.unlink(missing_ok=True)
        for folder in changed:
            sync(folder)

    def _delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            # A late writer may race with this; the next pruning takes what is left.
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def _get(self, key: str) -> bytearray | None:
        return self._afresh(key, _read)

    def _names(self, folder: str) -> list[str]:
        return self._afresh(folder, os.listdir) or []

    def _afresh[T](self, key: str, look: Callable[[Path], T]) -> T | None:
        """NFS remembers that a name was absent until its folder is next opened."""
        with suppress(FileNotFoundError):
            return look(self.root / key)
        with suppress(FileNotFoundError):
            for folder in reversed(Path(key).parents):
                os.close(os.open(self.root / folder, os.O_RDONLY))
            return look(self.root / key)
        return None


def _read(path: Path) -> bytearray:
    with path.open("rb") as file:
        content = bytearray(os.fstat(file.fileno()).st_size)
        for piece in pieces(content):
            file.readinto(piece)
    return content
