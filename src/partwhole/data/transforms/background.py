"""Statistics of the training images' background, and of how drawings are placed on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.images import Background
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.runtime.transfer import tensor_like

# Thresholds on a pixel's contrast with the background, relative to the image's strongest contrast.
_STROKE_THRESHOLD = 0.3
_BACKGROUND_THRESHOLD = 0.2
_MAX_CANVAS_SIDE = 2048


def border(images: Tensor) -> Tensor:
    """The pixels around the edge of (..., height, width), along one axis."""
    return torch.cat([images[..., [0, -1], :].flatten(-2), images[..., :, [0, -1]].flatten(-2)], -1)


def border_colour(images: Tensor) -> Tensor:
    """The median of each channel's border, (..., 1, 1)."""
    return border(images).median(-1).values[..., None, None]


def border_polarity(images: Tensor) -> dict[Background, Tensor]:
    """Which of the images, in [0, 1], have a dark border, and which a light one. A mid-grey border is neither."""
    brightness = border(images).flatten(1).median(1).values
    return {"dark": brightness < 0.4, "light": brightness > 0.6}


def common_background(images: Tensor) -> Background | None:
    """The background that 99% of the images show at their border, if any."""
    return next(
        (background for background, mask in border_polarity(images).items() if mask.float().mean() >= 0.99), None
    )


def background_distance(images: Tensor, colour: Sequence[float]) -> Tensor:
    """Each pixel's largest difference in any channel from a colour, for images (count, channels, height, width)."""
    return (images - tensor_like(colour, images).view(-1, 1, 1)).abs().amax(1)


@dataclass(frozen=True, kw_only=True)
class UniformBackground:
    """A background colour that covers much of nearly every image."""

    colour: tuple[float, ...]
    tolerance: float  # how far from it a pixel is still background

    @classmethod
    def of(cls, images: Tensor) -> "UniformBackground | None":
        colour = tuple(round(value, 3) for value in border(images).movedim(1, 0).flatten(1).median(1).values.tolist())
        ink = background_distance(images, colour).flatten(1)
        tolerance = round(_BACKGROUND_THRESHOLD * float(ink.amax(1).median()), 3)
        coverage = (ink <= tolerance / 2).float().mean(1)
        is_uniform = tolerance > 0 and coverage.median() >= 0.4 and (coverage >= 0.15).float().mean() >= 0.95
        return cls(colour=colour, tolerance=tolerance) if is_uniform else None


@dataclass(frozen=True, kw_only=True)
class DrawingStats:
    """The size and position of grey drawings on a blank background, as fractions of the longer side of the image."""

    extents: tuple[float, float]  # the range of the longer side of the drawings' bounding boxes
    offset: float  # the furthest that a drawing's centre of mass lies from the image's centre
    rectangles: bool = True  # whether some may be filled rectangles, and so look like a sheet of paper on a desk

    @classmethod
    def of(cls, images: Tensor, background: Background | None) -> "DrawingStats | None":
        """None unless all images (count, channels, height, width) are such drawings."""
        inks = images if background == "dark" else 1 - images
        if not background or images.shape[1] > 1 or (border(inks) > 0.02).float().mean() > 0.01:
            return None
        if inks.amax((1, 2, 3)).min() < 0.5:
            return None
        extents, offsets = zip(*(_placement(ink[0])[:2] for ink in inks), strict=True)
        return cls(
            extents=(round(min(extents), 3), round(max(extents), 3)),
            offset=round(max(offsets), 3),
            rectangles=_has_filled_shapes(inks[:, 0], torch.tensor(extents)),
        )

    def reframe(self, ink: Tensor, size: Size) -> tuple[Tensor, InputTransform] | None:
        """Crop or pad `ink` (height, width) so that, resized to `size`, it is placed like the training drawings.

        Returns the result and the transform to it, or None if the drawing is placed like them already.
        """
        input_size = size_of(ink)
        extent, offset, centre = _placement(ink)
        least, greatest = self.extents
        pixel = 1 / max(size)
        if least - 2 * pixel <= extent <= greatest + pixel and offset <= self.offset + pixel:
            return None
        # Size may be what tells classes apart, so it changes no more than it must.
        zoom = extent * max(ink.shape) / min(max(extent, least), greatest) / max(size)
        if (factor := math.ceil(zoom * max(size) / _MAX_CANVAS_SIDE)) > 1:
            # Shrunk first, since the canvas around a long strip is many times the strip's own area.
            ink = functional.avg_pool2d(ink[None], factor, ceil_mode=True)[0]
            zoom, centre = zoom / factor, [place / factor for place in centre]
        height, width = (max(1, round(zoom * length)) for length in size)
        top, left = round(centre[0] - height / 2), round(centre[1] - width / 2)
        ink = functional.pad(ink, (-left, left + width - ink.shape[1], -top, top + height - ink.shape[0]))
        return ink, InputTransform.axis_aligned(input_size, (height, width), (1 / factor, 1 / factor), (-left, -top))


def normalise_strokes(ink: Tensor) -> Tensor:
    """Rescale so that typical strokes are white, since thin lines fade as an image is shrunk."""
    return (ink / ink[ink >= _STROKE_THRESHOLD * ink.max()].quantile(0.6).clamp_min(0.01)).clamp(max=1)


def _has_filled_shapes(inks: Tensor, extents: Tensor) -> bool:
    """Whether over 2% of the drawings (count, height, width) cover much of the square around them, as lines do not."""
    areas = (inks > 0.5 * inks.amax((1, 2), keepdim=True)).sum((1, 2))
    return bool((areas / (extents * max(inks.shape[1:])) ** 2).quantile(0.98) > 0.5)


def _placement(ink: Tensor) -> tuple[float, float, list[float]]:
    """One drawing's extent and offset, as in `DrawingStats`, and its centre of mass (row, column) in pixels."""
    ink = ink * (ink >= _STROKE_THRESHOLD * ink.max())
    lengths, centre = [], []
    for weights in (ink.sum(1), ink.sum(0)):
        inked = weights.nonzero()
        lengths.append(int(inked[-1] - inked[0]) + 1)
        centre.append(float((weights * (torch.arange(len(weights)) + 0.5)).sum() / weights.sum()))
    offset = max(abs(place - length / 2) for place, length in zip(centre, ink.shape, strict=True))
    return max(lengths) / max(ink.shape), offset / max(ink.shape), centre
