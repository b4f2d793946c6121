"""Folders of PNG and JPEG images, as values (channels, height, width) from -1 to 1."""

import os
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sbridge.data.files import bucket_of, is_remote, reading
from sbridge.data.names import Labels, locate
from sbridge.data.selection import Schema, Selection
from sbridge.data.source import Index, Result, Source
from sbridge.errors import InputError

JPEG_QUALITY = 95
WHITE = 2**16 - 1
DOWNLOADS_AT_ONCE = 32


def is_image(name: str) -> bool:
    return name.lower().endswith((".png", ".jpg", ".jpeg"))


class Images(Source):
    """The images under a folder. Its columns are `name` (the path less its suffix) and `folder`."""

    suffix = ""
    formats = ("",)
    key = "name"
    options = ("size",)
    gapless = True
    dtype = np.dtype(np.float32)

    def __init__(self, name: str, files: list[str]) -> None:
        self.name, self.folder = name, Path(name).absolute()
        self.files = [file for file in files if is_image(file)]
        self.rows, self.strays = len(self.files), len(files) - len(self.files)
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

    @contextmanager
    def _open(self, file: str) -> Iterator[Image.Image]:
        with (
            reading(str(Path(self.name) / file), "an image"),
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(self.folder / file, formats=("PNG", "JPEG")) as image,
        ):
            yield image

    def describe(self, selection: Selection, ids: list[str]) -> Schema:
        sizes: dict[tuple[int, int], str] = {}
        grey = True
        for file in self.files:
            with self._open(file) as image:
                grey = grey and Image.getmodebase(image.mode) == "L"
                size = (selection.size, selection.size) if selection.size else _size(image)
            sizes.setdefault(size, file)
            if len(sizes) > 1:
                one, other = (f"{file} is {w} x {h}" for (h, w), file in sizes.items())
                raise InputError(
                    f"{self.name} has images of several sizes: {one} and {other}. "
                    "Bring them to one with --size."
                )
        return Schema(kind="image", shape=(1 if grey else 3, *size))

    def adopt(self, schema: Schema, selection: Selection) -> list[str]:
        if schema.kind != "image":
            self.require_shape(self.describe(selection, []).shape, schema)
        self.schema = schema
        channels, height, width = schema.shape
        strays = f"; {self.strays} other files ignored" if self.strays else ""
        colour = "grey" if channels == 1 else "RGB"
        return [f"{self.rows} images, as {width} x {height} {colour}{strays}"]

    def read(self, rows: Index) -> np.ndarray:
        chosen = range(self.rows)[rows] if isinstance(rows, slice) else rows
        levels = np.stack([self._levels(row) for row in chosen])
        return levels.astype(self.dtype) / (WHITE / 2) - 1

    def _levels(self, row: int) -> np.ndarray:
        if row in self._offsets and self._decoded is not None:
            self._decoded.seek(self._offsets[row])
            content = self._decoded.read(2 * self.schema.width)
            return np.frombuffer(content, np.uint16).reshape(self.schema.shape)
        levels = self._decode(self.files[row])
        if self._decoded is not None:
            self._offsets[row] = self._decoded.seek(0, os.SEEK_END)
            self._decoded.write(levels.tobytes())
        return levels

    def _decode(self, file: str) -> np.ndarray:
        """16-bit levels: upright, laid on white, scaled to cover the frame, and cropped."""
        channels, height, width = self.schema.shape
        with self._open(file) as opened:
            image, white = ImageOps.exif_transpose(opened), 255
            if image.mode.startswith("I"):
                image, white = image.convert("F"), WHITE
            else:
                if image.has_transparency_data:
                    ground = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(ground, image.convert("RGBA"))
                image = image.convert("L" if channels == 1 else "RGB")
            if image.size != (width, height):
                image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
            pixels = np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)
        levels = np.rint(pixels.clip(0, white) * (WHITE // white)).astype(np.uint16)
        return np.broadcast_to(levels, self.schema.shape)

    def column(self, name: str) -> Labels:
        paths = [Path(file) for file in self.files]
        if locate([name], ["name", "folder"], self.name) == [0]:
            return Labels.of(np.array([path.with_suffix("").as_posix() for path in paths]))
        return Labels.of(np.array([path.parent.as_posix() for path in paths]))

    def rebuild(self, result: Result) -> Any:
        values = result.gather()[1]
        return values if result.axis else values[0]

    def write(self, path: Path, suffix: str, result: Result) -> None:
        axis = result.axis
        folders = [path / f"{axis.name}-{value}" for value in axis.values] if axis else [path]
        for rows, values in result.blocks:
            pixels = np.rint((values.clip(-1, 1) + 1) * 127.5).astype(np.uint8)
            for folder, layer in zip(folders, np.moveaxis(pixels, 2, -1), strict=True):
                for row, picture in zip(rows, layer, strict=True):
                    file = folder / self.files[row]
                    file.parent.mkdir(parents=True, exist_ok=True)
                    image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
                    image.save(file, quality=JPEG_QUALITY)


class Blank(Images):
    """Numbered names for generated images."""

    def __init__(self, rows: int) -> None:
        super().__init__("the samples", [f"{i:0{len(str(rows))}}.png" for i in range(rows)])

    def _decode(self, file: str) -> np.ndarray:
        return np.zeros(self.schema.shape, np.uint16)


def _size(image: Image.Image) -> tuple[int, int]:
    """Height and width once the image is upright."""
    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size if turned else (image.height, image.width)
