"""What a model needs to know of its training images to choose its own settings."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import Split, even_sample
from partwhole.data.readers.images import Ground
from partwhole.data.symmetries import find_symmetries
from partwhole.data.transforms.background import Blank, Drawings, common_ground
from partwhole.data.transforms.preprocessing import Shape
from partwhole.data.transforms.resampling import average_pool

_SAMPLE = 1024
_SAMPLE_SIDE = 48
_LEAST_ALIGNMENT = 0.08


@dataclass(frozen=True, kw_only=True)
class Profile:
    image_shape: Shape
    images: int
    counts: tuple[int, ...]  # of each class
    multi_label: bool
    most_labels: int  # of one image
    has_views: bool
    mean: tuple[float, ...]  # of each channel
    std: tuple[float, ...]
    # How much the images of one class differ: the deviation of their mean, and of the logarithm of their contrast.
    lighting: tuple[float, ...]
    ground: Ground | None
    blank: Blank | None
    drawings: Drawings | None
    aligned: bool  # whether what marks a class keeps to its place in the frame
    symmetries: frozenset[str]


def profile(split: Split, classes: int) -> Profile:
    """From a sample of a prepared split."""
    indices, shrunk, moments = even_sample(split, _SAMPLE), [], []
    for few in indices.split(16):
        images = split.batch(few)[0]
        moments.append(torch.stack([images.mean((2, 3)), images.var((2, 3), correction=0)]))
        shrunk.append(_within(images, _SAMPLE_SIDE))
    sample, labels = torch.cat(shrunk), split.strata()[indices]
    means, variances = torch.cat(moments, 1)
    std = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp_min(1e-4)
    ground = common_ground(sample)
    return Profile(
        image_shape=tuple(images.shape[1:]),  # type: ignore[arg-type]
        images=len(split),
        counts=tuple(split.counts(classes).tolist()),
        multi_label=split.is_multi_label,
        most_labels=max(int(split.labels.sum(1).max()), 1) if split.is_multi_label else 1,
        has_views=split.views is not None,
        mean=_rounded(means.mean(0)),
        std=_rounded(std),
        lighting=_rounded(_spread(torch.stack([means.mean(1), variances.mean(1).add(1e-8).log() / 2], 1), labels)),
        ground=ground,
        blank=Blank.of(sample),
        drawings=Drawings.of(sample, ground),
        aligned=_alignment(sample, labels) >= _LEAST_ALIGNMENT,
        symmetries=find_symmetries(sample.mean(1, keepdim=True), labels),
    )


def _spread(values: Tensor, labels: Tensor) -> Tensor:
    """The deviation of each column of (count, columns) within a class."""
    same = (labels[:, None] == labels).float()
    return (values - same @ values / same.sum(1, keepdim=True)).square().mean(0).sqrt()


def _alignment(images: Tensor, labels: Tensor) -> float:
    """The mean correlation of two images of one class, once what all classes share is taken out."""
    small = _within(images, 16)
    small = functional.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))
    small = functional.normalize(small - small.mean(0))
    pairs = (labels[:, None] == labels).fill_diagonal_(False)
    return float((small @ small.T)[pairs].sum() / pairs.sum().clamp_min(1))


def _within(images: Tensor, side: int) -> Tensor:
    zoom = min(1, side / max(images.shape[2:]))
    height, width = (max(1, round(zoom * length)) for length in images.shape[2:])
    return average_pool(images, (height, width))


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values.tolist())
