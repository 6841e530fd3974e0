"""Turning a page with any number of drawings on it into white ink on black."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

_BLACK = 0.05
_MIN_CONTRAST = 0.15  # fainter marks are the paper's grain, and are not brightened
_MIN_SKEWNESS = 0.5  # with less the page is nearly bare, and its brightness tells the ink's
_SAMPLE_PIXELS = 2**18
_MAX_ASPECT = 20  # a longer and thinner mark is a ruled line


def as_ink(page: Tensor, window: int) -> tuple[Tensor, bool]:
    """A page (channels, height, width) as ink on black, and whether that changed it.

    The paper may be light or dark, and unevenly lit. Anything wider than `window` pixels counts as paper.
    """
    step = max(round((page[0].numel() / _SAMPLE_PIXELS) ** 0.5), 1)
    sample = page[:, ::step, ::step].mean(0).cpu()
    if sample.median() <= _BLACK:
        return page, False
    # Strokes are rare, so they skew the differences from the local mean towards their own side.
    details = sample - torch.from_numpy(scipy.ndimage.uniform_filter(sample.numpy(), max(window // step, 3)))
    skewness = details.pow(3).mean() / details.square().mean() ** 1.5
    is_dark_ink = bool(skewness < 0 if skewness.abs() > _MIN_SKEWNESS else sample.median() > 0.5)
    page, width = page.cpu() if is_dark_ink else 1 - page.cpu(), min(max(window // 2, 3), max(page.shape[1:]))
    # Without the padding, a shade that deepens towards the page's edge would be filled in as a stroke is.
    padded = functional.pad(page, (width,) * 4, "replicate").numpy()
    paper = torch.from_numpy(scipy.ndimage.grey_closing(padded, size=(1, width, width)))[:, width:-width, width:-width]
    ink = (paper - page) / paper.clamp(min=0.2)
    # The closing follows the brightest grain, so even bare paper has a little ink.
    floor = 2 * ink[:, ::step, ::step].median()
    contrast = ink.max() - floor
    return (ink - floor).clamp(min=0) / (contrast if contrast >= _MIN_CONTRAST else 1), True


def ink_length(page: Tensor) -> int:
    """The longer side of a page's typical connected mark: the median by amount of ink, so that specks do not count."""
    step = math.ceil((page[0].numel() / _SAMPLE_PIXELS) ** 0.5)
    small = functional.avg_pool2d(page.float().cpu().mean(0, keepdim=True), step, ceil_mode=True)
    # The window follows the page and not the sizes sought, or the strokes of a large drawing would count as paper.
    ink = as_ink(small, max(small.shape[1:]) // 2)[0][0].numpy()
    marks, _ = scipy.ndimage.label(ink > max(0.3 * ink.max(), _MIN_CONTRAST), np.ones((3, 3)))
    sides = np.array([[each.stop - each.start for each in box] for box in scipy.ndimage.find_objects(marks)], int)
    sides, areas = sides.reshape(-1, 2), np.bincount(marks.ravel())[1:]
    lengths = np.repeat(sides.max(1), areas * (sides.max(1) <= _MAX_ASPECT * sides.min(1)))
    return step * int(np.median(lengths)) if len(lengths) else 0


def with_white_strokes(ink: Tensor) -> Tensor:
    """Brightens thin strokes (batch, channels, height, width), which fade when a page is shrunk."""
    peaks = functional.max_pool2d(ink, 8, ceil_mode=True)
    peaks = peaks[peaks >= 0.3 * peaks.max()]
    return (1.1 * ink / peaks.median().clamp(min=_MIN_CONTRAST)).clamp(max=1)
