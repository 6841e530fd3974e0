"""Pairs of images that differ by a known motion, which is a 3×3 matrix.

A flat motion maps (x, y, 1), in pixels from the image's centre with x right and y down. A change of viewpoint is a
rotation in the camera's axes.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.data.dataset import Split
from partwhole.data.synthetic.solids import camera
from partwhole.data.transforms.input_transform import InputTransform, size_of
from partwhole.geometry import clockwise_rotation, similarity_matrix
from partwhole.runtime.transfer import to_device

MOTIONS = {
    "shift": ("right", "down"),
    "affine": ("right", "down", "rotation", "scale"),
    "viewpoint": ("azimuth", "elevation"),
}
_SHIFT = 1 / 14  # of the image's side, for each image of a pair: two pixels on digits
_MAX_ROTATION, _STRETCH, _SHEAR = 30.0, 0.15, 0.15
MAX_AZIMUTH, _ELEVATION = 60, 20  # the largest changes, in degrees


class Pairs(NamedTuple):
    """The targets for a batch of images: each one after its motion, and that motion."""

    after: Tensor
    motions: Tensor  # (batch, 3, 3)

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(to_device(self.after, device), to_device(self.motions, device))


def trained_ranges(config: Any) -> dict[str, float]:
    """The largest change of each kind in the training pairs of this config, with `scale` as a difference from 1."""
    side, max_azimuth = min(config.image_shape[1:]), getattr(config, "max_azimuth", MAX_AZIMUTH)
    flat = dict.fromkeys(("right", "down"), 2.0 * _max_shift(side)) | {"rotation": _MAX_ROTATION, "scale": _STRETCH}
    return flat | {"azimuth": max_azimuth, "elevation": _ELEVATION}


def _max_shift(side: int) -> int:
    return max(1, round(_SHIFT * side))


def flat_motion(shift: tuple[float, float] = (0, 0), rotation: float = 0, scale: float = 1) -> Tensor:
    """A rotation in degrees and a scaling about the centre, then a shift to the right and down.

    The rotation is clockwise on the screen, which is the opposite of a `Frame`'s angle.
    """
    matrix = similarity_matrix(shift[0], shift[1], -rotation, scale)
    return torch.cat([matrix, matrix.new_tensor([[0, 0, 1]])])


def view_motion(azimuth: float = 0, elevation: float = 0, from_elevation: float = 50) -> Tensor:
    """The rotation that results when the camera orbits by `azimuth` and rises by `elevation`, in degrees."""
    before, after = camera(torch.tensor([0, azimuth]), from_elevation + torch.tensor([0, elevation]))
    return after @ before.T


def motion_of(kind: str, amounts: Mapping[str, float]) -> Tensor:
    """The motion for amounts named as in `MOTIONS[kind]`. Missing amounts are zero."""
    right, down, rotation, scale, azimuth, elevation = (
        amounts.get(name, 0) for name in (*MOTIONS["affine"], *MOTIONS["viewpoint"])
    )
    if kind == "viewpoint":
        return view_motion(azimuth, elevation, amounts.get("from_elevation", 50))
    return flat_motion((right, down), rotation, 1 + scale)


def apply_motion(images: Tensor, motions: Tensor) -> Tensor:
    """Warp images (batch, channels, height, width) by one flat motion or one each, with border padding."""
    return InputTransform.about_centre(motions[..., :2, :], size_of(images)).warp_images(images)


def flat_pairs(images: Tensor, affine: bool) -> tuple[Tensor, Pairs]:
    """Two random copies of each image. The first is shifted too, or no capsule would need to find where it is."""
    max_shift = _max_shift(min(images.shape[2:]))
    first, second = both = torch.eye(3).repeat(2, len(images), 1, 1)
    both[..., :2, 2] = torch.randint(-max_shift, max_shift + 1, (2, len(images), 2))
    if affine:
        angle, x_scale, y_scale, shear = 2 * torch.rand(4, len(images)) - 1
        linear = clockwise_rotation(_MAX_ROTATION * angle)
        linear[:, 0, 1] += _SHEAR * shear
        second[:, :2, :2] = linear * (_STRETCH * torch.stack([x_scale, y_scale], 1)).exp()[:, None]
    with torch.autocast(images.device.type, enabled=False), torch.autocast("cpu", enabled=False):
        return apply_motion(images, first), Pairs(apply_motion(images, second), (second @ first.inverse()).to(images))


def view_pairs(split: Split, indices: Tensor, max_azimuth: float = MAX_AZIMUTH) -> tuple[Tensor, Pairs]:
    """Each chosen image, and another view of its object from nearby. One with no such view is paired with itself."""
    assert split.views is not None
    partners = []
    for index in indices.tolist():
        same_object = (split.views[:, 0] == split.views[index, 0]).nonzero()[:, 0]
        _, azimuths, elevations = (split.views[same_object] - split.views[index]).T
        is_near = (((azimuths + 180) % 360 - 180).abs() <= max_azimuth) & (elevations.abs() <= _ELEVATION)
        partners.append(same_object[(is_near * (1 + torch.rand(len(same_object)) * (same_object != index))).argmax()])
    before, after = (camera(*split.views[some, 1:].T) for some in (indices, torch.stack(partners)))
    return split.batch(indices)[0], Pairs(split.batch(torch.stack(partners))[0], after @ before.mT)
