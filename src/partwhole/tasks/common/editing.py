"""The edits that the explorer's page applies to an image before a model sees it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.background import border_colour
from partwhole.data.transforms.motions import apply_motion, flat_motion
from partwhole.geometry import similarity_matrix
from partwhole.tasks.common.messages import Box, Edits, Point, ViewOptions, ViewResponse

MAX_PREVIEW_SIDE = 512  # of the label maps and the pixels that the page tints
_MAX_SUPERSAMPLED_SIDE = 512


@dataclass(frozen=True)
class EditedImage:
    """An image and its edits. It is hashable, by the identity of its tensors, so that views can cache their work."""

    source: Tensor  # (channels, height, width), on the CPU
    edits: Edits
    second: Tensor | None = None  # of the same shape
    ink: float = 1.0  # the pen's brightness
    pen: float = 1 / 24  # its radius, as a fraction of the longer side

    @functools.cached_property
    def pixels(self) -> Tensor:
        is_still = torch.equal(self._motion, torch.eye(3))
        return self._finished(self.source if is_still else apply_motion(self.source[None], self._motion)[0])

    def swept(self, change: str, amounts: Sequence[float]) -> Tensor:
        """The pixels (amounts, channels, height, width) for each of these amounts of one slider."""
        variants = [self.with_edit(change, amount) for amount in amounts]
        moved = apply_motion(self.source.expand(len(amounts), -1, -1, -1), _motions([each.edits for each in variants]))
        return torch.stack([each._finished(image) for each, image in zip(variants, moved, strict=True)])

    def with_edit(self, change: str, amount: float) -> "EditedImage":
        return replace(self, edits=self.edits.model_copy(update={change: amount}))

    def _finished(self, image: Tensor) -> Tensor:
        """The moved image, with the other edits."""
        edits = self.edits
        if edits.strokes:
            image = image + (self.ink - image) * self._stroke_mask()
        for start, end, radius in edits.moves:
            image = _with_disc_moved(image, self._in_pixels([start, end]), radius * edits.scale * max(image.shape[1:]))
        if self.second is not None:
            second = apply_motion(self.second[None], flat_motion((edits.apart, edits.apart)))[0]
            contrasts = [(each - self._background).abs().amax(0) for each in (image, second)]
            image = image.where(contrasts[0] >= contrasts[1], second)
        return self._background.where(box_mask(edits.cover, image.shape[1:]), image) if edits.cover else image

    @functools.cached_property
    def _background(self) -> Tensor:
        return border_colour(self.source)

    @functools.cached_property
    def _motion(self) -> Tensor:
        return _motions([self.edits])[0]

    def _in_pixels(self, points: Sequence[Point]) -> Tensor:
        """Where points of the source image lie after its motion, as (points, 2)."""
        size = torch.tensor(self.source.shape[:0:-1])
        return ((torch.tensor(points) - 0.5) * size) @ self._motion[:2, :2].T + self._motion[:2, 2] + size / 2

    def _stroke_mask(self) -> Tensor:
        _, height, width = self.source.shape
        # Pillow does not antialias lines, so they are drawn larger and shrunk.
        zoom = min(max(_MAX_SUPERSAMPLED_SIDE // max(height, width), 1), 8)
        radius = zoom * max(self.pen * max(height, width), 0.7) * self.edits.scale
        draw = ImageDraw.Draw(canvas := Image.new("L", (zoom * width, zoom * height)))
        for stroke in self.edits.strokes:
            points = [(x, y) for x, y in (zoom * self._in_pixels(stroke) - 0.5).tolist()]
            draw.line(points, 255, round(2 * radius))
            for point in points:
                draw.circle(point, radius - 0.5, 255)
        return torch.from_numpy(np.array(canvas.reduce(zoom))) / 255


View = Callable[[Any, EditedImage, ViewOptions], ViewResponse]  # is given the model first


def _motions(edits: Sequence[Edits]) -> Tensor:
    """The sliders' matrices (edits, 3, 3), as `flat_motion` gives them, each after its shear."""
    sliders = torch.tensor([(each.right, each.down, -each.rotation, each.scale, each.shear) for each in edits]).float()
    motions = torch.eye(3).repeat(len(edits), 1, 1)
    motions[:, :2] = similarity_matrix(*sliders[:, :4].unbind(1))
    motions[..., 1] -= sliders[:, 4:] * motions[..., 0]
    return motions


def _with_disc_moved(image: Tensor, points: Tensor, radius: float) -> Tensor:
    """Cut out the disc at the first point and paste it at the second. The hole gets the median colour nearby."""
    (_, height, width), (start, end) = image.shape, points
    right, down = (end - start).round().long().tolist()
    distances = (torch.arange(width) + 0.5 - start[0]).hypot(torch.arange(height)[:, None] + 0.5 - start[1])
    is_near = distances <= 2 * radius + 1
    if not (right or down) or not is_near.any():
        return image
    moved = image[:, is_near].median(1).values.view(-1, 1, 1).where(distances <= radius, image)
    rows, columns = (distances <= radius).nonzero().T
    is_inside = (rows + down >= 0) & (rows + down < height) & (columns + right >= 0) & (columns + right < width)
    rows, columns = rows[is_inside], columns[is_inside]
    moved[:, rows + down, columns + right] = image[:, rows, columns]
    return moved


def refitted(edits: Edits, original: Sequence[int], old: Sequence[int], new: Sequence[int]) -> Edits:
    """Edits of an image that was padded into one (height, width), for the same image padded into another."""
    old_zoom, new_zoom = (min(size[0] / original[0], size[1] / original[1]) for size in (old, new))
    zoom = new_zoom / old_zoom

    def moved(place: float, axis: int) -> float:
        return 0.5 + (place - 0.5) * zoom * old[axis] / new[axis]

    def point(place: Point) -> Point:
        return moved(place[0], 1), moved(place[1], 0)

    changes: dict[str, Any] = {name: round(zoom * getattr(edits, name)) for name in ("right", "down", "apart")}
    changes["strokes"] = tuple(tuple(map(point, stroke)) for stroke in edits.strokes)
    changes["moves"] = tuple((point(a), point(b), radius * zoom * max(old) / max(new)) for a, b, radius in edits.moves)
    changes["cover"] = edits.cover and tuple(max(moved(edge, k % 2), 0) for k, edge in enumerate(edits.cover))
    return edits.model_copy(update=changes)


def box_mask(box: Box, size: Sequence[int]) -> Tensor:
    """bool (height, width): the pixels whose centres lie in the box."""
    top, left, bottom, right = (math.ceil(edge * side - 0.5) for edge, side in zip(box, 2 * tuple(size), strict=True))
    mask = torch.zeros(*size, dtype=torch.bool)
    mask[top:bottom, left:right] = True
    return mask


def slider_ranges(size: Sequence[int]) -> dict[str, tuple[float, float]]:
    """The range of each of the page's sliders, for an image of this (height, width)."""
    down, right = (max(side // 3, 1) for side in size)
    shifts = {"right": (-right, right), "down": (-down, down)}
    return {**shifts, "rotation": (-180, 180), "scale": (0.5, 1.5), "shear": (-0.8, 0.8)}


def preview_size(size: Sequence[int], longest: int = MAX_PREVIEW_SIDE) -> tuple[int, int]:
    zoom = min(longest / max(size), 1)
    return max(round(zoom * size[0]), 1), max(round(zoom * size[1]), 1)


def preview(image: Tensor, longest: int = MAX_PREVIEW_SIDE) -> Tensor:
    """An image (channels, height, width) on the CPU, shrunk if a side is over `longest`."""
    size, image = preview_size(image.shape[1:], longest), image.float().cpu()
    if size == image.shape[1:]:
        return image
    return functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def as_bytes(image: Tensor) -> Tensor:
    """From floats in [0, 1] to uint8."""
    return (255 * image.clamp(0, 1)).round().byte()
