"""A parse tree of located instances and their parts."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from partwhole.geometry import Frame
from partwhole.models.pose.instances import Instance
from partwhole.parsing import Level, Node, ParseTree, Region

_CELL_RADIUS = 0.085  # of the box's longer side; enough to close the gaps between neighbouring cells


def parse_instances(instances: Sequence[Instance], image: Tensor) -> ParseTree:
    """A node's pose holds its frame's four numbers, and a part's coupling is its agreement.

    A pixel near the voting cells of an instance belongs to the part with the nearest cell.
    """
    height, width = image.shape[1:]
    part_ids, whole_ids = torch.full((2, height, width), -1)
    wholes, parts = list[Node](), list[Node]()
    # The best instance is drawn last, so that it wins the pixels that it shares.
    for whole, instance in reversed(list(enumerate(instances))):
        xs, ys = zip(*instance.corners, strict=True)
        left, top = (max(math.floor(min(each)), 0) for each in (xs, ys))
        right, bottom = min(math.ceil(max(xs)), width), min(math.ceil(max(ys)), height)
        region = Region(min(top, height - 1), min(left, width - 1), max(bottom, 1), max(right, 1))
        wholes.insert(0, _node(whole, 1, instance.label, instance.score, instance.frame, region))
        if not instance.parts:
            continue
        rows, columns = slice(region.top, region.bottom), slice(region.left, region.right)
        y, x = (np.arange(each.start, each.stop, dtype=np.float32) + 0.5 for each in (rows, columns))
        squares = np.stack([_squared_distances(x, y, part.cells) for part in instance.parts])
        radius = _CELL_RADIUS * instance.scale * max(instance.size)
        nearest, is_inside = torch.from_numpy(squares.argmin(0)), torch.from_numpy(squares.min(0) <= radius**2)
        first = len(instances) + len(parts)
        part_ids[rows, columns] = (first + nearest).where(is_inside, part_ids[rows, columns])
        whole_ids[rows, columns].masked_fill_(is_inside, whole)
        for index, part in enumerate(instance.parts):
            own = Region.around(is_inside & (nearest == index))
            box = Region(*(side + start for side, start in zip(own, 2 * region[:2], strict=True)))
            presence = instance.score * part.agreement
            parts.append(_node(first + index, 0, part.name, presence, part.frame, box, whole, part.agreement))
    return ParseTree((*wholes, *parts), (Level("parts", part_ids), Level("wholes", whole_ids)), image=image.cpu())


def _squared_distances(x: np.ndarray, y: np.ndarray, points: Sequence[tuple[float, float]]) -> np.ndarray:
    """From each pixel of the grid to the nearest point. NumPy's calls cost less than PyTorch's on a small object."""
    return functools.reduce(np.minimum, ((x - right) ** 2 + (y[:, None] - down) ** 2 for right, down in points))


def _node(
    id: int,
    level: int,
    name: str,
    presence: float,
    frame: Frame,
    region: Region,
    parent: int | None = None,
    coupling: float | None = None,
) -> Node:
    pose = torch.tensor([frame.x, frame.y, frame.angle, frame.scale])
    return Node(id, level, name, presence, pose, region, parent, coupling, frame=frame)
