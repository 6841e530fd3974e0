import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from partwhole.data import find_images, read_image
from partwhole.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16), dtype=np.uint8)
GREY = Image.fromarray(PIXELS)
EXPECTED = torch.from_numpy(PIXELS)[None] / 255


def saved(folder, image, name="image.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(folder / name, **options)
    return folder / name


def png(width, height, depth, colour_type, rows):
    """A PNG of a kind or size that Pillow would not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_an_image_of_the_right_size_is_read_exactly(tmp_path, mode, channels):
    image = read_image(saved(tmp_path, GREY.convert(mode), "image.tif"), (channels, 12, 16))
    assert image.dtype == torch.float32
    assert torch.equal(image, EXPECTED.expand(channels, -1, -1))


def test_a_palette_gives_colours(tmp_path):
    image = Image.new("P", (1, 1), 1)
    image.putpalette([0, 0, 0, 255, 0, 51])
    assert read_image(saved(tmp_path, image), (3, 1, 1)).flatten().tolist() == pytest.approx([1, 0, 0.2])


@pytest.mark.parametrize(
    ("white", "dtype", "name"),
    [
        (65535, "<u2", "a.png"),
        (65535, ">u2", "a.tif"),
        (65535, "<i4", "a.pgm"),
        (4095, "<u2", "a.png"),
        (1, "f4", "a.tif"),
        (1.0005, "f4", "a.tif"),
    ],
)
def test_deep_images_match_the_8_bit_one(tmp_path, white, dtype, name):
    path = saved(tmp_path, (PIXELS / 255 * white).astype(dtype), name)
    assert torch.allclose(read_image(path, (1, 12, 16)), EXPECTED, atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1000, 1e6])
def test_values_without_a_known_scale_are_refused(tmp_path, value):
    with pytest.raises(InputError, match=r"a\.tif has values"):
        read_image(saved(tmp_path, np.array([[0.5, value]], dtype="f4"), "a.tif"), (1, 1, 2))


def test_16_bit_colour_is_read_unless_pillow_would_lose_it(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png(1, 1, 16, 2, struct.pack(">B3H", 0, 65535, 0, 0)))
    assert read_image(path, (3, 1, 1)).flatten().tolist() == [1, 0, 0]
    path.write_bytes(png(1, 1, 16, 2, struct.pack(">B3H", 0, 4095, 0, 0)))
    with pytest.raises(InputError, match="12 bits"):
        read_image(path, (3, 1, 1))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = saved(tmp_path, GREY.transpose(Image.Transpose.ROTATE_90), name, exif=exif)
    assert torch.equal(read_image(path, (1, 12, 16)), EXPECTED)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_stays_visible(tmp_path, ink):
    path = saved(tmp_path, np.dstack([np.full_like(PIXELS, ink)] * 3 + [PIXELS]))
    assert torch.allclose(read_image(path, (1, 12, 16)), EXPECTED if ink else 1 - EXPECTED, atol=1e-6)


def test_a_transparent_palette_entry_is_ground(tmp_path):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([0, 0, 0, 0, 0, 0])
    assert read_image(saved(tmp_path, image, transparency=0), (1, 1, 2)).flatten().tolist() == [1, 0]


def test_shrinking_is_anti_aliased(tmp_path):
    lines = np.zeros((60, 90), dtype=np.uint8)
    lines[:, ::3] = 255
    assert torch.allclose(read_image(saved(tmp_path, lines), (1, 4, 6)), torch.tensor(1 / 3), atol=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        (lambda path: path.write_text("words"), "not an image"),
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_bytes(png(10_000, 10_000, 8, 0, b"")), "limit"),
        (lambda path: path.write_bytes(png(90_000, 90_000, 8, 0, b"")), "limit"),
        (lambda path: Image.new("RGBA", (2, 2)).save(path, "PNG"), "fully transparent"),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, complaint):
    path = saved(tmp_path, GREY, "photo.jpg")
    damage(path)
    with pytest.raises(InputError, match=rf"photo\.jpg .*{complaint}"):
        read_image(path, (1, 8, 8))


def test_only_1_or_3_channels(tmp_path):
    with pytest.raises(InputError, match="1 or 3 channels"):
        read_image(saved(tmp_path, GREY), (2, 8, 8))


def test_folders_are_searched_in_order_and_files_stand_for_themselves(tmp_path):
    images = ["a/deep/七 7.JPG", "b.png", "c.png/d.pgm"]
    others = ["._b.png", ".cache/e.png", "__MACOSX/f.png", "Thumbs.db", "notes.pdf", "weights.h5"]
    for name in others + images[::-1]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "circle").symlink_to(tmp_path)
    found = find_images([tmp_path / "notes.pdf", tmp_path])
    assert found == [tmp_path / name for name in ["notes.pdf", *images]]


def test_nothing_to_find_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path])
    with pytest.raises(InputError, match="gone does not exist"):
        find_images([tmp_path / "gone"])
