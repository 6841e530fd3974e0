"""What a model needs to know of its training images to choose its own settings."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.aliases import Aliased
from partwhole.data.dataset import Split, even_sample
from partwhole.data.readers.images import Background
from partwhole.data.symmetries import find_symmetries
from partwhole.data.transforms.background import DrawingStats, UniformBackground, common_background
from partwhole.data.transforms.resampling import average_pool
from partwhole.data.transforms.resize import Shape

_SAMPLE = 1024
_SAMPLE_SIDE = 48
_MIN_ALIGNMENT = 0.08


@dataclass(frozen=True, kw_only=True)
class Profile(Aliased):
    """Statistics of the training images."""

    image_shape: Shape
    images: int
    counts: tuple[int, ...]  # the number of images in each class
    multi_label: bool
    max_labels: int  # the most labels that any one image has
    has_views: bool
    mean: tuple[float, ...]  # of each channel
    std: tuple[float, ...]
    # Within-class standard deviations: of the images' mean brightness, and of the logarithm of their contrast.
    lighting: tuple[float, ...]
    background: Background | None
    uniform_background: UniformBackground | None
    drawings: DrawingStats | None
    aligned: bool  # whether images of one class look alike pixel by pixel, as centred digits do and textures do not
    symmetries: frozenset[str]  # the flips that keep an image's class, as fields of `Augmentation`


def profile(split: Split, classes: int) -> Profile:
    """Measure a sample of a prepared split."""
    indices, shrunk, moments = even_sample(split, _SAMPLE), [], []
    for chunk in indices.split(16):
        images = split.batch(chunk)[0]
        moments.append(torch.stack([images.mean((2, 3)), images.var((2, 3), correction=0)]))
        shrunk.append(_shrink_to(images, _SAMPLE_SIDE))
    sample, labels = torch.cat(shrunk), split.strata()[indices]
    means, variances = torch.cat(moments, 1)
    std = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp_min(1e-4)
    background = common_background(sample)
    return Profile(
        image_shape=tuple(images.shape[1:]),  # type: ignore[arg-type]
        images=len(split),
        counts=tuple(split.counts(classes).tolist()),
        multi_label=split.is_multi_label,
        max_labels=max(int(split.labels.sum(1).max()), 1) if split.is_multi_label else 1,
        has_views=split.views is not None,
        mean=_rounded(means.mean(0)),
        std=_rounded(std),
        lighting=_rounded(
            _within_class_std(torch.stack([means.mean(1), variances.mean(1).add(1e-8).log() / 2], 1), labels)
        ),
        background=background,
        uniform_background=UniformBackground.of(sample),
        drawings=DrawingStats.of(sample, background),
        aligned=_alignment(sample, labels) >= _MIN_ALIGNMENT,
        symmetries=find_symmetries(sample.mean(1, keepdim=True), labels),
    )


def _within_class_std(values: Tensor, labels: Tensor) -> Tensor:
    """The standard deviation of each column of (count, columns) within a class."""
    same = (labels[:, None] == labels).float()
    return (values - same @ values / same.sum(1, keepdim=True)).square().mean(0).sqrt()


def _alignment(images: Tensor, labels: Tensor) -> float:
    """The mean correlation of two images of one class, once what all classes share is taken out."""
    small = _shrink_to(images, 16)
    small = functional.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))
    small = functional.normalize(small - small.mean(0))
    pairs = (labels[:, None] == labels).fill_diagonal_(False)
    return float((small @ small.T)[pairs].sum() / pairs.sum().clamp_min(1))


def _shrink_to(images: Tensor, side: int) -> Tensor:
    zoom = min(1, side / max(images.shape[2:]))
    height, width = (max(1, round(zoom * length)) for length in images.shape[2:])
    return average_pool(images, (height, width))


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values.tolist())
