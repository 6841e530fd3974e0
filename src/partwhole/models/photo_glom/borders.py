"""From a label for each patch to a label for each pixel, with borders that follow the image's edges."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import Size, size_of

_SUBDIVISION = 4  # of a patch's side, for the diffusion
_DILATIONS = (1, 3)
_ITERATIONS = 4
_COLOR_STD = 0.06
_MIN_AFFINITY = 1e-3  # so that where no colour matches, the nearest labels decide
_PIXELS_AT_ONCE = 2**15
_NEIGHBOURS = list(itertools.product((-1, 0, 1), repeat=2))


def pixel_labels(memberships: Tensor, parents: Tensor, image: Tensor) -> Tensor:
    """Each pixel's part (height, width).

    The memberships first diffuse between similar colours, at a low resolution. The labels are then enlarged by
    joint bilateral upsampling (Kopf et al. 2007), which only has to visit the pixels on a border.

    Args:
        memberships: (parts, rows, columns): each patch's probabilities.
        parents: each part's whole. A pixel chooses its whole first, so that many small parts can outvote a large one.
        image: (channels, height, width).
    """
    coarsest = [_SUBDIVISION * cells for cells in memberships.shape[1:]]
    pyramid = [image.detach().float()]
    while (size := _halved(size_of(pyramid[-1]), coarsest)) != size_of(pyramid[-1]):
        pyramid.append(functional.interpolate(pyramid[-1][None], size, mode="bilinear", antialias=True)[0])
    memberships = functional.interpolate(memberships[None], size, mode="bilinear")[0]
    memberships = _diffused(memberships, pyramid[-1])
    totals = memberships.new_zeros(int(parents.max()) + 1, *size).index_add_(0, parents, memberships)
    labels = memberships.masked_fill(parents.view(-1, 1, 1) != totals.max(0).indices, -1).max(0).indices.short()
    for coarse, fine in itertools.pairwise(reversed(pyramid)):
        labels = _enlarged(labels, coarse, fine)
    return labels.long()


def _halved(size: Size, coarsest: list[int]) -> Size:
    """A side that is already near its `coarsest` goes to that, and a shorter one stays."""
    height, width = (
        math.ceil(side / 2) if side > 2.5 * least else min(side, least)
        for side, least in zip(size, coarsest, strict=True)
    )
    return height, width


def _diffused(memberships: Tensor, image: Tensor) -> Tensor:
    (height, width), margin = size_of(image), max(_DILATIONS)

    def shifted(maps: Tensor) -> list[Tensor]:
        padded = functional.pad(maps, (margin,) * 4, "replicate")
        corners = [(margin + step * y, margin + step * x) for step in _DILATIONS for y, x in _NEIGHBOURS if y or x]
        return [padded[:, top : top + height, left : left + width] for top, left in corners]

    affinities = _affinities(torch.stack(shifted(image), 1), image.unsqueeze(1))
    affinities = affinities / affinities.sum(0)
    for _ in range(_ITERATIONS):
        neighbours, memberships = shifted(memberships), torch.zeros_like(memberships)
        for affinity, neighbour in zip(affinities, neighbours, strict=True):
            memberships.addcmul_(affinity, neighbour)
    return memberships


def _enlarged(labels: Tensor, coarse: Tensor, fine: Tensor) -> Tensor:
    """`labels` of the image `coarse`, for the image `fine`. A pixel takes the vote of the nine nearest coarse ones."""
    (rows, row_weights), (columns, column_weights) = map(_nearest_three, labels.shape, size_of(fine))
    padded, (height, width) = functional.pad(labels[None], (1, 1, 1, 1), "replicate")[0], labels.shape
    is_border = torch.zeros_like(labels, dtype=torch.bool)
    for top, left in itertools.product(range(3), repeat=2):
        is_border |= padded[top : top + height, left : left + width] != labels
    # NumPy's `take` and `flatnonzero` are several times as fast as PyTorch's indexing of small integers.
    enlarged, is_border = (each.numpy().take(columns[1], 1).take(rows[1], 0) for each in (labels, is_border))
    coarse_colors, fine_colors = (each.flatten(1).numpy() for each in (coarse, fine))
    border = np.flatnonzero(is_border)
    for first in range(0, len(border), _PIXELS_AT_ONCE):
        pixels = border[first : first + _PIXELS_AT_ONCE]
        y, x = np.divmod(pixels, enlarged.shape[1])
        near = (rows.take(y, 1)[:, None] * width + columns.take(x, 1)).reshape(9, -1)
        nearness = (row_weights.take(y, 1)[:, None] * column_weights.take(x, 1)).reshape(9, -1)
        colors = map(torch.from_numpy, (coarse_colors.take(near, 1), fine_colors.take(pixels, 1)[:, None]))
        weights, candidates = nearness * _affinities(*colors).sqrt().numpy(), labels.numpy().take(near)
        votes = sum(weight * (candidates == each) for weight, each in zip(weights, candidates, strict=True))
        enlarged[y, x] = np.take_along_axis(candidates, np.argmax(votes, 0, keepdims=True), 0)[0]
    return torch.from_numpy(enlarged)


def _nearest_three(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, each new pixel's nearest old one and its two neighbours (3, new), and their Gaussian weights."""
    places = (np.arange(new, dtype=np.float32) + 0.5) * old / new
    near = np.floor(places) + np.array([[-1], [0], [1]], np.float32)
    return near.astype(np.int64).clip(0, old - 1), np.exp(-np.square(near + 0.5 - places) / 2)


def _affinities(colors: Tensor, others: Tensor) -> Tensor:
    """Of colours (channels, ...)."""
    return (-(colors - others).square().mean(0) / (2 * _COLOR_STD**2)).clamp(min=-20).exp() + _MIN_AFFINITY
