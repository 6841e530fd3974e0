"""Pairs of images that differ by a known motion, which is a 3×3 matrix.

A flat motion maps (x, y, 1), in pixels from the image's centre with x right and y down. A change of viewpoint is a
rotation in the camera's axes.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import Split
from partwhole.data.synthetic.solids import camera
from partwhole.data.transforms.resampling import sample
from partwhole.runtime.transfer import sent

MOTIONS = {
    "shift": ("right", "down"),
    "affine": ("right", "down", "rotation", "scale"),
    "viewpoint": ("azimuth", "elevation"),
}
_SHIFT = 1 / 14  # of the image's side, for each image of a pair: two pixels on digits
_DEGREES, _STRETCH, _SHEAR = 30.0, 0.15, 0.15
_AZIMUTH, _ELEVATION = 60, 20  # the largest changes, in degrees


class Pairs(NamedTuple):
    """What a batch of images is to become."""

    after: Tensor
    motions: Tensor  # (batch, 3, 3)

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(sent(self.after, device), sent(self.motions, device))


def trained_ranges(side: int) -> dict[str, float]:
    """The largest change of each kind within a pair of such images, with `scale` as a difference from 1."""
    flat = dict.fromkeys(("right", "down"), 2.0 * _reach(side)) | {"rotation": _DEGREES, "scale": _STRETCH}
    return flat | {"azimuth": _AZIMUTH, "elevation": _ELEVATION}


def _reach(side: int) -> int:
    return max(1, round(_SHIFT * side))


def flat_motion(shift: tuple[float, float] = (0, 0), rotation: float = 0, scale: float = 1) -> Tensor:
    """A clockwise turn in degrees and a scaling about the centre, then a shift to the right and down."""
    cos, sin = (scale * each(math.radians(rotation)) for each in (math.cos, math.sin))
    return torch.tensor([[cos, -sin, shift[0]], [sin, cos, shift[1]], [0, 0, 1]])


def view_motion(azimuth: float = 0, elevation: float = 0, from_elevation: float = 50) -> Tensor:
    """The camera moves round and up by so many degrees."""
    before, after = camera(torch.tensor([0, azimuth]), from_elevation + torch.tensor([0, elevation]))
    return after @ before.T


def motion_of(kind: str, amounts: Mapping[str, float]) -> Tensor:
    """From amounts that are named as in `MOTIONS[kind]`. Each that is missing is zero."""
    right, down, rotation, scale, azimuth, elevation = (
        amounts.get(name, 0) for name in (*MOTIONS["affine"], *MOTIONS["viewpoint"])
    )
    if kind == "viewpoint":
        return view_motion(azimuth, elevation, amounts.get("from_elevation", 50))
    return flat_motion((right, down), rotation, 1 + scale)


def moved(images: Tensor, motions: Tensor) -> Tensor:
    """Images (batch, channels, height, width) after flat motions, or one. Their border covers what is laid bare."""
    if not len(images):
        return images
    half = images.new_tensor([images.shape[3] / 2, images.shape[2] / 2, 1])
    maps = (motions.inverse().to(images) * half / half[:, None])[..., :2, :].expand(len(images), 2, 3)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return sample(images, grid)


def flat_pairs(images: Tensor, affine: bool) -> tuple[Tensor, Pairs]:
    """Two random copies of each image. The first is shifted too, or no capsule would need to find where it is."""
    reach = _reach(min(images.shape[2:]))
    first, second = both = torch.eye(3).repeat(2, len(images), 1, 1)
    both[..., :2, 2] = torch.randint(-reach, reach + 1, (2, len(images), 2))
    if affine:
        angle, across, down, shear = 2 * torch.rand(4, len(images)) - 1
        cos, sin = (angle * math.radians(_DEGREES)).cos(), (angle * math.radians(_DEGREES)).sin()
        linear = torch.stack([cos, _SHEAR * shear - sin, sin, cos], 1).view(-1, 2, 2)
        second[:, :2, :2] = linear * (_STRETCH * torch.stack([across, down], 1)).exp()[:, None]
    with torch.autocast(images.device.type, enabled=False), torch.autocast("cpu", enabled=False):
        return moved(images, first), Pairs(moved(images, second), (second @ first.inverse()).to(images))


def view_pairs(split: Split, indices: Tensor) -> tuple[Tensor, Pairs]:
    """Each chosen image, and another view of its object from nearby. One with no such view is paired with itself."""
    assert split.views is not None
    partners = []
    for index in indices.tolist():
        fellows = (split.views[:, 0] == split.views[index, 0]).nonzero()[:, 0]
        _, round_by, up_by = (split.views[fellows] - split.views[index]).T
        is_near = (((round_by + 180) % 360 - 180).abs() <= _AZIMUTH) & (up_by.abs() <= _ELEVATION)
        partners.append(fellows[(is_near * (1 + torch.rand(len(fellows)) * (fellows != index))).argmax()])
    before, after = (camera(*split.views[some, 1:].T) for some in (indices, torch.stack(partners)))
    return split.batch(indices)[0], Pairs(split.batch(torch.stack(partners))[0], after @ before.mT)
