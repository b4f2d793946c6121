"""One picture's file, to and from 16-bit levels (channels, height, width)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from sbridge.data.files import reading
from sbridge.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
JPEG_QUALITY = 95
WHITE = 2**16 - 1

Size = tuple[int, int]  # height and width


class Facts(NamedTuple):
    """What a file's header says. The size is the upright one, and `deep` means 16 bits."""

    size: Size
    grey: bool
    deep: bool


@contextmanager
def _opened(path: Path, name: str) -> Iterator[ImageFile.ImageFile]:
    with (
        reading(name, "an image"),
        warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        Image.open(path, formats=FORMATS) as image,
    ):
        yield image


def facts_of(path: Path, name: str) -> Facts:
    with _opened(path, name) as image:
        signed = image.format == "TIFF" and image.mode == "I"
        stack = image.format != "MPO" and getattr(image, "n_frames", 1) > 1
        if image.mode == "F" or signed or stack:
            what = "several pictures" if stack else "numbers with no fixed black and white"
            raise InputError(
                f"{name} holds {what}. Save each picture in 8 or 16 bits, or all as one array "
                "(rows, channels, height, width)."
            )
        deep, size = _is_deep(image), (image.height, image.width)
        # Pillow gives a TIFF's size as upright already.
        if image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8):
            size = image.size
        return Facts(size, Image.getmodebase(image.mode) == "L", deep)


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation, 1))


def _is_deep(image: ImageFile.ImageFile) -> bool:
    packed = image.format == "BMP"  # whose 16 bits hold a whole pixel
    return not packed and (image.mode[0] == "I" or ";16" in str([tile[3] for tile in image.tile]))


def decode(path: Path, name: str, channels: int, size: Size) -> np.ndarray:
    """Upright, laid on white, scaled to cover `size`, and cropped to it."""
    with _opened(path, name) as opened:
        if _is_deep(opened):
            planes, step = _deep_planes(opened, path, channels), 1
        else:
            image, step = ImageOps.exif_transpose(opened), WHITE // 255
            if image.has_transparency_data:
                ground = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(ground, image.convert("RGBA"))
            planes = list(image.convert("L" if channels == 1 else "RGB").split())
    levels = np.empty((channels, *size), np.uint16)
    for index, out in enumerate(levels):
        plane = planes[index % len(planes)]
        if plane.size != size[::-1]:
            plane = ImageOps.fit(plane, size[::-1], Image.Resampling.BICUBIC)
        out[:] = np.rint(np.asarray(plane, np.float32) * step).clip(0, WHITE)
    return levels


def _deep_planes(image: Image.Image, path: Path, channels: int) -> list[Image.Image]:
    """Pillow keeps 16 bits only for grey."""
    if image.mode.startswith("I"):
        return [ImageOps.exif_transpose(image).convert("F")]
    import imagecodecs

    x: np.ndarray = imagecodecs.imread(path, str(image.format).lower()).astype(np.float32)
    x = x if x.shape[-1] == len(image.getbands()) or x.shape[-1] == 2 else np.moveaxis(x, 0, -1)
    if x.shape[-1] in (2, 4):
        x = WHITE + (x[..., :-1] - WHITE) * (x[..., -1:] / WHITE)
    if channels < x.shape[-1]:
        x = x @ np.array([[0.299], [0.587], [0.114]], np.float32)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(x, -1, 0)]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return [ImageOps.exif_transpose(plane) for plane in planes]


def encode(path: Path, values: np.ndarray, deep: bool) -> None:
    """Write values (channels, height, width) from -1 to 1, in the format that `path` ends in."""
    kind = np.uint16 if deep else np.uint8
    planes = [np.rint((x.clip(-1, 1) + 1) * (np.iinfo(kind).max / 2)).astype(kind) for x in values]
    pixels = planes[0] if len(planes) == 1 else np.dstack(planes)
    if deep and len(planes) > 1:
        import imagecodecs

        imagecodecs.imwrite(path, pixels, "png" if path.suffix.lower() == ".png" else "tiff")
    elif path.suffix.lower() in (".jpg", ".jpeg"):
        Image.fromarray(pixels).save(path, quality=JPEG_QUALITY)
    else:
        Image.fromarray(pixels).save(path, lossless=True)
