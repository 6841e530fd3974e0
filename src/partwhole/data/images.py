"""Image files as people have them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageChops, ImageOps, ImageStat, UnidentifiedImageError
from torch import Tensor

from partwhole.errors import InputError

MAX_PIXELS = 80_000_000
# Pillow knows these formats' extensions but cannot decode them.
_UNREADABLE_FORMATS = {"BUFR", "GRIB", "HDF5", "MPEG", "PALM", "PDF"}


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """Each file as it is given, and each folder's images at every depth, sorted."""
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name not in _UNREADABLE_FORMATS}
    found = []
    for path in map(Path, paths):
        try:
            if not path.exists():
                raise InputError(f"{path} does not exist; give an image file or a folder of images.")
            if not path.is_dir():
                found.append(path)
            elif images := [file for file in _visible_files(path) if file.suffix.lower() in suffixes]:
                found += images
            else:
                raise InputError(f"{path} holds no images; give a folder with files such as .png or .jpg.")
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be searched ({error.strerror}); check it and its permissions."
            ) from error
    return found


def read_image(path: str | Path, shape: tuple[int, int, int]) -> Tensor:
    """The image upright and resized to `shape` (channels, height, width), as float32 in [0, 1]."""
    path, (channels, height, width) = Path(path), shape
    if channels not in (1, 3) or min(height, width) < 1:
        raise InputError(
            f"{path} cannot be read into the shape {shape}; ask for 1 or 3 channels and at least one pixel."
        )
    image = _decode(path)
    if image.mode == "F":
        white = _white_level(image, path)
    else:
        image, white = _on_contrasting_ground(image, path).convert("L" if channels == 1 else "RGB"), 255
    # Pillow widens the filter when it shrinks, which anti-aliases.
    bands = [band.convert("F").resize((width, height), Image.Resampling.BILINEAR) for band in image.split()]
    pixels = torch.from_numpy(np.stack([np.asarray(band) for band in bands]))
    return (pixels / white).clamp(0, 1).expand(shape).contiguous()


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    target = folder.resolve()
    if target in above:  # A link that leads in a circle.
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            yield from _visible_files(path, (*above, target))
        else:
            yield path


def _decode(path: Path) -> Image.Image:
    """The upright first frame, in mode F if it is deep grey, or else in RGB or RGBA."""
    try:
        # Given a path instead, Pillow maps the file into memory and scrambles a rotated TIFF.
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                opened = Image.open(file)
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            deep_colour = re.search(";16[BLN]", str(opened.tile))
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            return Image.fromarray(np.asarray(image, dtype=np.float32))
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it first.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not an image that Pillow reads; save it as PNG or JPEG.") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read ({reason}); check the file or replace it.") from error

    # Of 16-bit colour, Pillow keeps only the upper byte, where 12-bit data has 4 bits.
    if deep_colour and np.asarray(image)[..., :3].max() < 16:
        raise InputError(
            f"{path} has 16-bit colour with at most 12 bits in use, which Pillow reads as almost black; "
            "save it as 8-bit colour or 16-bit grey."
        )
    return image


def _white_level(image: Image.Image, path: Path) -> int:
    """The value that stands for white. Files do not say how many of their bits are in use."""
    pixels = np.asarray(image)
    low, high = float(pixels.min()), float(pixels.max())
    # Filters leave float images a little outside their range; that must not change the scale.
    slack = 0 if np.array_equal(pixels, pixels.round()) else 0.25
    for white in (1, 255, 4095, 65535):
        if high <= (1 + slack) * white and low >= -slack * high:
            return white
    raise InputError(f"{path} has values from {low:g} to {high:g}; rescale them to lie between 0 and 1.")


def _on_contrasting_ground(image: Image.Image, path: Path) -> Image.Image:
    """A light drawing on black and a dark one on white, since any fixed ground would hide one of them."""
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    if alpha.getbbox() is None:
        raise InputError(f"{path} is fully transparent; give an image with something drawn on it.")
    # Weighted by opacity, so that the colour of a faint halo does not decide.
    inked = ImageChops.multiply(image.convert("L"), alpha)
    is_light = ImageStat.Stat(inked).sum[0] >= ImageStat.Stat(alpha).sum[0] / 2
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)
