"""Which flips are safe augmentations: those that give realistic images of the same class.

A steel surface can be turned over and a digit cannot. A linear probe on edge directions tells the two cases
apart in about a second.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.resampling import average_pool

FLIPS: dict[str, Callable[[Tensor], Tensor]] = {
    "hflip": lambda images: images.flip(3),
    "vflip": lambda images: images.flip(2),
    "transpose": lambda images: images.transpose(2, 3),
}
_DIRECTIONS = 12
_MIN_SKILL = 0.15  # how far the probe's mean recall must be above chance
_MIN_KEPT, _MIN_KEPT_HFLIP = 0.85, 0.5  # the fraction of that recall that must remain on flipped images
_MAX_DRIFT = 0.015  # the squared shift that a flip may cause in the mean features, relative to their variance
_MAX_SWAPPED = 0.35  # the rate at which a flip may turn two classes into each other, as with b and d


def find_symmetries(images: Tensor, labels: Tensor) -> frozenset[str]:
    """The `FLIPS` that keep the features' mean and the probe's accuracy, and turn no two classes into each other."""
    _, labels = labels.unique(return_inverse=True)
    targets = functional.one_hot(labels).float()
    features = _edge_features(images)
    centre, spread = features.mean(0), features.std(0, correction=0)
    spread = spread + 0.2 * spread.mean() + 1e-6
    features = (features - centre) / spread

    # Ridge regression in its dual form, which gives leave-one-out predictions in closed form.
    gram = features @ features.T / features.shape[1] + 1
    inverse = torch.linalg.inv(gram + 0.1 * torch.eye(len(gram)))
    weights = inverse @ targets

    def confusion(others: Tensor) -> Tensor:
        kernel = others @ features.T / features.shape[1] + 1
        scores = kernel @ weights - ((kernel * inverse).sum(1) / inverse.diag())[:, None] * weights
        return targets.T @ functional.one_hot(scores.argmax(1), targets.shape[1]).float() / targets.sum(0)[:, None]

    plain = confusion(features).diag()
    if plain.mean() < 1 / len(plain) + _MIN_SKILL:
        return frozenset()  # a probe at chance level cannot show that a flip is safe

    def is_symmetry(name: str) -> bool:
        others = (_edge_features(FLIPS[name](images)) - centre) / spread
        after = confusion(others)
        if after.minimum(after.T).fill_diagonal_(0).max() >= _MAX_SWAPPED:
            return False
        kept = after.diag().mean() / plain.mean()
        if name == "hflip":  # nearly always safe, so a shift in the features, as from side lighting, is allowed
            return bool(kept >= _MIN_KEPT_HFLIP)
        drift = others.mean(0).square().mean() / features.square().mean()
        return bool(kept >= _MIN_KEPT and drift < _MAX_DRIFT + 4 / len(others))

    return frozenset(filter(is_symmetry, FLIPS))


def _edge_features(images: Tensor) -> Tensor:
    """The strength of edges in each direction at three scales: over the whole image, and over a coarse grid."""
    if len(images) > 64:
        return torch.cat([_edge_features(chunk) for chunk in images.split(64)])
    features = []
    for _ in range(3):
        padded = functional.pad(images, (1, 1, 1, 1), "replicate")
        across, down = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        angles = torch.arange(_DIRECTIONS).view(-1, 1, 1) * (2 * math.pi / _DIRECTIONS)
        edges = (across * angles.cos() + down * angles.sin() - 0.7 * across.hypot(down)).relu_()
        pooled = edges.mean((2, 3)), edges.amax((2, 3)), average_pool(edges, 3).flatten(1) / 4
        features += [part.sqrt() for part in pooled]
        images = average_pool(images, [math.ceil(length / 2) for length in images.shape[2:]])
    return torch.cat(features, 1)
