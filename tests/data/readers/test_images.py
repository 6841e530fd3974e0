import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from partwhole.data.readers.images import read_header
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError

read_image = Preprocessing().read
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


def deep_colour_png(pixels):
    return png(*pixels.shape[1::-1], 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))


def deep_colour_tiff(pixels, compression=1):
    data = pixels.astype("<u2").tobytes()
    data = data if compression == 1 else zlib.compress(data)
    height, width, _ = pixels.shape
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2, 273: 122, 277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("encode", [deep_colour_png, deep_colour_tiff, lambda pixels: deep_colour_tiff(pixels, 8)])
def test_deep_colour_keeps_all_its_bits(tmp_path, encode, white):
    pixels = np.random.default_rng(0).integers(0, white + 1, (12, 16, 3))
    (tmp_path / "a").write_bytes(encode(pixels))
    assert torch.equal(read_image(tmp_path / "a", (3, 12, 16)), torch.from_numpy(pixels).movedim(2, 0) / white)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = saved(tmp_path, GREY.transpose(Image.Transpose.ROTATE_90), name, exif=exif)
    assert torch.equal(read_image(path, (1, 12, 16)), EXPECTED)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_background_stays_visible(tmp_path, ink):
    path = saved(tmp_path, np.dstack([np.full_like(PIXELS, ink)] * 3 + [PIXELS]))
    assert torch.allclose(read_image(path, (1, 12, 16)), EXPECTED if ink else 1 - EXPECTED, atol=1e-6)


def test_a_transparent_palette_entry_is_background(tmp_path):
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


def test_a_second_or_fourth_band_is_a_channel_for_a_model_that_has_one(tmp_path):
    bands = np.dstack([PIXELS, 255 - PIXELS, PIXELS // 2, PIXELS // 3])
    assert torch.equal(read_image(saved(tmp_path, bands), (4, 12, 16)), torch.from_numpy(bands).movedim(2, 0) / 255)
    with pytest.raises(InputError, match="has 1 channels and the model takes 2"):
        read_image(saved(tmp_path, GREY), (2, 8, 8))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg", "a.webp"])
def test_a_glance_gives_the_upright_size(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 8
    assert read_header(saved(tmp_path, GREY, name, exif=exif)) == ((16, 12), False)
