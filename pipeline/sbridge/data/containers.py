"""Pick the reader for a path or a Python object. Each is imported only when it is needed."""

import os
from pathlib import Path
from typing import Any

from sbridge.data import arrays
from sbridge.data.files import FORMATS, PARQUET, TEXT, contents, is_remote, reading, suffix_of
from sbridge.data.selection import Selection
from sbridge.data.source import Source
from sbridge.errors import InputError


def open_source(obj: Any, name: str, selection: Selection) -> Source:
    """Open a path or an object. `name` is what messages call an object."""
    if isinstance(obj, Source):
        return obj
    if isinstance(obj, str | os.PathLike):
        return _open_location(os.path.expanduser(obj), selection)  # noqa: PTH111 (keeps s3://)
    if hasattr(obj, "obsm"):
        from sbridge.data.annotated import Annotated
        from sbridge.data.cells import Cells

        return Cells(name, Annotated(obj), selection)
    if hasattr(obj, "columns"):
        from sbridge.data.frames import from_object

        return from_object(obj, name)
    return arrays.from_memory(obj, name, selection)


def _open_location(location: str, selection: Selection) -> Source:
    suffix, path = suffix_of(location), Path(location)
    with reading(location, "data"):
        if not is_remote(location) and not (location and path.exists()):
            raise InputError(f"{location} does not exist. Check the path.")
        if (path / "zarr.json").exists() or any(path.glob(".z[ag]r*")):
            suffix = ".zarr"
        files = contents(location) if suffix in ("", *PARQUET) else []
    if suffix in (".npy", ".npz"):
        return arrays.from_numpy(location, suffix, selection)
    node = arrays.open_zarr(location) if suffix == ".zarr" or "zarr.json" in files else None
    if node is not None and node.attrs.get("encoding-type") != "anndata":
        return arrays.from_zarr(location, node, selection)
    if node is not None or suffix == ".h5ad":
        from sbridge.data.annotated import Stored
        from sbridge.data.cells import Cells

        return Cells(
            location, Stored(location, node), selection, ".h5ad" if node is None else ".zarr"
        )
    if suffix in TEXT:
        from sbridge.data.delimited import read_delimited

        return read_delimited(location, suffix, selection)
    if path.is_dir() or is_remote(location):
        from sbridge.data.images import Crops, Images, is_image

        if any(map(is_image, files)):
            crop, size = selection.crop, selection.size
            return Crops(location, files, crop, size) if crop else Images(location, files)
    # Writers keep their logs and unfinished parts under names that start with an underscore.
    parts = [name for name in files if suffix_of(name) in PARQUET and "/_" not in f"/{name}"]
    if suffix or parts:
        from sbridge.data.frames import read_parquet

        return read_parquet(location, parts)
    raise InputError(
        f"{location} is in no format that sbridge reads. Give a file that ends in "
        f"{', '.join(FORMATS)}, or a folder of Parquet files or of images."
    )
