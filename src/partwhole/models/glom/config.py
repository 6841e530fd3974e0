"""GLOM's fields, what they imply for each level, and how they follow from the images."""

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

_MOST_COLUMNS, _MOST_COLUMNS_ON_GROUND = 32, 64  # along a side, by default


class Reach(NamedTuple):
    """Where a level attends."""

    radius: int
    spacing: int
    gap: int


@dataclass(frozen=True, kw_only=True)
class GlomConfig(ModelConfig):
    levels: Annotated[int, Field(ge=1, le=16)] = 2
    dim: Annotated[int, Field(ge=2, le=4096, multiple_of=2)] = 64
    width: Annotated[int, Field(ge=4, le=65_536)] = 128  # of the networks' hidden layers
    patch: Annotated[int, Field(ge=1, le=256)] = 1  # pixels along a column's side
    sight: Annotated[int, Field(ge=0, le=32)] = 2  # how many columns away the lowest level sees pixels
    near: Radius = 2  # of the parts' attention, in columns
    far: Radius = 9  # of the wholes'
    neighbours: Size = 200  # about the most that a column attends to
    frequencies: tuple[Weight, Weight] = (2.0, 2.0)  # the first highest, of parts and wholes, in radians a column
    ground: Colour | None = None  # of pixels that need no column
    tolerance: Share = 0.2  # how far from that they may be
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 8
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.6  # the cosine at which columns are as likely one island as two

    bottom_up: Weight = 1.0
    top_down: Weight = 1.0
    persistence: Weight = 1.0
    lateral: Weight = 1.0
    location: bool = True

    reconstruction_weight: Weight = 1.0
    consensus_weight: Weight = 0.1
    grouping_weight: Weight = 1.0
    contrast_weight: Weight = 0.0
    variance_weight: Weight = 0.0
    chance: ShareBelowOne = 0.3  # that two nearby wholes of an overlay are from one image
    tightening: Weight = 3.0  # the further pull on pairs that are surely one island
    traced_steps: Iterations = 5  # through which gradients flow
    motion: Annotated[int, Field(ge=0, le=16)] = 1  # columns by which a training image may have moved since its state
    sampled: Size = 128  # columns of each training image, on average, at most

    def __post_init__(self) -> None:
        if self.ground is not None and len(self.ground) not in (1, self.image_shape[0]):
            raise InputError(f"ground needs one value, or one for each of {self.image_shape[0]} channels.")
        if not any(value for name, value in vars(self).items() if name.endswith("_weight")):
            raise InputError("Every loss has a weight of 0, so there is nothing to learn; give one a weight.")
        if self.near > self.far:
            raise InputError(f"near is {self.near} and far is {self.far}; wholes must reach at least as far as parts.")

    @property
    def has_scene(self) -> bool:
        return self.levels >= 3

    @property
    def level_names(self) -> tuple[str, ...]:
        between = [f"groups {number}" for number in range(1, self.levels - 2)]
        return (*["parts"][: self.levels - 1], *between, "wholes", *["scene"] * self.has_scene)

    def rising(self, of_parts: float, of_wholes: float) -> list[float]:
        """A value for each level up to the wholes, in equal ratios."""
        top = self.levels - self.has_scene - 1
        return [of_parts ** (1 - level / top) * of_wholes ** (level / top) for level in range(top)] + [of_wholes]

    @property
    def reaches(self) -> list[Reach]:
        """A level skips what the one below covers: a column's own part would otherwise outvote all the others."""
        radii = [round(radius) for radius in self.rising(self.near, self.far)]
        gaps = [0, *(min(below, radius - 1) for below, radius in itertools.pairwise(radii))]
        if self.has_scene:
            radii, gaps = [*radii, min(3 * self.far, MAX_RADIUS)], [*gaps, 0]
        spacings = [min(math.ceil((2 * radius + 1) ** 2 / self.neighbours), MAX_RADIUS) for radius in radii]
        return list(map(Reach, radii, spacings, gaps))


def suited_fields(base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
    """Wholes are taken to grow with the frame. The constants give the config's own defaults at 24×24."""
    blank = profile and profile.blank
    side = math.sqrt(math.prod(base.image_shape[1:]))
    patch = getattr(base, "patch", math.ceil(side / (_MOST_COLUMNS_ON_GROUND if blank else _MOST_COLUMNS)))
    size = max(side / patch / 24, 1)
    fields = {
        "patch": patch,
        "sight": min(max(1, round((3 * size - 1) / patch)), 8),
        "near": round(2 * math.sqrt(size)),
        "far": min(round(9 * size ** (2 / 3)), MAX_RADIUS),
        "tightening": round(3 * max(2 - size, 0), 2),  # where islands are in doubt, it may blur them
        "frequencies": (round(2 / size**0.75, 2), round(2 / size**2, 2)),
    }
    return fields | ({"ground": blank.colour, "tolerance": blank.tolerance} if blank else {})
