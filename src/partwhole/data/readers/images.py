"""Images as people have them: files, Pillow images and arrays."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageChops, ImageStat, UnidentifiedImageError
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import Source
from partwhole.data.readers.decoders import Raster, open_raster, pillow_raster
from partwhole.data.readers.pixel_range import range_of
from partwhole.data.transforms.input_transform import InputTransform, size_of
from partwhole.errors import InputError

Background = Literal["dark", "light"]

MAX_PIXELS = 80_000_000
UNNAMED = "The image"
_MIN_VISIBLE_CONTRAST = 64  # out of 255, between a transparent drawing and the background that it is put on
_MAX_KEPT_PIXELS = 2**23  # a larger image is shrunk as it is read
_STRIP_PIXELS = 2**19
# To turn an image of each EXIF orientation upright: whether to transpose it, and which axes to flip after that.
_TRANSPOSED = (5, 6, 7, 8)
_FLIPPED_AXES = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}
_ONE_LARGE_IMAGE = threading.Lock()  # bounds memory: only one thread at a time decodes a very large image


def name_of(source: Source) -> str:
    if isinstance(source, str | Path):
        return str(source)
    return str(getattr(source, "filename", "") or UNNAMED)


def read_header(source: Source) -> tuple[tuple[int, int], bool]:
    """The upright (height, width), and whether it has over 8 bits. Of a file, only the header is read."""
    with _opened(source, None, bands=False) as raster:
        height, width = raster.size
        return (width, height) if raster.orientation in _TRANSPOSED else (height, width), raster.is_deep


def read_orientation(source: Source) -> int:
    """Its EXIF orientation, which is 1 if it is stored upright."""
    with _opened(source, None, bands=False) as raster:
        return raster.orientation


def upright(pixels: Tensor, orientation: int) -> Tensor:
    """Turn (channels, height, width) as an EXIF orientation says."""
    pixels = pixels.transpose(1, 2) if orientation in _TRANSPOSED else pixels
    return pixels.flip(_FLIPPED_AXES[orientation]) if orientation in _FLIPPED_AXES else pixels


def is_shrunk_when_decoded(source: Source) -> bool:
    """Whether it is named as a JPEG file, which `decode` reads at a fraction of its size if `side` allows."""
    return isinstance(source, str | Path) and str(source).lower().endswith((".jpg", ".jpeg", ".jfif", ".jpe", ".mpo"))


def decode(
    source: Source,
    *,
    side: int | None = None,
    background: Background | None = None,
    bands: bool = False,
    warn: Callable[[str], object] = str,
) -> tuple[Tensor, InputTransform]:
    """The upright first frame, and the transform to it from the upright image at full size.

    The frame is (channels, height, width): uint8, or float32 in the file's own units.

    Args:
        side: the most pixels that are needed along an axis. A JPEG or a very large image may be shrunk towards that.
        background: what to put behind transparent parts, unless it would hide what is drawn.
        bands: keep a second or fourth band as a channel, and do not read it as transparency or black ink.
        warn: receives a warning if further frames are left out.
    """
    with contextlib.ExitStack() as stack:
        raster = stack.enter_context(_opened(source, side, bands))
        if math.prod(raster.size) / raster.reduction**2 > 3 * _MAX_KEPT_PIXELS:
            stack.enter_context(_ONE_LARGE_IMAGE)
        extra_band, orientation = None if bands else raster.extra_band, raster.orientation
        if raster.has_more_frames:
            warn("has several pages or frames, and only the first is read; save each as a file of its own")
        pixels, factor = _load(raster, side, extra_band == "alpha")
        height, width = raster.size[::-1] if orientation in _TRANSPOSED else raster.size
    del raster  # which holds the full-size pixels
    if extra_band == "alpha":
        pixels = _composite(pixels, background, name_of(source))
    pixels = pixels[:-1] if extra_band == "unspecified" else pixels
    pixels, flipped = upright(pixels, orientation), _FLIPPED_AXES.get(orientation, ())
    # The last block of a shrunk image may be incomplete, and a flip moves that block to the start.
    left, top = ((pixels.shape[axis] - full / factor) * (axis in flipped) for axis, full in ((2, width), (1, height)))
    return pixels, InputTransform.axis_aligned((height, width), size_of(pixels), (1 / factor, 1 / factor), (left, top))


@contextlib.contextmanager
def _opened(source: Source, side: int | None, bands: bool) -> Iterator[Raster]:
    name = name_of(source)
    if isinstance(source, np.ndarray | Tensor):
        yield _array_raster(source)
        return
    if not isinstance(source, str | Path | Image.Image):
        raise InputError(f"A {type(source).__name__} is not an image; give a path, a Pillow image or an array.")
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Image.Image) and not _is_unread_file(source):
                raster = pillow_raster(source, bands)
            else:
                raster = stack.enter_context(open_raster(Path(name), side, bands))
            if math.prod(raster.size) > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield raster
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels; shrink it first.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in a format that can be read; save it as PNG or JPEG.") from error
    except Exception as error:  # The decoders raise many types for a damaged file.
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{name} cannot be read ({reason}); check the file or replace it.") from error


def _is_unread_file(image: Image.Image) -> bool:
    """Whether it is fresh from `Image.open`, in a format whose 16-bit forms are better read from the file."""
    is_unread = image.format in ("PNG", "PPM", "TIFF") and getattr(image, "tile", None) and image.tell() == 0
    return bool(is_unread) and Path(getattr(image, "filename", "")).is_file()


def _array_raster(given: np.ndarray | Tensor) -> Raster:
    if isinstance(given, Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    array = given[..., None] if given.ndim == 2 else given
    if given.ndim == 3 and not given.shape[2] <= 4 < given.shape[0]:
        array = given.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"An array of {given.dtype} with shape {given.shape} is not an image; give numbers of shape "
            "(height, width), with up to 4 channels first or last."
        )
    if array.dtype == bool:
        array = array * np.uint8(255)
    size = (array.shape[0], array.shape[1])
    return Raster(size=size, is_deep=array.dtype != np.uint8, load=lambda: array.__getitem__)


def _load(raster: Raster, side: int | None, has_alpha: bool) -> tuple[Tensor, int]:
    """The pixels, and the factor by which they were shrunk. It works in strips, so a large image is held only once."""
    height, width = (math.ceil(length / raster.reduction) for length in raster.size)
    factor = math.ceil(math.sqrt(height * width / _MAX_KEPT_PIXELS))
    factor = max(1, min(factor, min(height, width) // (3 * side))) if side else 1
    rows, step, pixels = raster.load(), factor * max(1, _STRIP_PIXELS // (factor * width)), None
    for top in range(0, height, step):
        array = rows(slice(top, top + step))
        strip = torch.from_numpy(array.astype(np.uint8 if array.dtype == np.uint8 else np.float32, order="C")).permute(
            2, 0, 1
        )
        strip = strip if factor == 1 else _block_means(strip, factor, has_alpha)
        if step >= height:
            return strip, factor * raster.reduction
        if pixels is None:  # channels last in memory, which resizes fastest
            pixels = strip.new_empty(math.ceil(height / factor), strip.shape[2], len(strip)).permute(2, 0, 1)
        pixels[:, top // factor : (top + step) // factor] = strip
    assert pixels is not None
    return pixels, factor * raster.reduction


def _block_means(strip: Tensor, factor: int, has_alpha: bool) -> Tensor:
    values = strip.float()
    means = functional.avg_pool2d(values, factor, ceil_mode=True)
    if has_alpha:  # the colour of a transparent pixel must not count
        weighted = functional.avg_pool2d(values[:-1] * values[-1:], factor, ceil_mode=True)
        means[:-1] = weighted / means[-1:].clamp_min(1e-6)
    # Integers are rounded back to integers, since the choice of pixel range treats fractions differently.
    return (means.round() if torch.equal(values, values.round()) else means).to(strip.dtype)


def _composite(pixels: Tensor, background: Background | None, name: str) -> Tensor:
    """Flatten an image whose last channel is alpha onto `background`.

    If that is None or would hide the drawing, a light drawing goes on black and a dark one on white.
    """
    colours, alpha = pixels[:-1], pixels[-1:]
    if not alpha.any():
        raise InputError(f"{name} is fully transparent; give an image with something drawn on it.")
    if alpha.min() == alpha.max() and (pixels.dtype != torch.uint8 or alpha.min() == 255):
        return colours
    if pixels.dtype == torch.uint8:
        image = _as_rgba(colours, alpha)
        colour = "black" if _visible_background(image, background) == "dark" else "white"
        flat = Image.alpha_composite(Image.new("RGBA", image.size, colour), image)
        return torch.from_numpy(np.array(flat)).permute(2, 0, 1)[: len(colours)]
    # Colour and alpha need not use the same number of bits.
    opaque = range_of([alpha[None]], name)
    opacity, white = opaque.scaled(alpha), (range_of([colours[None]], name) if colours.any() else opaque).max_value
    preview = _as_rgba((255 * colours / white).clamp(0, 255).byte(), (255 * opacity).byte())
    flat_pixels = colours * opacity + (0 if _visible_background(preview, background) == "dark" else white) * (
        1 - opacity
    )
    return flat_pixels.round() if white > 1 else flat_pixels


def _as_rgba(colours: Tensor, alpha: Tensor) -> Image.Image:
    return Image.fromarray(torch.cat([colours.expand(3, -1, -1), alpha]).permute(1, 2, 0).contiguous().numpy())


def _visible_background(image: Image.Image, preferred: Background | None) -> Background:
    # Weighted by opacity, so that the colour of a faint halo does not decide.
    grey, alpha = image.convert("L"), image.getchannel("A")
    light = ImageStat.Stat(ImageChops.multiply(grey, alpha))
    dark = ImageStat.Stat(ImageChops.multiply(ImageChops.invert(grey), alpha))
    if preferred is None or (light if preferred == "dark" else dark).extrema[0][1] < _MIN_VISIBLE_CONTRAST:
        return "dark" if light.sum[0] >= dark.sum[0] else "light"
    return preferred
