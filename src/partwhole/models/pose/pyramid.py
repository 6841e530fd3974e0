"""Searching an image of any size, over any range of scales, in tiles of an image pyramid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import InputTransform, size_of
from partwhole.data.transforms.pages import as_ink, with_white_strokes
from partwhole.errors import InputError
from partwhole.models.pose.config import MAX_LOG_SCALE, PoseConfig
from partwhole.models.pose.detector import SAME_PLACE, Detector
from partwhole.models.pose.instances import Instance, read_instance
from partwhole.models.pose.networks import STRIDE

MAX_SEARCHED_PIXELS = 25_000_000  # over all levels, at the size at which the networks see them
_TILE = 12  # the longest side of a tile's core, in objects
_SCALE_SLACK = 1.25  # beyond the range, since an object at its limit may be measured just outside it
_OTHER_LEVEL_PLACE = 0.35  # of an object's side, within which a find at another level is the object or a piece of it

Scales = tuple[float, float]


def level_sides(config: PoseConfig, scales: Scales) -> list[float]:
    """The sides of an object, in the image's pixels, that each level brings to `object_size`. Smallest first."""
    spans: list[list[float]] = []
    for side in sorted({max(size) for size in config.box_sizes}):
        low, high = (math.log(side * scale) for scale in scales)
        if spans and low <= spans[-1][1]:
            spans[-1][1] = high
        else:
            spans.append([low, high])
    sides, step = [], 2 * min(config.max_log_scale, MAX_LOG_SCALE)
    for low, high in spans:
        count = max(math.ceil((high - low) / step - 0.05), 1)
        sides += [math.exp(low + (high - low) * (level + 0.5) / count) for level in range(count)]
    return sides


def check_size(config: PoseConfig, size: Sequence[int], scales: Scales, name: str) -> None:
    """Refuse an image of this (height, width) if searching it would take too long."""
    pixels = sum(math.prod(_level_size(size, config.object_size / side)) for side in level_sides(config, scales))
    if pixels > MAX_SEARCHED_PIXELS:
        smallest = scales[0] * min(map(max, config.box_sizes))
        raise InputError(
            f"{name} is too large to search for objects as small as {smallest:.3g} pixels: its image pyramid has "
            f"{pixels:,} pixels, over the limit of {MAX_SEARCHED_PIXELS:,}; crop it, or raise the smallest scale."
        )


def search(detector: Detector, image: Tensor, classes: Sequence[str], scales: Scales, threshold: float) -> list[Instance]:
    """The instances in an image (channels, height, width), best first."""
    config, weight = detector.config, next(detector.parameters())
    boxes, sides = config.box_sizes, level_sides(config, scales)
    is_changed = False
    if config.paper:
        image, is_changed = as_ink(image.float(), round(sides[-1]))
    found: list[tuple[Instance, int]] = []
    for level, side in enumerate(sides):
        size = _level_size(size_of(image), config.object_size / side)
        if min(size) < config.object_size / 3:
            continue
        # Antialiased resizing exists for neither half precision nor every device.
        resized = functional.interpolate(image[None].float().cpu(), size, mode="bilinear", antialias=True)
        resized = (with_white_strokes(resized) if is_changed or (config.paper and level) else resized).to(weight)
        to_image = InputTransform.resize(size, size_of(image)).matrix
        for (top, bottom, rows), (left, right, columns) in itertools.product(*(_spans(n, config) for n in size)):
            detections = detector(resized[:, :, rows, columns])
            corner = torch.tensor([columns.start, rows.start])
            from_tile = torch.cat([to_image[:, :2], (to_image.diagonal() * corner).unsqueeze(1)], 1)
            x, y = (detections.frames[0, :, :2].cpu() + corner).unbind(1)
            # The cores overlap a little, so that an object on the line between two is not lost to both.
            is_own = (x >= left - STRIDE) & (x < right + STRIDE) & (y >= top - STRIDE) & (y < bottom + STRIDE)
            scores = detections.scores[0].cpu()
            for index in (is_own & (scores >= threshold) & (scores > 0)).nonzero()[:, 0].tolist():
                label = int(detections.labels[0, index])
                instance = read_instance(detections, index, classes[label], boxes[label], config.object_size, from_tile)
                if scales[0] / _SCALE_SLACK <= instance.scale <= scales[1] * _SCALE_SLACK:
                    found.append((instance, level))
    return _without_repeats(found, sides[-1] * 2 * _OTHER_LEVEL_PLACE)


def _level_size(size: Sequence[int], zoom: float) -> tuple[int, int]:
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


def _spans(length: int, config: PoseConfig) -> Iterator[tuple[int, int, slice]]:
    """Along one axis, the start and end of each tile's core, and the tile with its margins."""
    count, margin = math.ceil(length / (_TILE * config.object_size)), STRIDE * (config.object_size // STRIDE)
    # Tiles start on the grid of the voter's cells, so that each casts the votes that the whole image would.
    core = STRIDE * math.ceil(length / count / STRIDE)
    for start in range(0, length, core):
        yield start, min(start + core, length), slice(max(start - margin, 0), start + core + margin)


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
    reach = (SAME_PLACE if is_same_level else _OTHER_LEVEL_PLACE) * side
    return math.hypot(first.x - second.x, first.y - second.y) < reach
