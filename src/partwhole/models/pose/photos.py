"""Measuring and checking the training photos, each of which should show one upright object."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.transforms.input_transform import InputTransform
from partwhole.data.transforms.matting import matte
from partwhole.data.transforms.resampling import average_pool
from partwhole.errors import InputError
from partwhole.geometry import similarity_matrix
from partwhole.models.pose.config import BoxSize

_MIN_CONTRAST = 0.02
_MARGIN = 1.2  # of the crop around the farthest object
_MIN_CROP = 0.2
_MIN_AREA = 0.001  # of a photo, for an object that can be cropped out of it
_SAMPLE = 256
_COMPARED = 24  # photos of each class, for which way is up
_MAX_SIZE_RATIO = 1.5
_SIDE = 24


def check_photos(train: Split, classes: Sequence[str], warn: Callable[[str], object]) -> None:
    """Refuse a photo without contrast, and warn where a class's photos disagree about its angle or its size."""

    def name(index: Tensor) -> str:
        return train.names[int(index)] if train.names else f"Training image {int(index)}"

    if train.is_multi_label:
        raise InputError("Some images have several labels, and the pose model needs one object in each; crop them.")
    for indices in torch.arange(len(train)).split(1024):
        small = average_pool(train.batch(indices)[0], 16)  # averages out sensor noise
        if len(blank := indices[(small.amax((2, 3)) - small.amin((2, 3))).amax(1) < _MIN_CONTRAST]):
            raise InputError(f"{name(blank[0])} has no contrast, so it shows no object to learn; remove or replace it.")
    sample, sides = even_sample(train, _COMPARED * len(classes)), _sizes(train).amax(1)
    for label, title in enumerate(classes):
        indices = sample[train.labels[sample] == label][:_COMPARED]
        if len(indices) > 1 and len(turned := indices[_turned(train.batch(indices)[0])]):
            warn(
                f"The photos of {title!r} disagree about which way is up: {name(turned[0])} matches others only when "
                "it is turned. The angles will be unreliable; turn them all the same way."
            )
        if (own := sides[train.labels == label]).max() > _MAX_SIZE_RATIO * own.min():
            warn(
                f"The photos of {title!r} are from {int(own.min())} to {int(own.max())} pixels long. Each is taken to "
                f"show the object at scale 1, which is {int(own.median())} pixels in a scene."
            )


def median_sizes(train: Split, classes: int) -> tuple[BoxSize, ...]:
    sizes = _sizes(train)
    return tuple(tuple(sizes[train.labels == label].median(0).values.tolist()) for label in range(classes))


def extents(split: Split, indices: Tensor) -> Tensor:
    """The share (count, 2) of each square image's width and height that is the photo, and not padding."""
    sizes = _sizes(split)[indices]
    return sizes / sizes.amax(1, keepdim=True)


def object_crop(train: Split, warn: Callable[[str], object]) -> float:
    """The central share of the square images that holds the objects. 1 unless they are small, on plain backgrounds."""
    images = train.batch(indices := even_sample(train, _SAMPLE))[0]
    foreground = matte(images, extents(train, indices), min_area=_MIN_AREA).foreground
    # Averaging drops specks of dust, which would otherwise count as the object's farthest points.
    is_object = functional.avg_pool2d(foreground, 3, 1, 1) > 0.3
    offsets = ((torch.arange(side := images.shape[3]) + 0.5) / side - 0.5).abs()
    reaches = (is_object * offsets.maximum(offsets[:, None])).amax((1, 2, 3))
    crop = 2 * _MARGIN * float(reaches.quantile(0.95, interpolation="higher"))
    if crop < _MIN_CROP:
        warn(f"The objects span only {crop / _MARGIN:.0%} of their photos, so they lose detail; crop the photos.")
    return 1.0 if crop > 0.8 else round(max(crop, _MIN_CROP), 2)


def _sizes(split: Split) -> Tensor:
    """Each photo's (width, height) before it was resized."""
    if split.original_sizes is None:
        return torch.tensor(split.batch(slice(1))[0].shape[:1:-1]).float().expand(len(split), 2)
    return split.original_sizes.flip(1).float()


def _turned(images: Tensor) -> Tensor:
    """The indices of a class's photos that match many of the others far better when turned, the worst first."""
    grey = functional.interpolate(images.mean(1, keepdim=True), _SIDE, mode="bilinear", antialias=True)
    grey = functional.avg_pool2d(functional.pad(grey, (1, 1, 1, 1), "replicate"), 3, 1)
    turns = torch.arange(-165, 181, 15)
    turning = InputTransform.about_centre(similarity_matrix(angle=turns.float()), (_SIDE, _SIDE))
    turned = turning.warp_images(grey.transpose(0, 1).expand(len(turns), -1, -1, -1))
    offsets = torch.arange(_SIDE) + 0.5 - _SIDE / 2
    pixels = turned[:, :, offsets.hypot(offsets[:, None]) <= _SIDE / 2]
    pixels = functional.normalize(pixels - pixels.mean(2, keepdim=True), dim=2)
    correlations = pixels @ pixels[turns == 0][0].T  # (turns, count, count)
    upright, other = correlations[turns.abs() <= 30].amax(0), correlations[turns.abs() > 60].amax(0)
    disagree = (other > 0.7) & (1 - other < 0.4 * (1 - upright)) & (other - upright > 0.05)
    counts, order = disagree.sum(1).sort(descending=True, stable=True)
    return order[counts >= max((len(images) - 1) / 3, 1)]
