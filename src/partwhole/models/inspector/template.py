"""Learning a piece's template from good images that lie at any angle, or finding that there is no piece to align."""

import math
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import size_of
from partwhole.geometry import similarity_matrix, transform_points
from partwhole.models.inspector.registration import ANGLES, Box, Registration, crop, shrunk

_ROUNDS = 3  # of aligning the images to the template, and making it again from them
_MIN_SEPARATION = 0.25  # between the mean cosine distances of the piece's patches, and the others', from the border's
_MIN_MATCH = 0.5  # the median correlation of good pieces with their template
_MARGIN = 0.025  # around the piece's mask, as a share of its size
_ELONGATED = 2.0  # the ratio of the variances along and across a piece, above which it has a long axis
_STILL_DEGREES, _STILL_SHIFT = 15.0, 0.15  # how far a piece in a fixture turns, and moves as a share of its size
_PLAIN_CONTRAST = 0.3  # of a plain background, against the piece's own
_FIXED_SCALE = 0.04  # the spread of log scales that a fixed camera gives


class Alignment(NamedTuple):
    registration: Registration
    piece: Tensor  # (height, width) over the box: how often the piece covers each place
    is_plain: bool  # whether the background is


def foreground(layers: list[Tensor]) -> Tensor | None:
    """bool (images, rows, columns): the patches unlike those along the images' edges, or None if no piece stands out.

    `layers` are features (images, rows, columns, features). A patch of the background resembles two edges or more, so
    the piece may touch one.
    """
    distances = []
    for features in (functional.normalize(layer, dim=3) for layer in layers):
        edges = features[:, 0], features[:, -1], features[:, :, 0], features[:, :, -1]
        nearest = torch.stack([(features @ edge.flatten(0, 1).T).amax(3) for edge in edges])
        distances.append(1 - nearest.topk(2, 0).values[1])
    distance = torch.stack(distances).mean(0)
    threshold = (distance.min() + distance.max()) / 2
    for _ in range(10):  # two-means
        low, high = distance[distance <= threshold].mean(), distance[distance > threshold].mean()
        threshold = (low + high) / 2
    if not high - low > _MIN_SEPARATION:
        return None
    return torch.stack([_solid(mask) for mask in distance > threshold])


def learn_alignment(images: Tensor, masks: Tensor, always: bool) -> Alignment | None:
    """From a few good images and their `foreground`.

    Unless `always`, it is None if the pieces do not match one another, or if they lie still on a patterned background.
    That is likely a board or a fixture, on which a piece that has moved is a defect.
    """
    areas = masks.sum((1, 2))
    if not areas[first := int(areas.argsort(stable=True)[len(areas) // 2])]:
        return None
    size = size_of(images)
    masks = functional.interpolate(masks[:, None].float(), size_of(shrunk(images[:1], _step(size))), mode="bilinear")
    poses, chosen = _upright(masks[first, 0], size)[None], slice(first, first + 1)
    for _ in range(_ROUNDS):
        registration = _from_aligned(images[chosen], masks[chosen], poses)[0]
        registration.scales.copy_(torch.tensor([0.75, 1 / 0.75]))
        poses, matches = (torch.cat(each) for each in zip(*map(registration, images.split(4)), strict=True))
        chosen = slice(None)
        poses[:, 3] /= poses[:, 3].median()
    # An empty belt or a stray photograph among the good ones would otherwise widen the box.
    is_kept = matches >= 0.6 * matches.median()
    images, masks, poses = images[is_kept], masks[is_kept], poses[is_kept]

    spread = float(poses[:, 3].log().abs().quantile(0.8))
    if spread < _FIXED_SCALE:
        poses[:, 3] = 1
    registration, poses = _from_aligned(images, masks, poses)
    registration.scales.copy_(
        torch.tensor([-2 * spread, 2 * spread]).clamp(-0.5, 0.5).exp() ** (spread >= _FIXED_SCALE)
    )

    usual = torch.polar(torch.ones(len(poses)), poses[:, 2].deg2rad()).sum().angle().rad2deg()
    is_upright = bool(_turn(poses[:, 2], usual).quantile(0.9) < _STILL_DEGREES)
    shifts = (poses[:, :2] - poses[:, :2].median(0).values).norm(dim=1)
    is_still = is_upright and bool(shifts.quantile(0.9) < _STILL_SHIFT * registration.box.side)
    is_plain = _is_plain(images, masks)
    if not always and (matches.median() < _MIN_MATCH or (is_still and not is_plain)):
        return None
    if is_upright:
        registration.usual_angles.copy_(_turn(torch.arange(ANGLES) * (360 / ANGLES), usual) <= _STILL_DEGREES)
    piece = crop(functional.interpolate(masks, size, mode="bilinear"), poses, registration.box, (64, 64)).mean((0, 1))
    if is_plain:
        registration.weights.fill_(1)
    return Alignment(registration, piece, is_plain)


def _solid(mask: Tensor) -> Tensor:
    """Without holes and specks."""
    regions = scipy.ndimage.label(scipy.ndimage.binary_fill_holes(mask.numpy()), np.ones((3, 3)))[0]
    sizes = np.bincount(regions.ravel(), minlength=2)
    return torch.from_numpy((regions > 0) & (sizes[regions] >= 0.1 * sizes[1:].max()))


def _step(size: tuple[int, int]) -> float:
    """Between the pixels of a mask."""
    return math.sqrt(math.prod(size)) / 128


def _points(mask: Tensor, size: tuple[int, int]) -> Tensor:
    """The (x, y) of a low-resolution mask's pixels, in an image of this size."""
    return (((mask > 0.5).nonzero() + 0.5) * torch.tensor(size) / torch.tensor(mask.shape)).flip(1)


def _upright(mask: Tensor, size: tuple[int, int]) -> Tensor:
    """A pose along the piece's long axis or, if it has none, its straight edges. A round piece is not turned."""
    points, angles = _points(mask, size), torch.arange(-45.0, 45.0)
    turned = transform_points(points, similarity_matrix(angle=-angles)[:, None])
    variances = turned.var(1, correction=0) + 1
    elongations, areas = variances.amax(1) / variances.amin(1), (turned.amax(1) - turned.amin(1)).prod(1)
    best = elongations.argmax() if elongations.max() > _ELONGATED else (areas * (1 + 0.1 * (angles != 0))).argmin()
    return torch.tensor([*points.mean(0), angles[best], 1])


def _from_aligned(images: Tensor, masks: Tensor, poses: Tensor) -> tuple[Registration, Tensor]:
    """The median of the images in their frames, in a box around all their masks, and the poses of that box's centre."""
    size, corners = size_of(images), []
    for mask, pose in zip(masks, poses, strict=True):
        if len(points := _points(mask[0], size)):
            local = transform_points(points - pose[:2], similarity_matrix(angle=-pose[2], scale=1 / pose[3]))
            corners.append(torch.stack([-local.amin(0), local.amax(0)]))
    low, high = torch.stack(corners).quantile(0.8, 0)
    width, height = ((low + high) + 2 * _MARGIN * (low + high).prod().sqrt()).clamp(min=8).tolist()
    centres = transform_points((high - low) / 2, similarity_matrix(*poses.unbind(1)))
    poses = torch.cat([centres, poses[:, 2:]], 1)

    registration = Registration(images.shape[1:], box := Box(height, width))
    cells = size_of(registration.template)
    registration.template.copy_(crop(images, poses, box, cells).quantile(0.5, 0))
    covered = crop(functional.interpolate(masks, size, mode="bilinear"), poses, box, cells).mean(0) > 0.3
    registration.weights.copy_(functional.max_pool2d(covered.float(), 5, 1, 2))  # with the piece's outline
    return registration, poses


def _is_plain(images: Tensor, masks: Tensor) -> bool:
    """By the contrast of fine detail, so that uneven lighting does not count."""
    small = functional.interpolate(images, size_of(masks), mode="bilinear", antialias=True)
    detail = (small - functional.avg_pool2d(small, 9, 1, 4, count_include_pad=False)).square().mean(1, keepdim=True)
    outside = functional.max_pool2d(masks, 9, 1, 4) < 0.5
    return bool(detail[outside].mean() < _PLAIN_CONTRAST**2 * detail[masks > 0.5].mean())


def _turn(angles: Tensor, other: Tensor) -> Tensor:
    return ((angles - other + 180) % 360 - 180).abs()
