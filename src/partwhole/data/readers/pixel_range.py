"""Which values stand for black and white. Files do not say how many of their bits are in use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.errors import InputError

_WHITES = (1, 255, 4095, 65535)
_SIGNED = ((-128, 127), (-1024, 3071), (-32768, 32767))  # the second is CT's, in Hounsfield units
# How far values may pass a range, as a share of it. Filters leave float images well outside theirs.
_WHOLE_SLACK, _FRACTION_SLACK = 0.02, 0.25
_MOST_STANDARDISED = 32  # fractions or signed values that reach no further are standardised, and not very dark
_OUTLIER_SHARE, _FEW_OUTLIERS = 0.001, 3
_MOST_CLIPPED = 0.05  # the share of an image that may lie far outside the training range before it gets its own


class Extremes(NamedTuple):
    """Of one image, or of a set."""

    low: float
    high: float
    inner_low: float  # without outliers
    inner_high: float
    is_whole: bool


@dataclass(frozen=True)
class PixelRange:
    black: int
    white: int
    fractional: bool = False  # whether values over 1 have fractions, so that fractions below 1 are just dark

    def __str__(self) -> str:
        return f"{self.black:,} to {self.white:,}"

    def scaled(self, pixels: Tensor) -> Tensor:
        return (pixels - self.black).div_(self.white - self.black).clamp_(0, 1)

    def holds(self, values: Extremes) -> bool:
        """Whether all but outliers lie in it, or only just outside."""
        span = self.white - self.black
        slack = _WHOLE_SLACK if values.is_whole else _FRACTION_SLACK
        most = self.white + slack * span
        least = self.black - slack * (span if self.black else min(max(values.inner_high, 0), span))
        # Where the rest is nearly black, the few bright pixels are the picture.
        is_lit = values.inner_high > self.black + span / 8
        return values.inner_low >= least and (values.high <= most or (values.inner_high <= most and is_lit))


def extremes(images: Tensor, owner: str) -> list[Extremes]:
    """Of each of the float images (count, channels, height, width)."""
    flat = images.flatten(1)
    low, high = flat.amin(1), flat.amax(1)
    if not (low.isfinite() & high.isfinite()).all():
        raise InputError(f"{owner} has values that are NaN or infinite; replace them with numbers.")
    inner_high = _highest_inlier(images) if high.max() > 1 else high
    inner_low = -_highest_inlier(-images) if low.min() < 0 else low
    columns = (low, high, inner_low, inner_high, (flat == flat.round()).all(1))
    return [Extremes(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def range_of(chunks: Iterable[Tensor], owner: str) -> PixelRange:
    """The one range for all these float images, which come in chunks (count, channels, height, width)."""
    return common_range([each for chunk in chunks for each in extremes(chunk, owner)], owner)


def common_range(images: list[Extremes], owner: str) -> PixelRange:
    """The narrowest of the usual ranges that holds the images."""
    lows, highs, inner_lows, inner_highs, wholes = zip(*images, strict=True)
    fractional = any(not each.is_whole and each.inner_high > 1 + _FRACTION_SLACK for each in images)
    values = Extremes(min(lows), max(highs), min(inner_lows), max(inner_highs), all(wholes))
    if (found := _narrowest(values)) is None:
        raise InputError(
            f"{owner} has values from {values.low:g} to {values.high:g}; rescale them to lie between 0 and 1, and "
            "leave normalising to the model."
        )
    return PixelRange(found.black, found.white, fractional and found.white > 1)


def range_for(
    pixels: Tensor, values: Extremes, trained: PixelRange | None, owner: str
) -> tuple[PixelRange, str | None]:
    """The range in which to read one image, given that of the training images, and a warning if it is in doubt."""
    if trained is None:
        return common_range([values], owner), None
    own = _narrowest(values)
    if own and own.white == 1 and not values.is_whole and not trained.fractional:
        return own, None  # fractions cannot be in the units of whole numbers, so it has been scaled already
    if trained.holds(values):
        if own and own.white - own.black < trained.white - trained.black and not trained.black and values.high > 0:
            return trained, f"never passes {own.white:,}, so it is read as a dark image with white at {trained.white:,}"
        if trained.black and values.low >= 0:
            return trained, f"has no negative values, and is read in the training images' range of {trained}"
        return trained, None
    span = trained.white - trained.black
    is_far = (pixels > trained.white + span) | (pixels < trained.black - span * _WHOLE_SLACK)
    if is_far.float().mean() <= _MOST_CLIPPED and (trained.white > 1 or own is None):
        return trained, f"has values outside the training images' range of {trained}, which are clipped"
    own = common_range([values], owner)
    if trained.white == 1:
        return own, None  # scaled training images say nothing of any units
    return own, f"does not fit the training images' range of {trained}, so it is read as {own} and may look unlike them"


def _narrowest(values: Extremes) -> PixelRange | None:
    is_wide = values.inner_high > _MOST_STANDARDISED
    ranges = [PixelRange(0, white) for white in (_WHITES if values.is_whole or is_wide else _WHITES[:1])]
    if values.is_whole and values.inner_low < 0 and max(values.high, -values.low) > _MOST_STANDARDISED:
        ranges += [PixelRange(*ends) for ends in _SIGNED]
    return next((each for each in ranges if each.holds(values)), None)


def _highest_inlier(images: Tensor) -> Tensor:
    """The highest value of each image without outliers such as hot pixels, which are both few and isolated."""
    flat, (_, channels, height, width) = images.flatten(1), images.shape
    if min(height, width) < 8:
        return flat.amax(1)
    outliers = channels * max(_FEW_OUTLIERS, int(_OUTLIER_SHARE * height * width))
    pairs = torch.minimum(images[..., 1:, :], images[..., :-1, :])
    brightest_block = torch.minimum(pairs[..., 1:], pairs[..., :-1]).amax((1, 2, 3))  # of 2×2 pixels
    return torch.maximum(flat.topk(outliers + 1, sorted=False).values.amin(1), brightest_block)
