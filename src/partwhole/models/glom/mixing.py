"""GLOM's self-supervised inputs: two images mixed into one, with a window hidden. The mixing is not in the paper.

Each pixel's source image is a free label. Two pixels of one whole always have the same source, and pixels of different
wholes only by chance, so a model has to find the wholes to predict which pixels share a source.

"Contrast" here is a pixel's distance from the background colour.
"""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.background import background_distance

# Only pixels with this fraction of the local maximum contrast form components, or soft edges would connect everything.
_CORE_FRACTION = 0.7
_AMBIGUOUS_FRACTION = 0.5  # a pixel is unlabelled where both images exceed this fraction of the peak contrast
_OFFSET_CANDIDATES = 4
_OFFSET_SPREAD = 1.25  # the largest random offset of an overlay, in RMS radii of the foreground
_COLOUR_BINS = 4  # per channel, for the components of images without a background
_HIDE_PROBABILITY = 0.5  # that an image has a hidden window
_HIDDEN_RADIUS = 2  # of that window, in columns
_CONNECTIVITY = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))  # 8-connected, and never across the batch


class Mixture(NamedTuple):
    """Mixed images, and two maps of ids (batch, height, width) in which 0 means unlabelled."""

    images: Tensor
    components: Tensor  # the pixel's connected component in its source image; negative for the second image
    sources: Tensor  # 2 for the first image, and 1 for the one mixed into it


def overlay(images: Tensor, background: tuple[float, ...], threshold: float) -> Mixture:
    """Overlay each image with a shifted copy of the previous one in the batch. The higher contrast wins each pixel."""
    contrast = background_distance(images, background)
    partners = zip(images.roll(1, 0), (contrast > threshold).roll(1, 0), contrast > threshold, strict=True)
    others = torch.stack([image.roll(_overlay_offset(moving, fixed), (1, 2)) for image, moving, fixed in partners])
    other_contrast = background_distance(others, background)
    is_first = contrast >= other_contrast
    strongest = torch.maximum(contrast, other_contrast)
    is_ambiguous = torch.minimum(contrast, other_contrast) > _AMBIGUOUS_FRACTION * strongest.amax((1, 2), keepdim=True)
    is_known = (strongest > threshold) & ~is_ambiguous
    components = _foreground_components(contrast, threshold).where(
        is_first, -_foreground_components(other_contrast, threshold)
    )
    return Mixture(images.where(is_first[:, None], others), components * is_known, (1 + is_first) * is_known)


def paste_blobs(images: Tensor) -> Mixture:
    """Paste random blobs of the previous image in the batch into each image, for data without a plain background."""
    noise = functional.interpolate(torch.randn(len(images), 1, 4, 4), images.shape[2:], mode="bicubic")
    is_first, others = noise[:, 0] > 0, images.roll(1, 0) if len(images) > 1 else images.flip(2, 3)
    components = _colour_components(images).where(is_first, -_colour_components(others))
    return Mixture(images.where(is_first[:, None], others), components, 1 + is_first)


def random_hidden_windows(mask: Tensor) -> Tensor:
    """The columns to hide, bool (batch, rows, columns): in half the images, a square at a random column of `mask`."""
    batch, rows, columns = mask.shape
    centres = (mask + torch.rand(mask.shape)).flatten(1).argmax(1, keepdim=True)
    row, column = torch.stack([centres // columns, centres % columns]) + torch.randint(-1, 2, (2, batch, 1))
    in_columns = (torch.arange(columns) - column).abs() <= min(_HIDDEN_RADIUS, columns // 4)
    in_rows = (torch.arange(rows) - row).abs() <= min(_HIDDEN_RADIUS, rows // 4)
    return in_rows[:, :, None] & in_columns[:, None] & (torch.rand(batch, 1, 1) < _HIDE_PROBABILITY)


def subsample_columns(mask: Tensor, hidden: Tensor, max_columns: int) -> Tensor:
    """Keep about `max_columns` of each image's columns at random. Attention averages, so it tolerates the dropout."""
    mask = mask | hidden
    return mask & (torch.rand(mask.shape) < max_columns / mask.sum((1, 2), keepdim=True))


def _overlay_offset(moving: Tensor, fixed: Tensor) -> list[int]:
    """A shift that keeps the `moving` mask inside the image and brings it close to `fixed`, with little overlap.

    If the two stayed far apart, distance alone would predict the source, and the model would merge nearby wholes.
    """
    points, targets = moving.nonzero(), fixed.nonzero().float()
    if not len(points) or not len(targets):
        return [0, 0]
    centre = targets.mean(0)
    spread = _OFFSET_SPREAD * (targets - centre).square().sum(1).mean().sqrt()
    offsets = (centre - points.float().mean(0) + spread * (2 * torch.rand(_OFFSET_CANDIDATES, 2) - 1)).round().long()
    offsets = offsets.clamp(-points.amin(0), torch.tensor(moving.shape) - 1 - points.amax(0))
    covered = fixed[(points + offsets[:, None]).unbind(2)].sum(1)
    return offsets[covered.argmin()].tolist()


def _foreground_components(contrast: Tensor, threshold: float) -> Tensor:
    """Ids of the connected strokes, without their soft edges."""
    local_max = scipy.ndimage.maximum_filter(contrast.numpy(), (1, 3, 3))
    return _label_components(contrast.numpy() > np.maximum(_CORE_FRACTION * local_max, threshold))


def _colour_components(images: Tensor) -> Tensor:
    """Ids of the connected regions of equal quantised colour."""
    bins = (images[:, :3].clamp(0, 0.999) * _COLOUR_BINS).long()
    colours = (bins * _COLOUR_BINS ** torch.arange(bins.shape[1]).view(-1, 1, 1)).sum(1)
    components = torch.zeros_like(colours)
    for colour in colours.unique():
        labels = _label_components((colours == colour).numpy())
        components += (labels + components.max()) * (labels > 0)
    return components


def _label_components(mask: np.ndarray) -> Tensor:
    return torch.from_numpy(scipy.ndimage.label(mask, _CONNECTIVITY)[0]).long()
