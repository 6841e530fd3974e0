"""GLOM's config, the per-level settings derived from it, and its defaults for a data set."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.fields import Iterations, Share, ShareBelowOne, Size, Weight
from partwhole.models.base import ModelConfig
from partwhole.ops.attention import MAX_RADIUS

MAX_STEPS = 1000
Colour = Annotated[tuple[Share, ...], BeforeValidator(lambda v: [v] if isinstance(v, int | float) else v)]
Radius = Annotated[int, Field(ge=1, le=MAX_RADIUS)]

_LOSS_TERMS = ("reconstruction", "consensus", "grouping", "contrast", "variance")
_MAX_COLUMNS, _MAX_COLUMNS_WITH_BACKGROUND = 32, 64  # per side; the default patch size keeps the grid within this


class AttentionWindow(NamedTuple):
    """One level's arguments to `ops.neighbourhood_attention`."""

    radius: int
    spacing: int
    gap: int


@dataclass(frozen=True, kw_only=True)
class GlomConfig(ModelConfig):
    levels: Annotated[int, Field(ge=1, le=16)] = 2
    dim: Annotated[int, Field(ge=2, le=4096, multiple_of=2)] = 64
    width: Annotated[int, Field(ge=4, le=65_536)] = 128  # hidden width of the MLPs
    patch: Annotated[int, Field(ge=1, le=256)] = 1  # side of the square patch under each column, in pixels
    receptive_radius: Annotated[int, Field(ge=0, le=32)] = 2  # of the pixel encoder, in columns
    part_radius: Radius = 2  # attention radius of the part level, in columns
    whole_radius: Radius = 9  # attention radius of the whole level
    neighbours: Size = 200  # larger attention windows are subsampled to about this many columns
    frequencies: tuple[Weight, Weight] = (2.0, 2.0)  # the highest initial rotary frequencies, of parts and wholes
    background: Colour | None = None  # background colour; background pixels get no column
    background_threshold: Share = 0.2  # largest difference from `background` that still counts as background
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 8
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.6  # cosine similarity above which columns form an island

    # Multipliers of the four contributions to a state update. Zero removes one.
    bottom_up: Weight = 1.0
    top_down: Weight = 1.0
    persistence: Weight = 1.0
    lateral: Weight = 1.0
    location: bool = True  # whether to use the rotary position embedding

    reconstruction_weight: Weight = 1.0
    consensus_weight: Weight = 0.1
    grouping_weight: Weight = 1.0
    contrast_weight: Weight = 0.0
    variance_weight: Weight = 0.0
    same_source_prior: ShareBelowOne = 0.3  # the probability that two different wholes share a source image
    positive_pair_weight: Weight = 3.0  # weight of the extra attraction between confidently positive pairs
    bptt_steps: Iterations = 5  # steps of backpropagation through time
    state_jitter: Annotated[int, Field(ge=0, le=16)] = 1  # largest shift of a burned-in state, in columns
    max_columns: Size = 128  # training keeps about this many columns of each image, at most

    def __post_init__(self) -> None:
        if self.background is not None and len(self.background) not in (1, self.image_shape[0]):
            raise InputError(f"background needs one value, or one for each of {self.image_shape[0]} channels.")
        if not any(getattr(self, f"{term}_weight") for term in _LOSS_TERMS):
            raise InputError("Every loss has a weight of 0, so there is nothing to learn; give one a weight.")
        if self.part_radius > self.whole_radius:
            raise InputError(
                f"part_radius is {self.part_radius} and whole_radius is {self.whole_radius}; give a whole_radius of "
                "at least part_radius."
            )

    @property
    def has_scene(self) -> bool:
        """Whether the top level is a scene level, with one vector for the whole image."""
        return self.levels >= 3

    @property
    def level_names(self) -> tuple[str, ...]:
        between = [f"groups {number}" for number in range(1, self.levels - 2)]
        return (*["parts"][: self.levels - 1], *between, "wholes", *["scene"] * self.has_scene)

    def per_level(self, at_parts: float, at_wholes: float) -> list[float]:
        """A value for each level from the parts to the wholes, interpolated geometrically."""
        top = self.levels - self.has_scene - 1
        return [at_parts ** (1 - level / top) * at_wholes ** (level / top) for level in range(top)] + [at_wholes]

    @property
    def attention_windows(self) -> list[AttentionWindow]:
        """Each level leaves out the window of the level below, or a column's own part would dominate its attention."""
        radii = [round(radius) for radius in self.per_level(self.part_radius, self.whole_radius)]
        gaps = [0, *(min(below, radius - 1) for below, radius in itertools.pairwise(radii))]
        if self.has_scene:
            radii, gaps = [*radii, min(3 * self.whole_radius, MAX_RADIUS)], [*gaps, 0]
        spacings = [min(math.ceil((2 * radius + 1) ** 2 / self.neighbours), MAX_RADIUS) for radius in radii]
        return list(map(AttentionWindow, radii, spacings, gaps))


def check_steps(steps: int) -> None:
    if steps not in range(1, MAX_STEPS + 1):
        raise InputError(f"The number of steps is {steps}; give a whole number from 1 to {MAX_STEPS:,}.")


def default_fields(base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
    """Defaults that assume objects grow with the image. At 24×24 they equal `GlomConfig`'s own."""
    background = profile and profile.uniform_background
    side = math.sqrt(math.prod(base.image_shape[1:]))
    patch = getattr(base, "patch", math.ceil(side / (_MAX_COLUMNS_WITH_BACKGROUND if background else _MAX_COLUMNS)))
    scale = max(side / patch / 24, 1)
    fields: dict[str, Any] = {
        "patch": patch,
        "receptive_radius": min(max(1, round((3 * scale - 1) / patch)), 8),
        "part_radius": round(2 * math.sqrt(scale)),
        "whole_radius": min(round(9 * scale ** (2 / 3)), MAX_RADIUS),
        # Zero for large grids, where it can merge uncertain islands.
        "positive_pair_weight": round(3 * max(2 - scale, 0), 2),
        "frequencies": (round(2 / scale**0.75, 2), round(2 / scale**2, 2)),
    }
    if background:
        fields |= {"background": background.colour, "background_threshold": background.tolerance}
    return fields
