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
    sight: Annotated[int, Field(ge=0, le=32)] = 2  # radius of the lowest level's receptive field, in columns
    near: Radius = 2  # attention radius of the part level, in columns
    far: Radius = 9  # attention radius of the whole level
    neighbours: Size = 200  # larger attention windows are subsampled to about this many columns
    frequencies: tuple[Weight, Weight] = (2.0, 2.0)  # the highest initial rotary frequencies, of parts and wholes
    ground: Colour | None = None  # background colour; background pixels get no column
    tolerance: Share = 0.2  # largest difference from `ground` that still counts as background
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
    chance: ShareBelowOne = 0.3  # prior probability that two different wholes come from the same source image
    tightening: Weight = 3.0  # weight of the extra attraction between confidently positive pairs
    traced_steps: Iterations = 5  # steps of backpropagation through time
    motion: Annotated[int, Field(ge=0, le=16)] = 1  # largest random shift of a warm-started state, in columns
    sampled: Size = 128  # training keeps about this many columns of each image, at most

    def __post_init__(self) -> None:
        if self.ground is not None and len(self.ground) not in (1, self.image_shape[0]):
            raise InputError(f"ground needs one value, or one for each of {self.image_shape[0]} channels.")
        if not any(value for name, value in vars(self).items() if name.endswith("_weight")):
            raise InputError("Every loss has a weight of 0, so there is nothing to learn; give one a weight.")
        if self.near > self.far:
            raise InputError(f"near is {self.near} and far is {self.far}; give a far of at least near.")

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
        radii = [round(radius) for radius in self.per_level(self.near, self.far)]
        gaps = [0, *(min(below, radius - 1) for below, radius in itertools.pairwise(radii))]
        if self.has_scene:
            radii, gaps = [*radii, min(3 * self.far, MAX_RADIUS)], [*gaps, 0]
        spacings = [min(math.ceil((2 * radius + 1) ** 2 / self.neighbours), MAX_RADIUS) for radius in radii]
        return list(map(AttentionWindow, radii, spacings, gaps))


def default_fields(base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
    """Defaults that assume objects grow with the image. At 24×24 they equal `GlomConfig`'s own."""
    background = profile and profile.uniform_background
    side = math.sqrt(math.prod(base.image_shape[1:]))
    patch = getattr(base, "patch", math.ceil(side / (_MAX_COLUMNS_WITH_BACKGROUND if background else _MAX_COLUMNS)))
    scale = max(side / patch / 24, 1)
    fields = {
        "patch": patch,
        "sight": min(max(1, round((3 * scale - 1) / patch)), 8),
        "near": round(2 * math.sqrt(scale)),
        "far": min(round(9 * scale ** (2 / 3)), MAX_RADIUS),
        "tightening": round(3 * max(2 - scale, 0), 2),  # off for large grids, where it can merge uncertain islands
        "frequencies": (round(2 / scale**0.75, 2), round(2 / scale**2, 2)),
    }
    return fields | ({"ground": background.colour, "tolerance": background.tolerance} if background else {})
