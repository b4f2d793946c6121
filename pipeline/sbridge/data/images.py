"""Folders of images, as values (channels, height, width) from -1 to 1."""

import math
import os
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from sbridge.core.randomness import numpy_stream
from sbridge.data.files import bucket_of, is_remote, reading
from sbridge.data.names import Labels, listing, locate
from sbridge.data.pixels import SUFFIXES, WHITE, Facts, Size, decode, encode, facts_of
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Index, Result, Source
from sbridge.errors import InputError

DOWNLOADS_AT_ONCE = 32
COVER = 4  # times that a picture's crops add up to its area
CROPPED_PIXELS, FEWEST_CROPS = 2**24, 4  # in a folder's crops, unless a picture would get fewer


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


class Images(Source):
    """The images under a folder. Its columns are `name` (the path less its suffix) and `folder`."""

    suffix = ""
    formats = ("",)
    key = "name"
    options = ("size", "crop")
    gapless = True
    dtype = np.dtype(np.float32)

    def __init__(self, name: str, files: list[str]) -> None:
        self.name, self.folder = name, Path(name).absolute()
        self.files = [file for file in files if is_image(file)]
        self.rows, self.strays = len(self.files), [file for file in files if not is_image(file)]
        self._sizes: list[Size] | None = None  # by file, unless all take the schema's
        self._decoded: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}
        if is_remote(name):
            self._download()

    def _download(self) -> None:
        """Side by side and once, since each file is opened twice and a request is slow."""
        (store, key), copy = bucket_of(self.name), tempfile.TemporaryDirectory(prefix="sbridge-")
        weakref.finalize(self, copy.cleanup)
        self.folder = Path(copy.name)

        def download(file: str) -> None:
            with reading(f"{self.name}/{file}", "an image"):
                content = store.get(f"{key}/{file}").bytes()
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / file).write_bytes(content)

        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(download, self.files))

    def retain(self) -> None:
        if self._decoded is None:
            self._decoded = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._decoded.close)

    @cached_property
    def facts(self) -> list[Facts]:
        return [facts_of(self.folder / file, str(Path(self.name) / file)) for file in self.files]

    def keep_whole(self, shorter: int | None) -> Size:
        """Read pictures in their own shapes, with this shorter side if given. Gives the largest."""
        self._sizes = []
        for height, width in (each.size for each in self.facts):
            scale = shorter / min(height, width) if shorter else 1
            self._sizes.append((round(height * scale), round(width * scale)))
        self.ragged = len(set(self._sizes)) > 1
        return max(self._sizes, key=math.prod)

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        own = {each.size: file for each, file in zip(self.facts, self.files, strict=True)}
        side = selection.crop or selection.size
        if len(own) > 1 and not side:
            one, other, *_ = (f"{file} is {w} x {h}" for (h, w), file in own.items())
            raise InputError(
                f"{self.name} has images of several sizes: {one} and {other}. "
                "Bring them to one with --size, or learn from parts of them with --crop."
            )
        size = (side, side) if side else next(iter(own))
        channels = 1 if all(each.grey for each in self.facts) else 3
        return Schema(
            kind="image",
            shape=(channels, *size),
            resized=set(own) != {size},
            cropped=bool(selection.crop),
        )

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        if schema.kind != "image":
            self.require_shape(self.describe(selection, []).shape, schema)
        self.schema = schema
        channels, height, width = schema.shape
        size = "their own sizes in" if self.ragged else f"{width} x {height}"
        lines = [f"{self._counted()}, as {size} {'grey' if channels == 1 else 'RGB'}"]
        if self.strays:
            lines.append(f"skipped {len(self.strays)} other files: {listing(self.strays)}")
        return lines

    def _counted(self) -> str:
        return f"{self.rows} images"

    def read(self, rows: Index) -> np.ndarray:
        chosen = range(self.rows)[rows] if isinstance(rows, slice) else rows
        x = np.stack([self._levels(row) for row in chosen]).astype(self.dtype)
        x /= WHITE / 2
        return np.subtract(x, 1, out=x)

    def _levels(self, row: int) -> np.ndarray:
        if row in self._offsets and self._decoded is not None:
            self._decoded.seek(self._offsets[row])
            content = self._decoded.read(2 * self.schema.width)
            return np.frombuffer(content, np.uint16).reshape(self.schema.shape)
        levels = self._decode(row)
        if self._decoded is not None:
            self._offsets[row] = self._decoded.seek(0, os.SEEK_END)
            self._decoded.write(levels.tobytes())
        return levels

    def _decode(self, row: int) -> np.ndarray:
        file, (channels, height, width) = self.files[row], self.schema.shape
        size = self._sizes[row] if self._sizes else (height, width)
        return decode(self.folder / file, str(Path(self.name) / file), channels, size)

    def column(self, name: str) -> Labels:
        return Labels.of(np.array(self._texts(locate([name], ["name", "folder"], self.name)[0])))

    def _texts(self, column: int) -> list[str]:
        paths = map(Path, self.files)
        return [(path.parent if column else path.with_suffix("")).as_posix() for path in paths]

    def rebuild(self, result: Result) -> Any:
        if self.ragged:
            return [x[:, 0] if result.axis else x[0, 0] for _, x in result.blocks]
        values = result.gather()[1]
        return values if result.axis else values[0]

    def write(self, path: Path, suffix: str, result: Result) -> None:
        axis = result.axis
        folders = [path / f"{axis.name}-{value}" for value in axis.values] if axis else [path]
        for rows, values in result.blocks:
            for folder, layer in zip(folders, values, strict=True):
                for row, picture in zip(rows, layer, strict=True):
                    file = folder / self.files[row]
                    file.parent.mkdir(parents=True, exist_ok=True)
                    encode(file, picture, self.facts[row].deep)


class Crops(Images):
    """Square parts of each picture, at random places that only its name and size fix.

    So the crops of a pair show the same places.
    """

    def __init__(self, name: str, files: list[str], side: int, shorter: int | None) -> None:
        super().__init__(name, files)
        self.keep_whole(shorter)
        self.ragged, self._side, self._crops = False, side, list[tuple[int, int, int, str]]()
        self._last: tuple[int, np.ndarray] | None = None
        most = 2 ** int(math.log2(max(CROPPED_PIXELS / side**2 / self.rows, FEWEST_CROPS)))
        for index, (stem, size) in enumerate(
            zip(super()._texts(0), self._sizes or (), strict=True)
        ):
            if min(size) < side:
                raise InputError(
                    f"{self.files[index]} in {name} is {size[1]} x {size[0]}, which is less than "
                    f"--crop {side}. Lower that, or enlarge the pictures with --size."
                )
            count = min(math.ceil(COVER * math.prod(size) / side**2), most)
            corners = numpy_stream("crops", stem).integers(
                np.array(size) - side + 1, size=(count, 2)
            )
            for top, left in dict.fromkeys(map(tuple, corners.tolist())):
                key = f"{stem} ({size[1]} x {size[0]}) at {left} {top}"
                self._crops.append((index, top, left, key))
        self.rows = len(self._crops)

    def _counted(self) -> str:
        return f"{self.rows} crops of {len(self.files)} images"

    def _decode(self, row: int) -> np.ndarray:
        index, top, left, _ = self._crops[row]
        if self._last is None or self._last[0] != index:
            self._last = index, super()._decode(index)
        return self._last[1][:, top : top + self._side, left : left + self._side].copy()

    def _texts(self, column: int) -> list[str]:
        folders = super()._texts(1)
        return [folders[index] if column else key for index, _, _, key in self._crops]


class Blank(Images):
    """Numbered names for generated images."""

    def __init__(self, rows: int) -> None:
        super().__init__("the samples", [f"{i:0{len(str(rows))}}.png" for i in range(rows)])
        self.facts = [Facts((1, 1), grey=False, deep=False)] * rows

    def _decode(self, row: int) -> np.ndarray:
        return np.zeros(self.schema.shape, np.uint16)
