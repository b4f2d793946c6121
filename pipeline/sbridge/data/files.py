"""Locations, local or on s3://: naming formats, opening inputs and publishing outputs."""

import errno
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sbridge.errors import InputError, RunError, SbridgeError
from sbridge.storage.durable import settle

ARRAYS = (".npy", ".npz", ".zarr")
TEXT = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")
PARQUET = (".parquet", ".pq")
TABLES = (*PARQUET, *TEXT)
FORMATS = (*ARRAYS, *TABLES, ".h5ad")
PART_BYTES = 2**25


def suffix_of(location: str) -> str:
    """The format that a name ends in, or "" if none."""
    return next((end for end in FORMATS if location.rstrip("/").lower().endswith(end)), "")


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def bucket_of(url: str) -> tuple[Any, str]:
    """The client of an s3:// URL's bucket, and the key in it."""
    from sbridge.storage.bucket import client

    bucket, _, key = url.removeprefix("s3://").partition("/")
    return client(bucket), key.strip("/")


def contents(location: str) -> list[str]:
    """The files under a folder, by relative name and in order, without the hidden ones."""
    if is_remote(location):
        store, key = bucket_of(location)
        found = [item["path"][len(key) :].lstrip("/") for page in store.list(key) for item in page]
    else:
        found = [
            (Path(folder) / name).relative_to(location).as_posix()
            for folder, _, names in os.walk(location)
            for name in names
        ]
    return sorted(name for name in found if name and "/." not in f"/{name}")


class Download(os.PathLike[str]):
    """A remote object's copy in the temporary folder, which lasts as long as this does."""

    def __init__(self, url: str) -> None:
        store, key = bucket_of(url)
        with tempfile.NamedTemporaryFile(prefix="sbridge-", delete=False) as file:
            self._path = file.name
            weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            head = store.head(key)
            for start in range(0, head["size"], PART_BYTES):  # each within a request's time limit
                span = (start, min(start + PART_BYTES, head["size"]))
                file.write(
                    store.get(key, options={"range": span, "if_match": head["e_tag"]}).bytes()
                )

    def __fspath__(self) -> str:
        return self._path


def fetch(location: str) -> os.PathLike[str]:
    """A local file with what is at a location."""
    return Download(location) if is_remote(location) else Path(location).absolute()


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Report a reader's failure as bad input. Readers raise all kinds of error on damaged files."""
    try:
        yield
    except SbridgeError, MemoryError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise  # the temporary folder's fault
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
        raise InputError(
            f"{name} cannot be read as {what}: {cause}. Check the file, or save it again."
        ) from error


def refuse_existing(out: str) -> None:
    """Refuse an output that holds anything already."""
    if is_remote(out):
        store, key = bucket_of(out)
        with reading(out, "a place for output"):
            level = store.list_with_delimiter(key.rpartition("/")[0])
        taken = key in [*level["common_prefixes"], *(item["path"] for item in level["objects"])]
    else:
        path = Path(out).expanduser()
        taken = any(path.iterdir()) if path.is_dir() else os.path.lexists(path)
    if taken:
        raise InputError(f"{out} already exists. Remove it, or choose another --out.")


@contextmanager
def publishing(out: str, folder: bool) -> Iterator[Path]:
    """Yield a path to write to, which becomes `out` only if the writing succeeds."""
    refuse_existing(out)
    remote, final = is_remote(out), Path(out).expanduser().absolute()
    if not remote and not folder and final.is_dir():
        raise InputError(f"{out} is a folder, but the result is one file. Give --out a file name.")
    stage = (Path(tempfile.gettempdir()) if remote else final.parent) / f".{uuid.uuid4().hex}.part"
    try:
        try:
            stage.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"{out} cannot be written: {error}. Choose another --out.") from error
        draft = stage / final.name
        yield draft
        refuse_existing(out)
        if remote:
            _upload(draft, out)
        else:
            settle(draft, final)
    except OSError as error:
        raise RunError(f"{out} was not written: {error}.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _upload(draft: Path, out: str) -> None:
    from obstore.exceptions import BaseError

    store, key = bucket_of(out)
    files = [path for path in (draft, *draft.rglob("*")) if path.is_file()]
    try:
        # Zarr's top metadata goes last, so that a part-uploaded array does not open.
        for path in sorted(files, key=lambda path: path == draft / "zarr.json"):
            store.put((key / path.relative_to(draft)).as_posix(), path)
    except BaseError as error:
        raise OSError(str(error).splitlines()[0]) from error
