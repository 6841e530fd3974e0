"""The settings of GLOM on photographs."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pydantic
from pydantic import Field

from partwhole.errors import InputError
from partwhole.fields import Positive, ShareBelowOne, Side, Weight
from partwhole.models.base import ModelConfig
from partwhole.models.glom.config import MAX_STEPS
from partwhole.models.image_processor import ChannelOrder

LEVELS = ("parts", "wholes")
Cosine = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class PhotoGlomConfig(ModelConfig):
    """`image_shape` is the square in which training keeps each photograph. `parse` takes any size."""

    backbone: str = "facebook/dinov2-small"  # a folder, NAME or NAME@REVISION
    columns: Annotated[int, Field(ge=4, le=2048)] = 588  # at most, in a grid with the photograph's proportions
    layers: Annotated[tuple[Annotated[int, Field(le=-1)], ...], Field(min_length=1, max_length=8)] = (-1, -5)
    dim: Annotated[int, Field(ge=2, le=4096, multiple_of=2)] = 64
    width: Annotated[int, Field(ge=4, le=65_536)] = 256  # of the patch embedding, and twice that of the MLPs
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 4
    thresholds: tuple[Cosine, Cosine] = (0.5, 0.45)  # the cosines above which parts, and wholes, join

    # Multipliers of the four sources of a state update. Zero removes one.
    bottom_up: Weight = 1.0
    top_down: Weight = 1.0
    persistence: Weight = 1.0
    lateral: Weight = 1.0
    location: bool = True  # whether a vector includes its place

    dropout: ShareBelowOne = 0.1  # of the patch features
    sampled_columns: Annotated[int, Field(ge=2)] = 256  # of each image, in a training step
    masks: str | None = None  # a COCO file or a folder of PNG files, which teach in place of the clusters
    mask_level: Literal["parts", "wholes"] = "wholes"  # what a folder of masks teaches if it names no level
    cache: str | None = None  # a folder that keeps the features and their clusters for later runs

    # Measured from the backbone, unless they are given.
    mean: tuple[pydantic.FiniteFloat, ...] = ()
    std: tuple[Positive, ...] = ()
    channel_order: ChannelOrder | None = None
    backbone_size: tuple[Side, Side] | None = None  # for a backbone of fixed input size
    backbone_commit: str | None = None  # on the Hub. A run without a copy of the backbone fetches this one.

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.std)} <= {0, 1, 3}:
            raise InputError("A backbone normalises by mean and std; give each one value, or one for each colour.")
        if self.image_shape[0] not in (1, 3):
            raise InputError(f"A backbone takes 1 or 3 channels, not {self.image_shape[0]}; train without one.")
