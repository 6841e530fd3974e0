"""Which values stand for black and white. Files do not say how many of their bits are in use."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.errors import InputError

_MAX_VALUES = (1, 255, 4095, 65535)
_SIGNED_RANGES = ((-128, 127), (-1024, 3071), (-32768, 32767))  # the second is CT's, in Hounsfield units
# How far values may exceed a range, as a fraction of it. Sharpening and resampling make float images overshoot.
_INTEGER_SLACK, _FLOAT_SLACK = 0.02, 0.25
_MAX_STANDARDISED = 32  # float or signed images within ±32 are taken to be z-scores, rather than very dark images
_OUTLIER_FRACTION, _MIN_OUTLIERS = 0.001, 3  # an image may have this many outliers, whichever is more
# In 1% of a set's images, a patch of up to 2% of the pixels, such as a glint, may exceed the set's range.
_GLINT_IMAGES, _GLINT_PIXELS, _MIN_SET = 0.01, 0.02, 20
_MAX_CLIPPED = 0.05  # an image with more of its pixels far outside the training range is read in its own range


class ValueStats(NamedTuple):
    """The lowest and highest values of one image, or of a set."""

    low: float
    high: float
    inner_low: float  # without outliers
    inner_high: float
    is_integer: bool
    quantile_high: float = math.inf  # without the brightest `_GLINT_PIXELS`

    @property
    def is_mostly_unit_range(self) -> bool:
        """Whether it looks scaled to [0, 1], apart from a glint."""
        return 0 < self.quantile_high <= 1 and not self.is_integer


@dataclass(frozen=True)
class PixelRange:
    min_value: int
    max_value: int
    fractional: bool = False  # whether the data is non-integer on a scale over 1, so an image in [0, 1] is just dark

    def __str__(self) -> str:
        return f"{self.min_value:,} to {self.max_value:,}"

    def scaled(self, pixels: Tensor) -> Tensor:
        return (pixels - self.min_value).div_(self.max_value - self.min_value).clamp_(0, 1)

    def holds(self, values: ValueStats) -> bool:
        """Whether all but outliers lie in it, or only just outside."""
        span = self.max_value - self.min_value
        slack = _INTEGER_SLACK if values.is_integer else _FLOAT_SLACK
        upper = self.max_value + slack * span
        lower = self.min_value - slack * (span if self.min_value else min(max(values.inner_high, 0), span))
        # In a nearly black image, such as one of stars, a few bright pixels are the subject and must not be clipped.
        may_clip = values.inner_high > self.min_value + span / 8
        return values.inner_low >= lower and (values.high <= upper or (values.inner_high <= upper and may_clip))


def value_stats(images: Tensor, owner: str) -> list[ValueStats]:
    """The statistics of each of the float images (count, channels, height, width)."""
    flat = images.flatten(1)
    low, high = flat.amin(1), flat.amax(1)
    if not (low.isfinite() & high.isfinite()).all():
        raise InputError(f"{owner} has values that are NaN or infinite; replace them with numbers.")
    inner_high = _highest_inlier(images) if high.max() > 1 else high
    inner_low = -_highest_inlier(-images) if low.min() < 0 else low
    sample = flat[:, :: flat.shape[1] // 10_000 | 1]
    quantile_high = sample.topk(1 + int(_GLINT_PIXELS * sample.shape[1]), sorted=False).values.amin(1)
    columns = (low, high, inner_low, inner_high, (flat == flat.round()).all(1), quantile_high)
    return [ValueStats(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def range_of(chunks: Iterable[Tensor], owner: str) -> PixelRange:
    """The one range for all these float images, which come in chunks (count, channels, height, width)."""
    return common_range([each for chunk in chunks for each in value_stats(chunk, owner)], owner)


def array_range(chunks: Iterable[Tensor], trained: PixelRange | None, owner: str) -> PixelRange:
    """The training images' range, or one range for the whole array if they do not tell which bit depth to expect."""
    if trained and trained.max_value > 1:
        return trained
    images = [each for chunk in chunks for each in value_stats(chunk, owner)]
    is_scaled = all(each.is_mostly_unit_range and each.inner_low >= 0 for each in images)
    return trained if trained and is_scaled else common_range(images, owner)


def common_range(images: list[ValueStats], owner: str) -> PixelRange:
    """The narrowest of the usual ranges that holds the images."""
    lows, highs, inner_lows, inner_highs, are_integer, _ = zip(*images, strict=True)
    fractional = any(not each.is_integer and each.inner_high > 1 + _FLOAT_SLACK for each in images)
    values = ValueStats(min(lows), max(highs), min(inner_lows), max(inner_highs), all(are_integer))
    if (found := _narrowest(_without_glints(values, images)) or _narrowest(values)) is None:
        raise InputError(
            f"{owner} has values from {values.low:g} to {values.high:g}; rescale them to lie between 0 and 1, and "
            "leave normalising to the model."
        )
    return PixelRange(found.min_value, found.max_value, fractional and found.max_value > 1)


def scale_images(images: Tensor, trained: PixelRange | None, owner: str) -> tuple[Tensor, list[list[str]]]:
    """Images (count, channels, height, width) as uint8 or in [0, 1], and for each any warnings about its range."""
    if images.dtype == torch.uint8:
        return images, [[] for _ in range(len(images))]
    images = images.float()
    stats = value_stats(images, owner)
    ranges, notes = zip(*(range_for(*each, trained, owner) for each in zip(images, stats, strict=True)), strict=True)
    if len(set(ranges)) == 1:
        scaled = ranges[0].scaled(images)
    else:
        scaled = torch.stack([each.scaled(image) for each, image in zip(ranges, images, strict=True)])
    return scaled, [[note] if note else [] for note in notes]


def range_for(
    pixels: Tensor, values: ValueStats, trained: PixelRange | None, owner: str
) -> tuple[PixelRange, str | None]:
    """The range in which to read one image, given that of the training images, and a warning if it is in doubt."""
    if trained is None:
        return common_range([values], owner), None
    own = _narrowest(values)
    if own and own.max_value == 1 and not values.is_integer and not trained.fractional:
        return own, None  # floats in [0, 1] for a run on integers: the caller has scaled the image already
    if trained.holds(values):
        if (
            own
            and own.max_value - own.min_value < trained.max_value - trained.min_value
            and not trained.min_value
            and values.high > 0
        ):
            reading = f"is read as a dark image with white at {trained.max_value:,}"
            return trained, f"never passes {own.max_value:,}, so it {reading}"
        if trained.min_value and values.low >= 0:
            return trained, f"has no negative values, and is read in the training images' range of {trained}"
        return trained, None
    span = trained.max_value - trained.min_value
    is_far = (pixels > trained.max_value + span) | (pixels < trained.min_value - span * _INTEGER_SLACK)
    has_same_units = trained.max_value > 1 or own is None or values.is_mostly_unit_range
    if is_far.float().mean() <= _MAX_CLIPPED and has_same_units:
        return trained, f"has values outside the training images' range of {trained}, which are clipped"
    own = common_range([values], owner)
    if trained.max_value == 1:
        return own, None  # training images in [0, 1] do not tell which bit depth to expect
    return own, f"does not fit the training images' range of {trained}, so it is read as {own} and may look unlike them"


def _without_glints(values: ValueStats, images: list[ValueStats]) -> ValueStats:
    """A set's `values` without the brightest pixels of its few brightest images, which would darken all the others."""
    if len(images) < _MIN_SET:
        return values
    count = math.ceil(_GLINT_IMAGES * len(images))
    ranked = sorted(images, key=lambda each: each.high, reverse=True)
    patches, rest = [each.quantile_high for each in ranked[:count]], ranked[count:]
    if rest[0].high <= 1 < values.high and values.is_integer:  # the others are empty, so the patches are the subject
        return values
    inner_high = max(*patches, *(each.inner_high for each in rest))
    return values._replace(high=max(*patches, rest[0].high), inner_high=inner_high)


def _narrowest(values: ValueStats) -> PixelRange | None:
    """The first of the usual ranges that holds the values, if any does."""
    is_wide = values.inner_high > _MAX_STANDARDISED
    ranges = [
        PixelRange(0, max_value) for max_value in (_MAX_VALUES if values.is_integer or is_wide else _MAX_VALUES[:1])
    ]
    if values.is_integer and values.inner_low < 0 and max(values.high, -values.low) > _MAX_STANDARDISED:
        ranges += [PixelRange(*ends) for ends in _SIGNED_RANGES]
    return next((each for each in ranges if each.holds(values)), None)


def _highest_inlier(images: Tensor) -> Tensor:
    """The highest value of each image without outliers such as hot pixels, which are both few and isolated."""
    flat, (_, channels, height, width) = images.flatten(1), images.shape
    if min(height, width) < 8:
        return flat.amax(1)
    outliers = channels * max(_MIN_OUTLIERS, int(_OUTLIER_FRACTION * height * width))
    pairs = torch.minimum(images[..., 1:, :], images[..., :-1, :])
    brightest_block = torch.minimum(pairs[..., 1:], pairs[..., :-1]).amax((1, 2, 3))  # of 2×2 pixels
    return torch.maximum(flat.topk(outliers + 1, sorted=False).values.amin(1), brightest_block)
