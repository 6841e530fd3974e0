"""The pose model's settings."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import pydantic

from partwhole.errors import InputError
from partwhole.fields import Share, Size
from partwhole.models.base import ModelConfig

MIN_OBJECT_SIZE = 24
SCALE_LIMITS = (0.01, 100.0)
MAX_LOG_SCALE = 0.25  # that the networks see, either way. A wider range is searched with an image pyramid.

BoxSize = tuple[float, float]  # width and height
Scales = tuple[float, float]  # the smallest and the largest
Strength = Annotated[float, pydantic.Field(ge=0, le=2)]
PhotoSide = Annotated[float, pydantic.Field(ge=1, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class PoseConfig(ModelConfig):
    """`image_shape` is the square into which each training photo is fitted. Scenes may have any size."""

    num_classes: Annotated[int, pydantic.Field(ge=1, le=256)]
    object_size: Annotated[int, pydantic.Field(ge=MIN_OBJECT_SIZE, le=96, multiple_of=2)] = 40  # as the networks see it
    # The central share of that square that holds the object. By default training measures it.
    crop: Annotated[float, pydantic.Field(ge=0.1, le=1)] | None = None
    # Each class's median (width, height) in the training files, which defines scale 1. By default `image_shape`'s.
    photo_sizes: tuple[tuple[PhotoSide, PhotoSide], ...] = ()
    max_angle: float = 180.0  # objects are turned by up to this, either way
    min_scale: float = 0.8
    max_scale: float = 1.25
    threshold: Share = 0.5  # the lowest score that `locate` reports

    width: Size = 8  # of the voter's first layer, for each of four orientations
    hypotheses: Annotated[int, pydantic.Field(ge=4, le=64, multiple_of=4)] = 8
    iterations: Annotated[int, pydantic.Field(ge=0, le=20)] = 3  # of routing
    verifier_width: Size = 32
    classifier_width: Size = 12  # of its first layer, for each of four orientations; one class needs no classifier
    refinements: Annotated[int, pydantic.Field(ge=0, le=8)] = 2  # passes of the verifier
    agreement_weight: Annotated[float, pydantic.Field(ge=0, le=10)] = 1.5  # of the parts' agreement in the score

    paper: Literal["dark", "light"] | None = None  # of line drawings, which get no cluttered background
    backgrounds: str | None = None  # a folder of images without the objects
    color_jitter: Strength = 1.0
    distortion: Strength = 1.0
    occlusion_prob: Share = 0.4
    # Of each batch's scenes. The voter learns from hundreds of parts in each, and the verifier from a few objects.
    voter_fraction: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        _, height, width = self.image_shape
        if height != width:
            raise InputError(
                f"The pose model fits each training photo into a square, not {height}×{width}; give one number as the "
                "size, or none. Scenes may have any size."
            )
        if not 0 <= self.max_angle <= 180:
            raise InputError(f"max_angle is {self.max_angle:g}; give degrees from 0 to 180, which allows every angle.")
        check_scales(self.min_scale, self.max_scale)
        if len(self.photo_sizes) not in (0, self.num_classes):
            raise InputError(f"photo_sizes needs a width and a height for each of {self.num_classes} classes.")

    @property
    def box_sizes(self) -> list[BoxSize]:
        """Each class's (width, height) at scale 1, in the user's pixels. The longer side becomes `object_size`."""
        sizes = self.photo_sizes or (self.image_shape[1:],) * self.num_classes
        sides = [(self.crop or 1) * max(size) for size in sizes]
        return [(min(width, side), min(height, side)) for (width, height), side in zip(sizes, sides, strict=True)]

    @property
    def max_log_scale(self) -> float:
        """Of the training views. A little beyond a narrow range, so that its ends are learned as well as its middle."""
        return min(math.log(self.max_scale / self.min_scale) / 2 + 0.08, MAX_LOG_SCALE)


def check_scales(min_scale: float, max_scale: float) -> None:
    low, high = SCALE_LIMITS
    if not low <= min_scale <= max_scale <= high:
        raise InputError(
            f"The scales run from {min_scale:g} to {max_scale:g}; give the smaller first, and both from {low:g} to "
            f"{high:g}. 1 is the object's size in its training photo."
        )
