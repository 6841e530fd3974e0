"""Fitting images to a model's size and number of channels."""

import functools
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.background import border_colour
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.errors import InputError

Shape = tuple[int, int, int]  # channels, height, width
Resize = Literal["pad", "crop", "stretch"]  # what to do with an image of another aspect ratio than the model's

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


def resize_images(images: Tensor, shape: Shape, mode: Resize) -> Tensor:
    """Map (count, channels, height, width), as uint8 or in [0, 1], to float32 (count, *shape).

    Padding has the median colour of each image's own border.
    """
    cropped, resized = _intermediate_sizes(size_of(images), shape[1:], mode)
    if cropped != size_of(images):
        images = _crop_or_pad(images, cropped)
    if resized != cropped:
        images = functional.interpolate(images, resized, mode="bilinear", antialias=True)
    # Arithmetic with a value for each channel is several times as slow when the channels are last in memory.
    images = to_channels(images.contiguous(), shape[0])
    if resized == tuple(shape[1:]):
        return images
    fill = border_colour(images)
    return _crop_or_pad(images - fill, shape[1:]).add_(fill)


@functools.lru_cache(maxsize=1024)  # a folder has few sizes, and this takes a tenth as long as decoding
@torch.inference_mode(False)
def resize_transform(input_size: Size, output_size: Size, mode: Resize) -> InputTransform:
    """How `resize_images` moves the points of an image."""
    cropped, resized = _intermediate_sizes(input_size, output_size, mode)
    return _centring(resized, output_size) @ InputTransform.resize(cropped, resized) @ _centring(input_size, cropped)


def unpadded(image: Tensor, original_size: Size) -> Tensor:
    """The part of an image (channels, height, width) that shows its original, after `resize_images` with "pad"."""
    height, width = _intermediate_sizes(original_size, size_of(image), "pad")[1]
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    return image[:, top : top + height, left : left + width]


def to_channels(images: Tensor, channels: int) -> Tensor:
    """Convert between grey and colour, as float32 in [0, 1]. Grey that was saved as colour comes back exactly."""
    maximum = 1 if images.is_floating_point() else 255
    if (images.shape[1], channels) != (3, 1):
        return images.float().expand(-1, channels, -1, -1) / maximum
    red, green, blue = images.float().split(1, 1)
    return (green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green)) / maximum


def require_channels(found: int, wanted: int, subject: str) -> None:
    """Raise unless `to_channels` can convert the one to the other. The message begins with `subject`."""
    if found != wanted and {found, wanted} != {1, 3}:
        raise InputError(f"{subject} has {found} channels and the model takes {wanted}; make the two agree.")


def _intermediate_sizes(size: Size, target: Size, mode: Resize) -> tuple[Size, Size]:
    """The sizes after the centre crop and after the resize. Padding then brings the second to `target`."""
    zooms = target[0] / size[0], target[1] / size[1]
    if mode == "crop":
        return (max(1, round(target[0] / max(zooms))), max(1, round(target[1] / max(zooms)))), target
    if mode == "stretch":
        return size, target
    resized = max(1, round(size[0] * min(zooms))), max(1, round(size[1] * min(zooms)))
    # The model's shape was itself rounded, so a single pixel of padding is not worth adding.
    return size, target if max(target[0] - resized[0], target[1] - resized[1]) <= 1 else resized


def _centring(input_size: Size, output_size: Size) -> InputTransform:
    """The transform of `_crop_or_pad`."""
    offset = (output_size[1] - input_size[1]) // 2, (output_size[0] - input_size[0]) // 2
    return InputTransform.axis_aligned(input_size, output_size, offset=offset)


def _crop_or_pad(images: Tensor, size: Size) -> Tensor:
    """Crop about the centre, or pad with zeros, to `size`."""
    rows, columns = size[0] - images.shape[2], size[1] - images.shape[3]
    return functional.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
