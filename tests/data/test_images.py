import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.datasets import opened, shifted, two_draws, values

from sbridge.data.files import bucket_of
from sbridge.data.inputs import blank, open_ends, open_like
from sbridge.data.selection import Selection
from sbridge.errors import InputError

PIXELS = np.random.default_rng(4).integers(0, 256, (4, 6, 3), dtype=np.uint8)


def folder(path, **images):
    path.mkdir(parents=True)
    for name, image in images.items():
        image = image if isinstance(image, Image.Image) else Image.fromarray(image)
        image.save(path / name.replace("_", "."))
    return path


def test_a_folder_on_s3_reads_as_it_does_here(tmp_path, s3_bucket):
    path = folder(tmp_path / "in" / "inner", a_png=PIXELS, b_png=255 - PIXELS)
    store, key = bucket_of(f"{s3_bucket}/my cats")
    for file in path.iterdir():
        store.put(f"{key}/inner/{file.name}", file)
    np.testing.assert_equal(values(opened(f"{s3_bucket}/my cats/")), values(opened(path.parent)))


def test_pixels_and_names_survive_and_only_the_output_is_clipped(tmp_path):
    path = folder(tmp_path / "in", a_png=PIXELS, b_JPG=PIXELS)
    (path / "notes.txt").write_text("stray")
    (path / "._a.png").write_text("stray")
    data = opened(path)
    assert (data.rows, data.schema.kind, data.schema.shape) == (2, "image", (3, 4, 6))
    assert data.notes[-1].endswith("skipped 1 other files: notes.txt")
    np.testing.assert_allclose(values(data)[0], PIXELS.transpose(2, 0, 1) / 127.5 - 1, atol=1e-6)
    data.write(tmp_path / "same", shifted(data, 0))
    np.testing.assert_array_equal(Image.open(tmp_path / "same/a.png"), PIXELS)
    assert sorted(file.name for file in (tmp_path / "same").iterdir()) == ["a.png", "b.JPG"]
    data.write(tmp_path / "bright", shifted(data, 3))
    assert np.min(Image.open(tmp_path / "bright/a.png")) == 255
    assert data.rebuild(values(data) + 3).min() >= 2


def test_mixed_sizes_and_modes_become_one_shape(tmp_path):
    path = folder(
        tmp_path / "in",
        a_png=Image.new("L", (9, 5), 0),
        b_png=Image.new("RGBA", (3, 3), (0, 0, 0, 0)),
        c_png=Image.new("RGB", (4, 8), "red").convert("P"),
        d_png=np.full((5, 5), 65535 * 3 // 4, np.uint16),
    )
    with pytest.raises(InputError, match=r"a\.png is 9 x 5 and b\.png is 3 x 3.*--size"):
        opened(path)
    x = values(opened(path, size=4))
    assert (x.shape, x.dtype) == ((4, 3, 4, 4), np.float32)
    expected = [[-1, -1, -1], [1, 1, 1], [1, -1, -1], [0.5, 0.5, 0.5]]
    np.testing.assert_allclose(x.mean(axis=(2, 3)), expected, atol=1e-3)


def test_grey_stays_grey_unless_the_other_end_has_colour(tmp_path):
    grey, colour = (
        folder(tmp_path / "g", a_png=PIXELS[..., 0]),
        folder(tmp_path / "c", a_png=PIXELS),
    )
    schema = opened(grey).schema
    assert values(open_like(colour, schema, Selection())).shape == (1, 1, 4, 6)
    assert values(open_ends(grey, colour, Selection())[0]).shape == (1, 3, 4, 6)


@pytest.mark.parametrize("suffix", ["tif", "webp", "bmp"])
def test_other_formats_come_back_unchanged(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / f"in/a.{suffix}", lossless=True)
    data = opened(tmp_path / "in")
    data.write(tmp_path / "out", shifted(data, 0))
    np.testing.assert_array_equal(Image.open(tmp_path / f"out/a.{suffix}"), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 3), (3, 5, 3)])
def test_sixteen_bits_are_kept(tmp_path, suffix, shape):
    levels = np.random.default_rng(0).integers(2**16, size=shape, dtype=np.uint16)
    (tmp_path / "in").mkdir()
    imagecodecs.imwrite(tmp_path / f"in/a.{suffix}", levels)
    data = opened(tmp_path / "in")
    data.write(tmp_path / "out", shifted(data, 0))
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / f"out/a.{suffix}"), levels)


def test_stacks_and_floats_are_refused_by_name(tmp_path):
    path, image = folder(tmp_path / "a", x_tif=np.ones((4, 4), "f4")), Image.fromarray(PIXELS)
    with pytest.raises(InputError, match=r"x\.tif holds numbers with no fixed black"):
        opened(path)
    image.save(path / "x.tif", save_all=True, append_images=[image])
    with pytest.raises(InputError, match=r"x\.tif holds several pictures"):
        opened(path)


def test_the_crops_of_a_pair_show_the_same_places(tmp_path):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in ((20, 30), (16, 9)))
    a = folder(tmp_path / "a", x_png=x, y_png=y)
    b = folder(tmp_path / "b", x_bmp=255 - x, y_png=255 - y)
    source, target = map(values, open_ends(a, b, Selection(crop=8), paired=True))
    assert source.shape[1:] == (3, 8, 8) and len(np.unique(source, axis=0)) == len(source) > 30
    np.testing.assert_allclose(source, -target, atol=1e-6)
    with pytest.raises(InputError, match=r"y\.png in .* is 9 x 16, which is less than --crop 10"):
        opened(a, crop=10)
    assert values(opened(a, crop=10, size=12)).shape[1:] == (3, 10, 10)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = folder(tmp_path / "in", a_png=PIXELS)
    Image.fromarray(np.rot90(PIXELS)).save(path / f"b.{suffix}", exif=exif)
    np.testing.assert_array_equal(*values(opened(path)))


@pytest.mark.parametrize("kept", [10, 60])
def test_a_corrupt_file_is_named(tmp_path, kept):
    path = folder(tmp_path / "in", a_png=PIXELS)
    (path / "cut.png").write_bytes((path / "a.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        values(opened(path, size=4))


def test_pairs_match_by_file_name_and_orphans_are_named(tmp_path):
    a = folder(tmp_path / "a", x_png=PIXELS, y_png=PIXELS)
    b = folder(tmp_path / "b", w_png=PIXELS, x_jpg=PIXELS, y_png=PIXELS)
    with pytest.raises(InputError, match="no partner, where name is: w"):
        open_ends(a, b, Selection(), paired=True)
    _, target = open_ends(a, b, Selection(drop_incomplete=True), paired=True)
    assert target.labels("name").tolist() == ["x", "y"]


def test_subfolders_are_labels_and_are_kept(tmp_path):
    for name in ("cat", "dog"):
        folder(tmp_path / "in" / name, a_png=PIXELS)
    data = opened(tmp_path / "in", within="folder")
    assert data.schema.classes == ("cat", "dog")
    data.write(tmp_path / "out", two_draws(data), draws=2)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/draw-0/dog/a.png"), PIXELS)
    blank(data.schema, 2).write(tmp_path / "samples", shifted(data, 0))
    np.testing.assert_array_equal(values(opened(tmp_path / "samples")), values(data))
