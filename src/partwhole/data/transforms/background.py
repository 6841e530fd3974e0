"""What lies behind the subject. A model trained light on dark misreads dark on light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.images import Ground
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.runtime.transfer import beside

_INK = 0.3  # of the strongest contrast with the ground, above which a pixel is inked
_FAINT_INK = 0.2  # of that, above which it is not ground
_LONGEST_FRAME = 2048


def border(images: Tensor) -> Tensor:
    """The pixels around the edge of (..., height, width), along one axis."""
    return torch.cat([images[..., [0, -1], :].flatten(-2), images[..., :, [0, -1]].flatten(-2)], -1)


def ground_masks(images: Tensor) -> dict[Ground, Tensor]:
    """Which of the images, floats in [0, 1], show each ground at their border. A mid-grey border is neither."""
    brightness = border(images).flatten(1).median(1).values
    return {"dark": brightness < 0.4, "light": brightness > 0.6}


def common_ground(images: Tensor) -> Ground | None:
    """The ground that 99% of the images show at their border, if any."""
    return next((ground for ground, mask in ground_masks(images).items() if mask.float().mean() >= 0.99), None)


def ink_of(images: Tensor, colour: Sequence[float]) -> Tensor:
    """How far each pixel of (count, channels, height, width) is from a ground's colour, in any channel."""
    return (images - beside(colour, images).view(-1, 1, 1)).abs().amax(1)


@dataclass(frozen=True, kw_only=True)
class Blank:
    """One colour that covers much of nearly every image."""

    colour: tuple[float, ...]
    tolerance: float  # how far from it a pixel is still ground

    @classmethod
    def of(cls, images: Tensor) -> "Blank | None":
        colour = tuple(round(value, 3) for value in border(images).movedim(1, 0).flatten(1).median(1).values.tolist())
        ink = ink_of(images, colour).flatten(1)
        tolerance = round(_FAINT_INK * float(ink.amax(1).median()), 3)
        shares = (ink <= tolerance / 2).float().mean(1)
        is_blank = tolerance > 0 and shares.median() >= 0.4 and (shares >= 0.15).float().mean() >= 0.95
        return cls(colour=colour, tolerance=tolerance) if is_blank else None


@dataclass(frozen=True, kw_only=True)
class Drawings:
    """How a set of grey drawings on a blank ground sit in their frame. Lengths are shares of its longer side."""

    extents: tuple[float, float]  # the least and greatest length of the ink
    offset: float  # the furthest that the ink's centre lies from the frame's
    rectangles: bool = True  # whether some may be filled rectangles, and so look like a sheet of paper on a desk

    @classmethod
    def of(cls, images: Tensor, ground: Ground | None) -> "Drawings | None":
        """None unless all images (count, channels, height, width) are such drawings."""
        inks = images if ground == "dark" else 1 - images
        if not ground or images.shape[1] > 1 or (border(inks) > 0.02).float().mean() > 0.01:
            return None
        if inks.amax((1, 2, 3)).min() < 0.5:
            return None
        extents, offsets = zip(*(_placement(ink[0])[:2] for ink in inks), strict=True)
        return cls(
            extents=(round(min(extents), 3), round(max(extents), 3)),
            offset=round(max(offsets), 3),
            rectangles=_has_filled_shapes(inks[:, 0], torch.tensor(extents)),
        )

    def framed(self, ink: Tensor, size: Size) -> tuple[Tensor, InputTransform] | None:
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
        if (factor := math.ceil(zoom * max(size) / _LONGEST_FRAME)) > 1:
            # Shrunk first, since the frame around a long strip is many times the strip's own area.
            ink = functional.avg_pool2d(ink[None], factor, ceil_mode=True)[0]
            zoom, centre = zoom / factor, [place / factor for place in centre]
        height, width = (max(1, round(zoom * length)) for length in size)
        top, left = round(centre[0] - height / 2), round(centre[1] - width / 2)
        ink = functional.pad(ink, (-left, left + width - ink.shape[1], -top, top + height - ink.shape[0]))
        return ink, InputTransform.axis_aligned(input_size, (height, width), (1 / factor, 1 / factor), (-left, -top))


def strengthened(ink: Tensor) -> Tensor:
    """With its strokes at full strength, since a thin pen fades as the image shrinks."""
    return (ink / ink[ink >= _INK * ink.max()].quantile(0.6).clamp_min(0.01)).clamp(max=1)


def _has_filled_shapes(inks: Tensor, extents: Tensor) -> bool:
    """Whether over 2% of the drawings (count, height, width) cover much of the square around them, as lines do not."""
    areas = (inks > 0.5 * inks.amax((1, 2), keepdim=True)).sum((1, 2))
    return bool((areas / (extents * max(inks.shape[1:])) ** 2).quantile(0.98) > 0.5)


def _placement(ink: Tensor) -> tuple[float, float, list[float]]:
    """The extent, the offset, and the centre of mass in pixels."""
    ink = ink * (ink >= _INK * ink.max())
    lengths, centre = [], []
    for weights in (ink.sum(1), ink.sum(0)):
        inked = weights.nonzero()
        lengths.append(int(inked[-1] - inked[0]) + 1)
        centre.append(float((weights * (torch.arange(len(weights)) + 0.5)).sum() / weights.sum()))
    offset = max(abs(place - length / 2) for place, length in zip(centre, ink.shape, strict=True))
    return max(lengths) / max(ink.shape), offset / max(ink.shape), centre
