"""From the pixels of a PNG mask, however it was saved, to one integer for each class or instance."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image

from partwhole.data.readers.images import upright
from partwhole.errors import InputError

WHITE = 255

_VOC_IGNORE = (224, 224, 192)  # the colour of 255 in PASCAL VOC's palette
_BIT_DEPTH = 24  # its offset in a PNG file
_NOISE = 8  # how far from black or white a flat area strays in a mask that was once a JPEG file
_MANY_VALUES = 16


def read_values(path: Path) -> np.ndarray:
    """Upright int64 (height, width): palette indices, grey values or packed colours. Black and transparent are 0."""
    with opened_png(path) as image:
        if image.mode == "P" and _has_meaningful_indices(image):
            values = np.array(image, dtype=np.int64)
            if tuple((image.getpalette() or ())[3 * WHITE :]) == _VOC_IGNORE:
                values[values == WHITE] = 0
        elif (content := path.read_bytes())[_BIT_DEPTH] == 16:
            import imagecodecs  # Pillow keeps only the upper byte of 16-bit colour

            values = _from_channels(np.atleast_3d(imagecodecs.png_decode(content)))
        else:
            has_channels = image.mode not in ("1", "L") or image.has_transparency_data
            pixels = np.atleast_3d(np.asarray(image.convert("RGBA" if has_channels else "L")))
            values = _without_soft_edges(_from_channels(pixels), path)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return upright(torch.from_numpy(values)[None], orientation)[0].numpy()


@contextmanager
def opened_png(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.format != "PNG":
                raise not_png(path, str(image.format))
            yield image
    except InputError:
        raise
    except Exception as error:  # The decoders raise many types for a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The mask {path} cannot be read ({reason}); check the file or replace it.") from error


def not_png(path: Path, kind: str) -> InputError:
    if kind in ("JPG", "JPEG"):
        return InputError(f"The mask {path} is a JPEG file, whose compression changes its values; export it as PNG.")
    return InputError(f"The mask {path} is a {kind} file; save it as PNG.")


def solid_values(values: np.ndarray) -> np.ndarray:
    """The values that fill a square of 2×2 pixels somewhere, as those of a blurred edge do not."""
    corner = values[:-1, :-1]
    return np.unique(corner[(corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])])


def _has_meaningful_indices(image: Image.Image) -> bool:
    """A program that shrinks PNG files orders the palette as it likes, and then only the colours mean anything."""
    swatches = image.crop((0, 0, 256, 1))
    swatches.putdata(range(256))
    palette = np.array(swatches.convert("RGBA"))[0]
    indices = np.flatnonzero(image.histogram())
    used = palette[indices]
    is_blank = (palette[:, 3] == 0) | ~palette[:, :3].any(1)
    are_greys = (used[:, :3] == used[:, :1]).all() and len(np.unique(used, axis=0)) == len(used)
    return not are_greys and bool(is_blank[0] or not is_blank[indices].any())


def _from_channels(pixels: np.ndarray) -> np.ndarray:
    """`pixels` is (height, width, channels): grey or RGB, either with alpha or without."""
    has_alpha = pixels.shape[2] in (2, 4)
    colours = pixels[..., :-1] if has_alpha else pixels
    values = colours[..., 0].astype(np.int64)
    if (colours != colours[..., :1]).any():
        # 16 bits for each channel, and one more so that no colour is a grey value.
        packed = 1 << 48 | values << 32 | colours[..., 1].astype(np.int64) << 16 | colours[..., 2]
        values = np.where(colours.any(2) & (colours != _VOC_IGNORE).any(2), packed, 0)
    if has_alpha and (alpha := pixels[..., -1]).min() < alpha.max():
        is_opaque = alpha > alpha.max() // 2
        is_black_ink = not values[is_opaque].any() and not is_opaque.all()
        values = is_opaque * (WHITE if is_black_ink else values)
    return values


def _without_soft_edges(values: np.ndarray, path: Path) -> np.ndarray:
    """Threshold a white mask with anti-aliased edges, whose every grey would otherwise be an instance."""
    distinct, solid = np.unique(values), solid_values(values)
    blurred = len(distinct) - len(solid)
    is_binary = WHITE - _NOISE <= distinct[-1] <= WHITE and not ((solid > _NOISE) & (solid < WHITE - _NOISE)).any()
    if is_binary and blurred >= max(len(solid), 2):
        return (values > WHITE // 2) * WHITE
    if blurred > max(len(solid), _MANY_VALUES):
        raise InputError(
            f"The mask {path} has {len(distinct):,} colours, most of them in single pixels; save it with one flat "
            "colour for each region, without anti-aliasing or smooth resizing."
        )
    return values
