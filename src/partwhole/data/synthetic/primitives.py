"""The parts that figures are made of, drawn at given poses.

A pose is a 2×3 matrix that takes canonical (x, y, 1) to pixel (x, y). In both, x runs right and y down.
The pixel in row r and column c has its centre at (c + 0.5, r + 0.5).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


# Signed distances, negative inside, in canonical units.
def _disc(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt() - 2.4


def _bar(x: Tensor, y: Tensor) -> Tensor:
    """9 wide and 2 high, with round ends."""
    past_end = (x.abs() - 3.5).clamp(min=0)
    return (past_end * past_end + y * y).sqrt() - 1


def _triangle(x: Tensor, y: Tensor) -> Tensor:
    """12 wide and 6 high, with its right angle at (0, -4) and its centroid at the origin."""
    return torch.maximum((x.abs() - y - 4) * math.sqrt(0.5), y - 2)


def _box(x: Tensor, y: Tensor) -> Tensor:
    """7 wide and 5 high."""
    return torch.maximum(x.abs() - 3.5, y.abs() - 2.5)


_DISTANCES = {"disc": _disc, "bar": _bar, "triangle": _triangle, "box": _box}
PART_KINDS = tuple(_DISTANCES)


def draw_parts(kinds: Sequence[int], poses: Tensor, size: int) -> Tensor:
    """The fraction of each pixel that each part covers, (count, parts, size, size).

    `kinds` (parts,) index `PART_KINDS`, and `poses` is (count, parts, 2, 3).
    """
    centres = torch.arange(size, dtype=poses.dtype, device=poses.device) + 0.5
    inverse = torch.linalg.inv(poses[..., :2])
    shift = -inverse @ poses[..., 2:]
    from_columns = (inverse[..., :1] * centres + shift).unsqueeze(-2)
    from_rows = (inverse[..., 1:] * centres).unsqueeze(-1)
    # Exact for a similarity. A stretch only makes some edges a little softer than others.
    pixels_per_unit = torch.linalg.det(poses[..., :2]).abs().sqrt()[..., None, None]

    distances = poses.new_empty(len(poses), len(kinds), size, size)
    for part, kind in enumerate(kinds):
        x, y = (from_columns[:, part, axis] + from_rows[:, part, axis] for axis in (0, 1))
        distances[:, part] = _DISTANCES[PART_KINDS[kind]](x, y)
    return distances.mul_(-pixels_per_unit).add_(0.5).clamp_(0, 1)
