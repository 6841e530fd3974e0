"""Searching an image of any size, over any range of scales, in tiles of an image pyramid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import InputTransform, size_of
from partwhole.data.transforms.pages import as_ink, with_white_strokes
from partwhole.errors import InputError
from partwhole.models.pose.config import BoxSize, PoseConfig, Scales
from partwhole.models.pose.detector import Detections, Detector
from partwhole.models.pose.instances import Instance, read_instances
from partwhole.models.pose.merging import SAME_PLACE
from partwhole.models.pose.networks import STRIDE

MAX_SEARCHED_PIXELS = 25_000_000  # over all levels, at the size at which the networks see them
OTHER_LEVEL_PLACE = 0.35  # of an object's side, within which a find at another level is the object or a piece of it
SCALE_SLACK = 1.25  # beyond the range, since an object at its limit may be measured just outside it
_TILE = 12  # the longest side of a tile's core, in objects


@dataclass(frozen=True)
class Pyramid:
    """The resolutions at which to search for objects whose boxes at scale 1 are `boxes`, one for each class."""

    config: PoseConfig
    boxes: Sequence[BoxSize]
    scales: Scales

    @property
    def object_sides(self) -> tuple[float, float]:
        """The longer side of the smallest and of the largest object that is sought, in the image's pixels."""
        return self.scales[0] * min(map(max, self.boxes)), self.scales[1] * max(map(max, self.boxes))

    def sides(self) -> list[float]:
        """The side of an object, in the image's pixels, that each level brings to `object_size`. Smallest first."""
        spans: list[list[float]] = []
        for side in sorted({max(box) for box in self.boxes}):
            low, high = (math.log(side * scale) for scale in self.scales)
            if spans and low <= spans[-1][1]:
                spans[-1][1] = high
            else:
                spans.append([low, high])
        sides = []
        for low, high in spans:
            count = max(math.ceil((high - low) / (2 * self.config.max_log_scale) - 0.05), 1)
            sides += [math.exp(low + (high - low) * (level + 0.5) / count) for level in range(count)]
        return sides

    def level_size(self, size: Sequence[int], side: float) -> tuple[int, int]:
        zoom = self.config.object_size / side
        return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)

    def searched_pixels(self, size: Sequence[int]) -> int:
        return sum(math.prod(self.level_size(size, side)) for side in self.sides())

    def check_size(self, size: Sequence[int], name: str) -> None:
        """Refuse an image of this (height, width) if searching it would take too long."""
        if (pixels := self.searched_pixels(size)) > MAX_SEARCHED_PIXELS:
            smallest = self.object_sides[0]
            raise InputError(
                f"{name} is too large to search for objects as small as {smallest:.3g} pixels: its image pyramid has "
                f"{pixels:,} pixels, over the limit of {MAX_SEARCHED_PIXELS:,}; crop it, or raise the smallest scale."
            )


class Origin(NamedTuple):
    """The candidate from which an instance was read."""

    detections: Detections  # of one tile
    candidate: int
    to_image: Tensor  # the matrix (2, 3) from that tile's pixels to the image's


def search(
    detector: Detector,
    image: Tensor,
    pyramid: Pyramid,
    classes: Sequence[str],
    threshold: float,
    origins: dict[Instance, Origin] | None = None,
) -> list[Instance]:
    """The instances in an image (channels, height, width), best first. Each one's origin is put in any `origins`."""
    config, weight, sides = detector.config, next(detector.parameters()), pyramid.sides()
    # Antialiased resizing exists for neither half precision nor every device.
    image, is_changed = image.float().cpu(), False
    if config.paper:
        image, is_changed = as_ink(image, round(sides[-1]))
    found: list[tuple[Instance, int]] = []
    for level, side in enumerate(sides):
        if min(size := pyramid.level_size(size_of(image), side)) < config.object_size / 3:
            break
        resized = functional.interpolate(image[None], size, mode="bilinear", antialias=True)
        if is_changed or (config.paper and side > 1.25 * config.object_size):
            resized = with_white_strokes(resized)
        to_image = InputTransform.resize(size, size_of(image))
        for tile, core in _tiles(size, config.object_size):
            detections = detector(resized[:, :, tile[0], tile[1]].to(weight))
            corner = tile[1].start, tile[0].start
            from_tile = (to_image @ InputTransform.axis_aligned(size, size, offset=corner)).matrix
            scores, places = detections.scores[0].cpu(), detections.frames[0, :, :2].cpu() + torch.tensor(corner)
            is_own = ((places >= core[0]) & (places < core[1])).all(1)
            indices = (is_own & (scores >= threshold) & (scores > 0)).nonzero()[:, 0]
            instances = read_instances(detections, indices, classes, pyramid.boxes, config.object_size, from_tile)
            for index, instance in zip(indices.tolist(), instances, strict=True):
                if pyramid.scales[0] / SCALE_SLACK <= instance.scale <= pyramid.scales[1] * SCALE_SLACK:
                    found.append((instance, level))
                    if origins is not None:
                        origins[instance] = Origin(detections, index, from_tile)
    return _without_repeats(found, sides[-1] * 2 * OTHER_LEVEL_PLACE)


def _tiles(size: tuple[int, int], object_size: int) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Each tile's rows and columns, and the least and greatest (x, y) of the core whose objects it reports.

    Tiles start on the grid of the voter's cells, so that each casts the votes that the whole image would. The cores
    overlap a little, so that an object on the line between two is not lost to both.
    """
    margin = STRIDE * (object_size // STRIDE)
    height, width = (STRIDE * math.ceil(length / math.ceil(length / (_TILE * object_size)) / STRIDE) for length in size)
    for top, left in itertools.product(range(0, size[0], height), range(0, size[1], width)):
        bottom, right = min(top + height, size[0]), min(left + width, size[1])
        tile = slice(max(top - margin, 0), bottom + margin), slice(max(left - margin, 0), right + margin)
        yield tile, torch.tensor([[left - STRIDE, top - STRIDE], [right + STRIDE, bottom + STRIDE]])


def _without_repeats(found: list[tuple[Instance, int]], cell: float) -> list[Instance]:
    """Greedy suppression between tiles and levels. Only neighbouring cells of a grid are compared, to stay linear."""
    kept: list[Instance] = []
    grid: dict[tuple[int, int], list[tuple[Instance, int]]] = defaultdict(list)
    for instance, level in sorted(found, key=lambda pair: -pair[0].score):
        column, row = int(instance.x // cell), int(instance.y // cell)
        near = (pair for x, y in itertools.product((-1, 0, 1), repeat=2) for pair in grid[column + x, row + y])
        if not any(_is_repeat(instance, other, level == other_level) for other, other_level in near):
            kept.append(instance)
            grid[column, row].append((instance, level))
    return kept


def _is_repeat(first: Instance, second: Instance, is_same_level: bool) -> bool:
    side = max(each.scale * max(each.size) for each in (first, second))
    reach = (SAME_PLACE if is_same_level else OTHER_LEVEL_PLACE) * side
    return math.hypot(first.x - second.x, first.y - second.y) < reach
