"""Generated figures: wholes that differ only in how they arrange the same parts."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from partwhole.data.dataset import DataSet, Split, SplitName
from partwhole.data.synthetic.figure_layouts import LAYOUTS, PARTS, RADIUS
from partwhole.data.synthetic.primitives import PART_KINDS, draw_parts
from partwhole.errors import InputError
from partwhole.geometry import clockwise_rotation

PoseFamily = Literal["affine", "similarity"]

FIGURE_CLASSES = tuple(LAYOUTS)
KINDS = tuple(PART_KINDS.index(part) for part in PARTS)
_COUNTS_AND_SEEDS = {"train": (20_000, 20_170_001), "test": (2_000, 20_170_002)}

_SMALLEST_SCALE = 0.85
_MIN_SQUEEZE = 0.8
_SHUFFLES = 300
_JITTER_UNITS = 0.15
_JITTER_DEGREES = 2.0
_PIXELS_PER_CHUNK = 2**16  # Keeps the drawing in the processor's cache.


@dataclass(frozen=True, eq=False)
class Figures:
    """Generated images. The fields after `labels` are None unless annotations were asked for.

    A pose takes canonical (x, y, 1) to pixel (x, y), with x to the right, y down, and the first
    pixel's centre at (0.5, 0.5). A mask is true where over half of the pixel is covered.
    """

    images: Tensor  # uint8 (count, 1, size, size)
    labels: Tensor  # int64 (count,), indices into FIGURE_CLASSES
    part_kinds: Tensor | None = None  # int64 (count, parts), indices into PART_KINDS
    part_masks: Tensor | None = None  # bool (count, parts, size, size)
    part_poses: Tensor | None = None  # float32 (count, parts, 2, 3)
    whole_masks: Tensor | None = None  # bool (count, size, size)
    whole_poses: Tensor | None = None  # float32 (count, 2, 3)


def make_figures(
    count: int,
    *,
    seed: int = 0,
    size: int = 32,
    pose: PoseFamily = "affine",
    max_rotation: float = 45.0,
    annotate: bool = False,
    misplaced: int = 0,
) -> Figures:
    """Draw `count` figures, balanced over the classes, each turned by up to `max_rotation` degrees.

    `misplaced` parts, from 2 to 8, take each other's places. The seed gives the same classes and poses either way.
    """
    if misplaced not in (0, *range(2, len(PARTS) + 1)):
        raise InputError(f"The count of misplaced parts is {misplaced}; give 0, or 2 to {len(PARTS)}.")
    if count < 0:
        raise InputError(f"The count of figures is {count}; give 0 or more.")
    if size < 3:
        raise InputError(f"The size of figures is {size}; give 3 pixels or more.")
    if pose not in ("affine", "similarity"):
        raise InputError(f"The pose {pose!r} is not known; give 'affine' or 'similarity'.")
    if not 0 <= max_rotation <= 180:
        raise InputError(f"max_rotation is {max_rotation}; give 0 to 180 degrees.")

    generator = torch.Generator().manual_seed(seed)
    labels = torch.randperm(count, generator=generator) % len(FIGURE_CLASSES)
    whole_poses = choose_whole_poses(count, size, pose, max_rotation, generator)
    part_poses = place_parts(labels, whole_poses, generator)
    if misplaced:
        part_poses = part_poses[torch.arange(count)[:, None], _shuffles(labels, misplaced, generator)]

    images = torch.empty(count, 1, size, size, dtype=torch.uint8)
    masks = torch.empty(count if annotate else 0, len(PARTS), size, size, dtype=torch.bool)
    step = max(1, _PIXELS_PER_CHUNK // size**2)
    for start in range(0, count, step):
        chunk = slice(start, start + step)
        coverage = draw_parts(KINDS, part_poses[chunk], size)
        images[chunk, 0] = (coverage.sum(1).clamp(max=1) * 255).round()
        if annotate:
            masks[chunk] = coverage > 0.5
    if not annotate:
        return Figures(images, labels)
    kinds = torch.tensor(KINDS).repeat(count, 1)
    return Figures(images, labels, kinds, masks, part_poses, masks.any(1), whole_poses)


def open_figures(splits: tuple[SplitName, ...]) -> DataSet:
    """The named set `figures`."""
    found = {}
    for split in _COUNTS_AND_SEEDS.keys() & splits:
        count, seed = _COUNTS_AND_SEEDS[split]
        figures = make_figures(count, seed=seed)
        found[split] = Split(figures.images, figures.labels)
    return DataSet("figures", FIGURE_CLASSES, train=found.get("train"), test=found.get("test"), layout="generated")


def choose_whole_poses(
    count: int, size: int, pose: PoseFamily, max_rotation: float, generator: torch.Generator
) -> Tensor:
    """Random poses (count, 2, 3) that keep any whole in frame, and so say nothing about its class."""
    room = size / 2 - 1  # One pixel for the soft edge.
    scale = uniform(_SMALLEST_SCALE, 1, (count, 1, 1), generator) * room / RADIUS
    linear = scale * clockwise_rotation(uniform(-max_rotation, max_rotation, (count,), generator))
    if pose == "affine":
        direction = clockwise_rotation(uniform(0, 180, (count,), generator))[..., :1]
        squeeze = uniform(_MIN_SQUEEZE, 1, (count, 1, 1), generator)
        linear = linear - (1 - squeeze) * linear @ direction @ direction.mT
    slack = room - RADIUS * linear.norm(dim=-1, keepdim=True)
    return torch.cat([linear, size / 2 + slack * uniform(-1, 1, (count, 2, 1), generator)], dim=-1)


def place_parts(labels: Tensor, whole_poses: Tensor, generator: torch.Generator) -> Tensor:
    """The poses (count, parts, 2, 3) of each whole's parts, each nudged a little out of its place."""
    layouts = torch.tensor(list(LAYOUTS.values()), dtype=torch.float32)[labels]
    jitter = torch.tensor([_JITTER_UNITS, _JITTER_UNITS, _JITTER_DEGREES], dtype=torch.float32)
    layouts = layouts + jitter * uniform(-1, 1, layouts.shape, generator)
    in_whole = torch.cat([clockwise_rotation(layouts[..., 2]), layouts[..., :2, None]], dim=-1)
    poses = whole_poses[:, None, :, :2] @ in_whole
    poses[..., 2] += whole_poses[:, None, :, 2]
    return poses


def _shuffles(labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """For each figure, the place (figures, parts) that each part takes.

    Candidates permute `count` parts, and move at least half of those to the place of another kind of part. The
    candidates in which parts overlap least are used, so that all parts stay visible.
    """
    kinds, orders = torch.tensor(KINDS), torch.arange(len(PARTS)).repeat(_SHUFFLES, 1)
    chosen = torch.rand(orders.shape, generator=generator).argsort()[:, :count]
    orders = orders.scatter(1, chosen, chosen.roll(1, 1)).unique(dim=0)
    orders = orders[(kinds[orders] != kinds).sum(1) >= max(2, count // 2)]
    upright = torch.tensor([[1, 0, RADIUS + 3], [0, 1, RADIUS + 3]]).expand(len(LAYOUTS), 2, 3)
    places = place_parts(torch.arange(len(LAYOUTS)), upright, generator)
    covers = (draw_parts(KINDS, each[orders], round(2 * RADIUS + 6)).sum(1) for each in places)
    overlaps = torch.stack([(cover - 1).relu().sum((1, 2)) for cover in covers])
    best = overlaps.argsort()[:, : max(len(orders) // 10, 5)]
    return orders[best[labels, torch.randint(best.shape[1], labels.shape, generator=generator)]]


def uniform(low: float, high: float, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=generator, dtype=torch.float32)
