"""Scenes of several wholes, with the true part and whole of every pixel."""

from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data.synthetic.figure_layouts import RADIUS
from partwhole.data.synthetic.figures import FIGURE_CLASSES, KINDS, place_parts, uniform
from partwhole.data.synthetic.primitives import draw_parts
from partwhole.errors import InputError
from partwhole.geometry import clockwise_rotation

MAX_WHOLES = 30  # so that the ids of their parts fit a byte
_FIGURE_SCALES = (0.7, 0.9)  # pixels per canonical unit
_SCENES_PER_CHUNK = 16


@dataclass(frozen=True, eq=False)
class Scenes:
    """Images with instance masks. Ids start at 1 in each scene; a pixel has those of the frontmost whole, or 0."""

    images: Tensor  # uint8 (count, 1, size, size)
    parts: Tensor  # uint8 (count, size, size)
    wholes: Tensor  # uint8 (count, size, size)
    kinds: Tensor  # int64 (count, wholes)
    places: Tensor  # float32 (count, wholes, 2): each whole's row and column
    angles: Tensor  # float32 (count, wholes): clockwise, in degrees


def check_scenes(count: int, wholes: int, size: int, min_size: int) -> None:
    if count < 0 or not 1 <= wholes <= MAX_WHOLES or size < min_size:
        raise InputError(
            f"{count} scenes of {wholes} wholes in {size} pixels cannot be drawn; give 0 or more scenes, 1 to "
            f"{MAX_WHOLES} wholes, and {min_size} pixels or more."
        )


def make_figure_scenes(
    count: int, *, wholes: int = 4, seed: int = 0, size: int = 48, rotations: tuple[float, float] = (0, 45)
) -> Scenes:
    """Figures laid over each other, each turned either way by a number of degrees within `rotations`."""
    check_scenes(count, wholes, size, min_size=30)
    generator, total = torch.Generator().manual_seed(seed), count * wholes
    kinds = torch.randint(len(FIGURE_CLASSES), (total,), generator=generator)
    angles = uniform(*rotations, (total,), generator) * uniform(-1, 1, (total,), generator).sign()
    scales = uniform(*_FIGURE_SCALES, (total, 1, 1), generator)
    centres = size / 2 + (size / 2 - 1 - RADIUS * scales) * uniform(-1, 1, (total, 2, 1), generator)
    poses = place_parts(kinds, torch.cat([scales * clockwise_rotation(angles), centres], 2), generator)

    drawn = torch.zeros(3, count, size, size, dtype=torch.uint8)
    for first in range(0, count, _SCENES_PER_CHUNK):
        coverage = draw_parts(KINDS, poses[first * wholes : (first + _SCENES_PER_CHUNK) * wholes], size)
        drawn[:, first : first + _SCENES_PER_CHUNK] = layered(coverage.unflatten(0, (-1, wholes)))
    places = (centres[..., 0].flip(1) - 0.5).view(count, wholes, 2)
    return Scenes(drawn[0, :, None], drawn[1], drawn[2], kinds.view(count, wholes), places, angles.view(count, wholes))


def layered(coverage: Tensor) -> Tensor:
    """From each part's coverage (count, wholes, parts, size, size) to the images, part ids and whole ids, stacked."""
    most, part = coverage.max(2)
    is_inked, whole = (most > 0.5).max(1, keepdim=True)  # the first whole is in front
    parts = (whole * coverage.shape[2] + part.gather(1, whole) + 1) * is_inked
    image = (255 * coverage.sum(2).amax(1).clamp(max=1)).round()
    return torch.stack([image, parts[:, 0], ((whole + 1) * is_inked)[:, 0]]).to(torch.uint8)
