"""From a label for each patch to a label for each pixel, with borders that follow the image's edges."""

import itertools
import math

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
    pyramid = [image]
    while (size := _halved(size_of(pyramid[-1]), coarsest)) != size_of(pyramid[-1]):
        pyramid.append(functional.interpolate(pyramid[-1][None], size, mode="bilinear", antialias=True)[0])
    memberships = functional.interpolate(memberships[None], size, mode="bilinear")[0]
    memberships = _diffused(memberships, pyramid[-1])
    totals = memberships.new_zeros(int(parents.max()) + 1, *size).index_add_(0, parents, memberships)
    labels = memberships.masked_fill(parents.view(-1, 1, 1) != totals.max(0).indices, -1).max(0).indices
    for coarse, fine in itertools.pairwise(reversed(pyramid)):
        labels = _enlarged(labels, coarse, fine)
    return labels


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
    places = [(torch.arange(new) + 0.5) * old / new for old, new in zip(labels.shape, size_of(fine), strict=True)]
    rows, columns = (each.long() for each in places)
    padded, (height, width) = functional.pad(labels[None], (1, 1, 1, 1), "replicate")[0], labels.shape
    is_border = torch.zeros_like(labels, dtype=torch.bool)
    for top, left in itertools.product(range(3), repeat=2):
        is_border |= padded[top : top + height, left : left + width] != labels
    enlarged, (down, right) = labels[rows][:, columns], torch.tensor(_NEIGHBOURS).T.unsqueeze(2)
    for pixels in is_border[rows][:, columns].nonzero().split(_PIXELS_AT_ONCE):
        y, x = pixels.T
        near_y, near_x = rows[y] + down, columns[x] + right
        distances = (near_y + 0.5 - places[0][y]).square() + (near_x + 0.5 - places[1][x]).square()
        near = near_y.clamp(0, height - 1) * width + near_x.clamp(0, width - 1)
        weights = (-distances / 2).exp() * _affinities(coarse.flatten(1)[:, near], fine[:, None, y, x]).sqrt()
        candidates = labels.flatten()[near]
        votes = torch.stack([(weights * (candidates == each)).sum(0) for each in candidates])
        enlarged[y, x] = candidates.gather(0, votes.max(0, keepdim=True).indices)[0]
    return enlarged


def _affinities(colors: Tensor, others: Tensor) -> Tensor:
    """Of colours (channels, ...)."""
    return (-(colors - others).square().mean(0) / (2 * _COLOR_STD**2)).clamp(min=-20).exp() + _MIN_AFFINITY
