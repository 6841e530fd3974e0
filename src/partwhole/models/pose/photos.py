"""Measuring and checking the training photos, each of which should show one upright object."""

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import InputTransform
from partwhole.data.transforms.matting import matte
from partwhole.data.transforms.resampling import average_pool
from partwhole.geometry import similarity_matrix

MIN_CONTRAST = 0.02
_MARGIN = 1.2  # of the crop around the farthest object
_MIN_CROP = 0.2
_SIDE = 24
_TURNS = torch.arange(-165, 181, 15)


def contrasts(images: Tensor) -> Tensor:
    """The widest range (count,) of any channel, after a blur that takes out sensor noise."""
    small = average_pool(images, min(images.shape[3], 16))
    return (small.amax((2, 3)) - small.amin((2, 3))).amax(1)


def object_crop(images: Tensor, extents: Tensor) -> float:
    """The central share of the square images that holds their objects. 1 unless they are small, on a plain background."""
    mattes, side = matte(images, extents), images.shape[3]
    # Shrinking drops specks of dust, which would otherwise count as the object's farthest points.
    is_object = functional.avg_pool2d(mattes.foreground, 3, 1, 1) > 0.3
    offsets = ((torch.arange(side) + 0.5) / side - 0.5).abs()
    reaches = (is_object * offsets.maximum(offsets[:, None])).amax((1, 2, 3))
    crop = 2 * _MARGIN * float(reaches.quantile(0.95, interpolation="higher"))
    return 1.0 if crop > 0.8 else round(max(crop, _MIN_CROP), 2)


def turned_photos(images: Tensor) -> Tensor:
    """A mask (count,) of the photos of one class that match many of the others far better when they are turned."""
    grey = functional.interpolate(images.mean(1, keepdim=True), _SIDE, mode="bilinear", antialias=True)
    grey = functional.avg_pool2d(functional.pad(grey, (1, 1, 1, 1), "replicate"), 3, 1)
    turning = InputTransform.about_centre(similarity_matrix(angle=_TURNS.float()), (_SIDE, _SIDE))
    turned = turning.warp_images(grey.transpose(0, 1).expand(len(_TURNS), -1, -1, -1))
    offsets = torch.arange(_SIDE) + 0.5 - _SIDE / 2
    pixels = turned[:, :, offsets.hypot(offsets[:, None]) <= _SIDE / 2]
    pixels = functional.normalize(pixels - pixels.mean(2, keepdim=True), dim=2)
    correlations = pixels @ pixels[_TURNS == 0][0].T  # (turns, count, count)
    upright, other = correlations[_TURNS.abs() <= 30].amax(0), correlations[_TURNS.abs() > 60].amax(0)
    disagree = (other > 0.7) & (1 - other < 0.4 * (1 - upright)) & (other - upright > 0.05)
    return disagree.sum(1) >= max((len(images) - 1) / 3, 1)
