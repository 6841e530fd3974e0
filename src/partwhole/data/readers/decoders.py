"""Opening an image file with the library that reads its format correctly. The format is told by the content."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from partwhole.errors import InputError, needs_extra

# Left out are the formats for which Pillow starts another program (EPS, and IPTC, which may wrap one), those that
# it only recognises, and FITS, whose 16-bit data it misreads.
_PILLOW_FORMATS = (
    *("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM", "JPEG2000"),
    *("BLP", "CUR", "DCX", "DDS", "DIB", "ICNS", "ICO", "MSP", "PCX", "PSD", "QOI", "SGI", "SUN", "XBM", "XPM"),
    *("IM", "SPIDER", "TGA"),  # last, as they have no signature
)
_DICOM_SUFFIXES = (".dcm", ".dicom")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AIR = -1024  # in Hounsfield units


@dataclass(frozen=True, kw_only=True)
class Raster:
    """The first frame of an open file. Only its header has been read, until `load` is called."""

    size: tuple[int, int]  # height and width in the file, before any EXIF rotation or reduction
    is_deep: bool  # whether it has over 8 bits
    load: Callable[[], Callable[[slice], np.ndarray]]  # decodes, and returns a function from a slice to those rows
    extra_band: str | None = None  # the last band, if it is no colour: "alpha" or "unspecified"
    orientation: int = 1  # as in EXIF
    has_more_frames: bool = False
    reduction: int = 1  # the factor by which a JPEG will be shrunk as it is decoded


@cache
def image_suffixes() -> set[str]:
    known = {suffix for suffix, name in Image.registered_extensions().items() if name in (*_PILLOW_FORMATS, "MPO")}
    return known | {*_DICOM_SUFFIXES, ".heic", ".heif", ".hif"}


@contextlib.contextmanager
def open_raster(path: Path, side: int | None, bands: bool) -> Iterator[Raster]:
    """`side` and `bands` are as in `images.decode`."""
    # Given a path instead, Pillow maps the file into memory and scrambles a rotated TIFF.
    with path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        header = file.read(132)
        file.seek(0)
        if header[128:] == b"DICM" or (header[:2] in (b"\2\0", b"\x08\0") and path.suffix.lower() in _DICOM_SUFFIXES):
            yield _dicom(file, path)
        elif header[:4] in _TIFF_SIGNATURES:
            yield _tiff(file, bands)
        elif header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS and b"avif" not in header[:40]:
            with needs_extra("heic", f"Reading {path}"):
                import pillow_heif
            # Not registered as a plugin, which would change Pillow for the whole process.
            yield pillow_raster(pillow_heif.HeifImageFile(file), bands)
        else:
            yield _other_format(file, header, side, bands)


def pillow_raster(image: Image.Image, bands: bool, has_more_frames: bool = False) -> Raster:
    is_deep = image.mode.startswith(("I", "F"))
    if is_deep or (bands and len(image.getbands()) in (2, 4)):
        mode, extra_band = image.mode, None
    elif image.has_transparency_data:
        mode, extra_band = "RGBA", "alpha"
    else:
        mode, extra_band = "L" if image.mode in ("1", "L") else "RGB", None

    def rows(part: slice) -> np.ndarray:
        is_whole = part.start == 0 and part.stop >= image.height
        strip = image if is_whole else image.crop((0, part.start, image.width, min(part.stop, image.height)))
        return np.atleast_3d(np.asarray(strip if strip.mode == mode else strip.convert(mode)))

    # Pillow applies a TIFF's orientation itself, and would decode a whole PNG to look for EXIF after its header.
    has_exif = image.format != "TIFF" and any(key in image.info for key in ("exif", "xmp", "Raw profile type exif"))
    return Raster(
        size=(image.height, image.width),
        is_deep=is_deep,
        load=lambda: rows,
        extra_band=extra_band,
        orientation=image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1,
        has_more_frames=has_more_frames,
    )


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    Image.init()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])


def _other_format(file: BinaryIO, header: bytes, side: int | None, bands: bool) -> Raster:
    """Any format that Pillow opens."""
    image: Any = _open_with_pillow(file)
    height, width = image.height, image.width
    if side and (draft := image.draft(None, (3 * side, 3 * side))):  # only JPEG has drafts
        _, (_, _, reduced_width, _) = draft
        return replace(pillow_raster(image, bands), size=(height, width), reduction=round(width / reduced_width))
    # The further frames of other formats are previews, depth maps or layers of the same picture.
    is_animated = image.format in ("GIF", "PNG", "WEBP", "AVIF", "DCX") and getattr(image, "is_animated", False)
    raster = pillow_raster(image, bands, is_animated)

    # Pillow reads 16-bit colour as only the upper byte, in which 12-bit data is nearly black.
    def png() -> np.ndarray:
        import imagecodecs

        file.seek(0)
        pixels = imagecodecs.png_decode(file.read())
        return pixels[..., :3] if image.mode == "RGB" else pixels

    def ppm() -> np.ndarray:
        """Read as a PGM of three times the width, which has the same layout and keeps its bits."""
        _, _, offset, (_, maximum) = image.tile[0]
        file.seek(offset)
        start = f"{'P5' if header[:2] == b'P6' else 'P2'} {3 * image.width} {image.height} {maximum}\n"
        return np.asarray(_open_with_pillow(io.BytesIO(start.encode() + file.read()))).reshape(*raster.size, 3)

    def jpeg2000() -> np.ndarray:
        import imagecodecs

        file.seek(0)
        return imagecodecs.jpeg2k_decode(file.read(), planar=False)

    if image.format == "PNG" and header[24] == 16 and not raster.is_deep:
        decode = png
    elif image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "LA") and _jpeg2000_bits(file) > 8:
        decode = jpeg2000
    elif header[:2] in (b"P3", b"P6") and image.tile[0][0] != "raw" and image.tile[0][3][1] > 255:
        decode = ppm
    else:
        return raster
    return Raster(
        size=raster.size,
        is_deep=True,
        load=lambda: decode().__getitem__,
        extra_band=None if image.mode == "RGB" else "alpha",
        orientation=raster.orientation,
        has_more_frames=is_animated,
    )


def _jpeg2000_bits(file: BinaryIO) -> int:
    """The first band's bit depth, which Pillow does not report. It is in the SIZ segment that starts the codestream."""
    file.seek(0)
    segment = file.read(2**20).partition(b"\xff\x4f\xff\x51")[2]
    return (segment[38] & 0x7F) + 1 if len(segment) > 38 else 8


def _tiff(file: BinaryIO, bands: bool) -> Raster:
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

    tiff = tifffile.TiffFile(file, name="image")
    pages = (page.aspage() for page in tiff.pages)
    frames = (page for page in pages if not page.is_reduced and not page.is_mask)
    page = next(frames, None) or tiff.pages.first
    # ImageJ may store a whole stack behind one page.
    stacked = max(page.imagedepth, (tiff.imagej_metadata or {}).get("images", 1))
    has_more_frames = stacked > 1 or next(frames, None) is not None

    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    is_signed = page.sampleformat == SAMPLEFORMAT.INT
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel == 4
    needs_tifffile = page.bitspersample > 8 or is_signed or (is_grey and page.samplesperpixel > 1)
    needs_tifffile |= page.compression not in TiffImagePlugin.COMPRESSION_INFO
    if not needs_tifffile or not (is_grey or is_cmyk or page.photometric == PHOTOMETRIC.RGB):
        # Pillow also converts palettes and other colour spaces.
        image = _open_with_pillow(file)
        image.seek(page.index)
        return pillow_raster(image, bands, has_more_frames)

    if page.samplesperpixel > 4:
        raise ValueError(f"it has {page.samplesperpixel} bands, and the most is 4")
    colours = 1 if is_grey else 4 if is_cmyk else 3
    extra = page.extrasamples[0] if page.samplesperpixel == colours + 1 and page.extrasamples else None
    has_alpha = extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    top = 1 if page.sampleformat == SAMPLEFORMAT.IEEEFP else 2**page.bitspersample - 1

    def load() -> Callable[[slice], np.ndarray]:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, bands in each)
        pixels = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if pixels.dtype == np.int8:
            pixels = pixels.view(np.uint8) ^ np.uint8(128)  # adds 128
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels[..., 0] = (-1 if pixels.dtype.kind == "i" else top) - pixels[..., 0]
        if is_cmyk and not bands:
            pixels = ((top - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(top))).astype(pixels.dtype)
        if extra == EXTRASAMPLE.ASSOCALPHA and not bands:
            alpha = pixels[..., -1:].astype(np.float32)
            pixels[..., :-1] = np.minimum(pixels[..., :-1] * (top / np.where(alpha > 0, alpha, top)), top)
        return pixels.__getitem__

    return Raster(
        size=(page.imagelength, page.imagewidth),
        is_deep=page.bitspersample > 8,
        load=load,
        extra_band="alpha" if has_alpha else "unspecified" if (colours, page.samplesperpixel) == (3, 4) else None,
        orientation=int(page.tags.valueof("Orientation", 1)),
        has_more_frames=has_more_frames,
    )


def _dicom(file: BinaryIO, path: Path) -> Raster:
    with needs_extra("dicom", f"Reading {path}"):
        import pydicom

    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise InputError(f"{path} is a DICOM file with no image, such as a report or an index; leave it out.")
    # Enhanced files keep the rescale in a functional group.
    groups = [*header.get("SharedFunctionalGroupsSequence", ()), *header.get("PerFrameFunctionalGroupsSequence", ())]
    rescale = next((item for group in groups for item in group.get("PixelValueTransformationSequence", ())), header)
    slope, intercept = float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)
    is_rescaled = (slope, intercept) != (1, 0) or "ModalityLUTSequence" in header
    kind = header.PhotometricInterpretation

    def load() -> Callable[[slice], np.ndarray]:
        file.seek(0)
        dataset = pydicom.dcmread(file, force=True)
        pixels = _stored_values(dataset)
        if kind == "PALETTE COLOR":
            return pydicom.pixels.apply_color_lut(pixels, dataset)[..., :3].__getitem__
        if kind == "MONOCHROME1":  # the lowest value is white
            pixels = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - pixels
        if header.BitsAllocated == 1:
            pixels = pixels * np.uint8(255)
        if "ModalityLUTSequence" in header:
            pixels = pydicom.pixels.apply_modality_lut(pixels, dataset).astype(np.float32)
        elif is_rescaled:
            pixels = pixels.astype(np.float32) * slope + intercept
        if header.get("Modality") == "CT" and pixels.min() < 0:
            pixels = np.maximum(pixels, _AIR)  # scanners pad the field of view with values far below air
        if pixels.min() < 0:
            pixels = pixels.round()  # negative fractions would be taken for standardised values
        return np.atleast_3d(pixels).__getitem__

    return Raster(
        size=(header.Rows, header.Columns),
        is_deep=header.BitsAllocated > 8 or is_rescaled or bool(header.PixelRepresentation),
        load=load,
        has_more_frames=int(header.get("NumberOfFrames") or 1) > 1,
    )


def _stored_values(dataset: Any) -> np.ndarray:
    """The first frame of a DICOM data set, with colour as RGB."""
    import imagecodecs
    from pydicom import encaps, pixels, uid

    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    # pydicom needs further plugins for these compressions, which are common in archives.
    if syntax in uid.JPEGLSTransferSyntaxes:
        decode: Any = imagecodecs.jpegls_decode
    elif syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit):
        decode = imagecodecs.jpeg_decode
    else:
        decode = None
    if decode is None or dataset.PhotometricInterpretation.startswith("YBR"):
        return pixels.pixel_array(dataset, index=0)
    values = decode(encaps.get_frame(dataset.PixelData, 0, number_of_frames=int(dataset.get("NumberOfFrames") or 1)))
    if not dataset.PixelRepresentation:
        return values
    sign = 2 ** (dataset.BitsStored - 1)
    return (values.astype(np.int32) + sign) % (2 * sign) - sign
