import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from pydicom import encaps, uid

from partwhole.data.readers import images
from partwhole.data.readers.files import is_image
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 16, 3))
GREY = COLOUR[..., 0]


def assert_reads_as(source, expected, atol=1e-3):
    expected = torch.from_numpy(np.atleast_3d(expected) / 255).float().movedim(2, 0)
    image, warning = Preprocessing().read_with_warning(source, expected.shape)
    torch.testing.assert_close(image, expected, atol=atol, rtol=0)
    assert warning is None and images.read_header(source)[0] == expected.shape[1:]


def deep(pixels, white=65535):
    return np.round(pixels / 255 * white).astype(np.uint16)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (deep(COLOUR).transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
        (COLOUR.astype("u1").transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
        (deep(COLOUR, 4095), {"compression": "lzw", "predictor": True, "byteorder": ">", "tile": (16, 16)}, COLOUR),
        (deep(np.dstack([COLOUR, GREY]), 4095), {"photometric": "rgb", "extrasamples": ["unspecified"]}, COLOUR),
        (np.dstack([deep(COLOUR, 4095), deep(0 * GREY + 255)]), {"photometric": "rgb"}, COLOUR),
        ((COLOUR / 255).astype("f2"), {"photometric": "rgb", "bigtiff": True}, COLOUR),
        (
            deep(np.stack([*(255 - COLOUR).transpose(2, 0, 1), 0 * GREY])),
            {"photometric": "separated", "planarconfig": "separate"},
            COLOUR,
        ),
        (deep(np.dstack([0 * COLOUR, 255 - GREY])), {"photometric": "separated"}, np.dstack([GREY] * 3)),
        (GREY.astype("u1"), {"compression": "png"}, GREY),
        (GREY / 255, {}, GREY),
        (65535 - deep(GREY), {"photometric": "miniswhite"}, GREY),
        ((255 - GREY).astype("u1"), {"photometric": "miniswhite"}, GREY),
        ((GREY - 128).astype("i1"), {}, GREY),
        ((GREY * 257 - 32768).astype("i2"), {}, GREY),
    ],
)
def test_tiffs(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_reads_as(tmp_path / "a.tif", expected)


@pytest.mark.parametrize(("white", "bits"), [(4095, 12), (4095, 16), (65535, 16)])
def test_deep_colour_jpeg_2000(tmp_path, white, bits):
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep(COLOUR, white), bitspersample=bits))
    assert_reads_as(tmp_path / "a.jp2", COLOUR)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillows(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY.astype("u1")).save(tmp_path / "a.png", exif=exif)
    for name, stored in (("8.tif", GREY.astype("u1")), ("16.tif", deep(GREY))):
        tifffile.imwrite(tmp_path / name, stored, extratags=[(274, "H", 1, orientation)])
    for name in ("a.png", "8.tif", "16.tif"):
        assert_reads_as(tmp_path / name, np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_further_pages_get_a_warning_and_a_thumbnail_does_not(tmp_path, dtype):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREY[:4, :4].astype(dtype), subfiletype=1)
        tiff.write(GREY.astype(dtype))
    assert_reads_as(tmp_path / "a.tif", GREY)
    tifffile.imwrite(tmp_path / "b.tif", np.stack([GREY] * 3).astype(dtype), photometric="minisblack")
    assert "several pages" in Preprocessing().read_with_warning(tmp_path / "b.tif", (1, 12, 16))[1]


@pytest.mark.parametrize(("white", "declared"), [(4095, 65535), (4095, 4095), (1023, 1023), (65535, 65535)])
@pytest.mark.parametrize("magic", ["P3", "P6"])
def test_deep_ppm(tmp_path, magic, white, declared):
    pixels = deep(COLOUR, white)
    body = pixels.astype(">u2").tobytes() if magic == "P6" else " ".join(map(str, pixels.ravel())).encode()
    (tmp_path / "a.ppm").write_bytes(f"{magic}\n# a camera\n16 12\n{declared}\n".encode() + body)
    assert_reads_as(tmp_path / "a.ppm", COLOUR)
    assert_reads_as(Image.open(tmp_path / "a.ppm"), COLOUR)


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_png_with_alpha(tmp_path, white):
    for bands, expected in (
        ([GREY, 0 * GREY + 255], GREY),
        ([0 * GREY + 255, GREY], GREY),
        ([0 * GREY, GREY], 255 - GREY),
    ):
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([deep(bands[0], white), deep(bands[1])])))
        assert_reads_as(tmp_path / "a.png", expected)


def dicom(path, stored, kind="MONOCHROME2", bits=12, lossless=False, **tags):
    data = pydicom.Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(stored, kind, bits)
    data.update(tags)
    if lossless:
        data.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        data.PixelData = encaps.encapsulate([imagecodecs.jpeg8_encode(stored, lossless=True, bitspersample=bits)])
    data.save_as(path, enforce_file_format=True)
    return path


def test_dicom(tmp_path):
    path, twelve = tmp_path / "IM0001", deep(GREY, 4095)
    assert_reads_as(dicom(path, twelve), GREY)
    assert_reads_as(dicom(path, twelve, lossless=True), GREY)
    assert_reads_as(dicom(path, 4095 - twelve, "MONOCHROME1"), GREY)
    assert_reads_as(dicom(path, (255 - GREY).astype("u1"), "MONOCHROME1", 8), GREY)
    assert_reads_as(dicom(path, COLOUR.astype("u1"), "RGB", 8), COLOUR)
    assert_reads_as(dicom(path, (2 * GREY + 20).astype("u2"), RescaleSlope=0.5, RescaleIntercept=-10), GREY)
    assert "frames" in Preprocessing().read_with_warning(dicom(path, np.stack([twelve] * 2)), (1, 12, 16))[1]


def test_ct_is_in_hounsfield_units_however_it_is_stored(tmp_path):
    twelve = deep(GREY, 4095)
    assert_reads_as(dicom(tmp_path / "a.dcm", twelve, RescaleSlope=1, RescaleIntercept=-1024, Modality="CT"), GREY)
    padded = np.where(GREY < 60, -3024, twelve.astype("i2") - 1024).astype("i2")
    assert_reads_as(dicom(tmp_path / "a.dcm", padded, bits=16, Modality="CT"), np.where(GREY < 60, 0, GREY))


def test_heic_is_read_upright_without_registering_a_plugin(tmp_path):
    ramp = Image.linear_gradient("L").resize((48, 32)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(ramp.rotate(90, expand=True)).save(tmp_path / "a.heic", quality=95, exif=exif.tobytes())
    assert_reads_as(tmp_path / "a.heic", np.asarray(ramp), atol=0.03)
    assert "HEIF" not in Image.OPEN and is_image("a.HEIC") and is_image("a.dcm")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = dicom(tmp_path / "a.dcm", deep(GREY, 4095))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"a\.dcm needs the dicom extra"):
        images.decode(path)


def test_postscript_starts_no_program(tmp_path, monkeypatch):
    Image.new("L", (8, 8)).save(tmp_path / "x.png", "EPS")
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(InputError, match=r"x\.png is not an image"):
        images.decode(tmp_path / "x.png")
    assert not is_image("x.eps")


def test_a_large_image_is_shrunk_as_it_is_read(monkeypatch):
    monkeypatch.setattr(images, "_MAX_KEPT_PIXELS", 12 * 16)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 500)
    large = COLOUR.astype("u1").repeat(4, 0).repeat(4, 1)
    assert images.decode(Image.fromarray(large), side=2)[0].movedim(0, 2).tolist() == COLOUR.tolist()
