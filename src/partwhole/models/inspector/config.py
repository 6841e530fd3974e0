"""The inspector's settings."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from partwhole.fields import Positive
from partwhole.models.patch_encoder import Layers, PatchEncoderConfig

MIN_IMAGES = 2
MAX_PARTS = 24
MIN_RATE = 1e-6
Count = Annotated[int, Field(ge=0, le=1_000_000)]


@dataclass(frozen=True, kw_only=True)
class InspectorConfig(PatchEncoderConfig):
    """`image_shape` is the size at which the piece is sought. `inspect` takes any size."""

    layers: Layers = (-1, -5, -9)  # the first counts most in finding the parts
    patches: Annotated[int, Field(ge=9, le=4096)] = 588  # at most, in a grid over the piece
    align: Literal["auto"] | bool = "auto"  # whether to find the piece's frame, or to take the image as it lies
    appearance: bool = True  # whether each patch is scored against the memory of good ones
    arrangement: bool = True  # whether the parts are scored against those of the good pieces
    memory: Annotated[int, Field(ge=16, le=1_000_000)] = 16_384  # the most patches that are kept
    examples: Annotated[int, Field(ge=MIN_IMAGES, le=1024)] = 64  # the most good pieces that are kept whole
    part_distance: Positive = 0.86  # between features, below which places are one part. Less gives more parts.
    false_alarm_rate: Annotated[float, Field(ge=MIN_RATE, le=0.5)] = 0.05
    defects: str | None = None  # a folder of known defects, which then set the threshold

    # Measured from the good images.
    MEASURED: ClassVar[tuple[str, ...]] = ("box", "kept_patches", "kept_examples", "parts")
    box: tuple[Positive, Positive] | None = None  # the piece's height and width, or None for the whole image
    kept_patches: Count = 0
    kept_examples: Count = 0
    parts: Annotated[int, Field(ge=0, le=MAX_PARTS)] = 0
