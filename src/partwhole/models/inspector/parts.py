"""Discovering a piece's parts without labels, and telling them apart in any image.

Class 0 is the background, and the parts are numbered from 1, from the largest. A part may have several instances.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import skimage
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.geometry import warp_affine
from partwhole.models.inspector.config import MAX_PARTS
from partwhole.models.inspector.grids import principal_axes, squared_distances

RESOLUTION = 2  # cells of the map of parts, along each side of a patch
_POSITIONAL_AXES = 10
_COLOR_WEIGHT = 0.55
_MIN_CORE = np.ones((3, 3))  # a cluster that cannot hold this many cells is the rim of another part
_MIN_DEPTH = 1.5  # cells
_MAX_CLUSTERED = 3000  # cells
_ODD_DISTANCE, _LOOSE_DISTANCE = 1.15, 1.25  # times that between parts. Single patches are noisier than means.
_MIN_WANDER = 5  # the area that a loose part visits, over its own
_SHRINKAGE = 0.5
_SHARPNESS = 8.0


class PartClassifier(nn.Module):
    """Linear, and blind to a patch's place, so that it knows a part that has moved."""

    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, parts: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(features, parts + 1))
        self.register_buffer("bias", torch.zeros(parts + 1))

    def forward(self, features: Tensor, colors: Tensor) -> Tensor:
        """Probabilities (batch, rows, columns, 1 + parts)."""
        return (_SHARPNESS * (_joined(features, colors) @ self.weight + self.bias)).softmax(3)

    def fit(self, features: Tensor, colors: Tensor, targets: Tensor, positional: Tensor) -> None:
        """Ridge regression of the patches' shares of each class, without the `positional` axes of their features."""
        targets = targets.flatten(0, 2)
        keep = torch.block_diag(torch.eye(len(positional)) - positional @ positional.T, torch.eye(colors.shape[3]))
        inputs = _joined(features, colors).flatten(0, 2) @ keep
        weights = (targets / targets.mean(0).clamp(min=1e-3).sqrt()).sum(1, keepdim=True)  # in favour of small parts
        weights = weights / weights.sum()
        mean, prior = (weights * inputs).sum(0), (weights * targets).sum(0)
        covariance = (weights * (inputs - mean)).T @ (inputs - mean)
        covariance += (_SHRINKAGE * covariance.diagonal().mean() + 1e-8) * torch.eye(len(mean))
        weight = torch.linalg.solve(covariance, (weights * (inputs - mean)).T @ (targets - prior))
        self.weight, self.bias = keep @ weight, prior - mean @ weight


def positional_axes(features: Tensor, widths: Sequence[int]) -> Tensor:
    """(features, axes): the directions in which each layer tells a patch's place, from its features of noise images."""
    smooth = functional.avg_pool2d((features - features.mean((1, 2), keepdim=True)).movedim(3, 1), 3, 1, 1).movedim(
        1, 3
    )
    layers = smooth.split(list(widths), 3)
    return torch.block_diag(*(principal_axes(each, min(_POSITIONAL_AXES, each.shape[3] // 8)) for each in layers))


def discover(features: Tensor, colors: Tensor, shifts: Tensor, piece: Tensor, distance: float) -> Tensor:
    """The map of parts, int64 (RESOLUTION × rows, RESOLUTION × columns), by average linkage of the places' features.

    Each place's features are averaged over good pieces in their frames, which makes one part of all its variants.
    The crops' `shifts` average out the patch grid. `piece` is a soft mask (height, width) at any resolution.
    """
    size = RESOLUTION * features.shape[1], RESOLUTION * features.shape[2]
    layers = torch.cat([features, colors, torch.ones_like(colors[..., :1])], 3).movedim(3, 1)
    total = sum(
        warp_affine(each[None], matrix, size, mode="nearest")[0]
        for each, matrix in zip(layers, _translations(RESOLUTION * shifts, RESOLUTION), strict=True)
    )
    assert isinstance(total, Tensor)
    means, mean_colors = (total[:-1] / total[-1].clamp(min=1)).flatten(1).T.split(features.shape[3], 1)
    vectors = _joined(functional.normalize(means, dim=1), mean_colors)

    sample = torch.linspace(0, len(vectors) - 1, min(len(vectors), _MAX_CLUSTERED)).long()
    clusters = _without_rims(_clusters(vectors, vectors[sample], distance).view(size))
    labels = _within(clusters.numpy(), functional.interpolate(piece[None, None], size, mode="area")[0, 0].numpy() > 0.5)
    sizes = np.bincount(labels.ravel())[1:]
    kept = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_PARTS)]
    numbers = np.zeros(len(sizes) + 1, np.int64)
    numbers[kept + 1] = np.arange(1, len(kept) + 1)
    return torch.from_numpy(numbers[labels])


def patch_targets(labels: Tensor, shifts: Tensor) -> Tensor:
    """Each patch's share of each class (crops, rows, columns, classes), in crops that were moved against the map."""
    masks = functional.one_hot(labels).permute(2, 0, 1).float().expand(len(shifts), -1, -1, -1)
    moved = warp_affine(masks, _translations(-RESOLUTION * shifts, 1), padding_mode="border")
    return functional.avg_pool2d(moved, RESOLUTION).movedim(1, 3)


def with_loose_parts(targets: Tensor, features: Tensor, colors: Tensor, distance: float) -> Tensor:
    """`patch_targets`, with a class for each part that nearly every piece has, but at no fixed place.

    Averaging over pieces hides those, so they are sought among the patches that are unlike their places.
    """
    vectors, classes = _joined(functional.normalize(features, dim=3), colors), targets.argmax(3)
    is_odd = ((vectors - vectors.median(0).values).norm(dim=3) > _ODD_DISTANCE * distance) & (classes > 0)
    if len(odd := is_odd.nonzero()[:: int(is_odd.sum()) // _MAX_CLUSTERED + 1]) < 2:
        return targets
    clusters = torch.zeros_like(classes)
    clusters[is_odd] = _clusters(vectors[is_odd], vectors[odd.unbind(1)], _LOOSE_DISTANCE * distance)
    for cluster in clusters[is_odd].bincount().argsort(descending=True, stable=True).tolist():
        if targets.shape[3] > MAX_PARTS or not (members := is_odd & (clusters == cluster)).any():
            break
        is_common = (members.sum((1, 2)) >= 2).float().mean() >= 0.8
        if not is_common or members.any(0).sum() < _MIN_WANDER * members.sum() / len(members):
            continue
        # The patches of a fixed part that has shifted a little are odd too, but they resemble those that stayed.
        distances = (vectors - vectors[members].mean(0)).norm(dim=3)
        if (distances[~is_odd] < distances[members].median()).sum() < 0.2 * members.sum():
            targets = torch.cat([targets * ~members[..., None], members[..., None]], 3)
    return targets


def _clusters(vectors: Tensor, sample: Tensor, distance: float) -> Tensor:
    """Numbered from 1, by average linkage of a sample of the vectors."""
    tree = scipy.cluster.hierarchy.linkage(functional.pdist(sample).numpy(), "average")
    clusters = torch.from_numpy(scipy.cluster.hierarchy.fcluster(tree, distance, "distance")).long()
    return clusters[squared_distances(vectors, sample).argmin(1)]


def _within(labels: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Regions outside the piece become 0. Its mask is a little too wide, so those that stay near its outline do too."""
    if piece.all():
        return labels
    depths, regions = scipy.ndimage.distance_transform_edt(piece), skimage.measure.label(labels, connectivity=1)
    medians = scipy.ndimage.median(depths, regions, np.arange(regions.max() + 1))
    return labels * piece * (np.asarray(medians) > min(_MIN_DEPTH, 0.3 * depths.max()))[regions]


def _without_rims(labels: Tensor) -> Tensor:
    """Each cell takes the label of the nearest one that lies in a solid region."""
    array = labels.numpy()
    is_solid = np.any([scipy.ndimage.binary_opening(array == k, _MIN_CORE) for k in np.unique(array)], 0)
    if not is_solid.any():
        return torch.ones_like(labels)
    rows, columns = scipy.ndimage.distance_transform_edt(~is_solid, return_distances=False, return_indices=True)
    return torch.from_numpy(array[rows, columns])


def _joined(features: Tensor, colors: Tensor) -> Tensor:
    return torch.cat([features, _COLOR_WEIGHT * (3 / colors.shape[-1]) ** 0.5 * colors], -1)


def _translations(offsets: Tensor, scale: float) -> Tensor:
    return torch.cat([scale * torch.eye(2).expand(len(offsets), 2, 2), offsets[:, :, None]], 2)
