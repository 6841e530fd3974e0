"""The settings of GLOM on photographs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from partwhole.fields import ShareBelowOne, Weight
from partwhole.models.glom.config import MAX_STEPS
from partwhole.models.patch_encoder import Layers, PatchEncoderConfig

LEVELS = ("parts", "wholes")
Cosine = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class PhotoGlomConfig(PatchEncoderConfig):
    """`image_shape` is the square in which training keeps each photograph. `parse` takes any size."""

    columns: Annotated[int, Field(ge=4, le=2048)] = 588  # at most, in a grid with the photograph's proportions
    layers: Layers = (-1, -5)
    dim: Annotated[int, Field(ge=2, le=4096, multiple_of=2)] = 64
    width: Annotated[int, Field(ge=4, le=65_536)] = 256  # of the patch embedding, and twice that of the MLPs
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 4
    thresholds: tuple[Cosine, Cosine] = (0.8, 0.54)  # the cosines above which parts, and wholes, join

    # Multipliers of the four sources of a state update. Zero removes one.
    bottom_up: Weight = 1.0
    top_down: Weight = 1.0
    persistence: Weight = 1.0
    lateral: Weight = 1.0
    location: bool = True  # whether a vector includes its place

    dropout: ShareBelowOne = 0.1  # of the patch features
    sampled_columns: Annotated[int, Field(ge=2)] = 192  # of each image, in a training step
    masked_columns: ShareBelowOne = 0.3  # the share of those that see nothing, and must learn from the others
    masks: str | None = None  # a COCO file or a folder of PNG files, which teach in place of the clusters
    mask_level: Literal["parts", "wholes"] = "wholes"  # what a folder of masks teaches if it names no level
    cache: str | None = None  # a folder that keeps the features and their clusters for later runs
