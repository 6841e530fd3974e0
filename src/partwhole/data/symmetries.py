"""Which mirror images of a training image are just as likely as it, and of the same class.

A steel surface can be turned over and a digit cannot. A linear probe on edge directions tells the two cases
apart in about a second.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.resampling import average_pool

MIRRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "mirror": lambda images: images.flip(3),
    "flip": lambda images: images.flip(2),
    "transpose": lambda images: images.transpose(2, 3),
}
_DIRECTIONS = 12
_LEAST_SKILL = 0.15  # mean recall above chance
_LEAST_KEPT, _LEAST_KEPT_BY_MIRROR = 0.85, 0.5  # of that recall
_MOST_DRIFT = 0.015  # of the mean features, as a share of their variance
_MOST_SWAPPED = 0.35  # of two classes, each read as the other


def find_symmetries(images: Tensor, labels: Tensor) -> frozenset[str]:
    """Those of `MIRRORS` under which the images look as before, the probe keeps its skill, and no classes swap."""
    _, labels = labels.unique(return_inverse=True)
    targets = functional.one_hot(labels).float()
    features = _edges(images)
    centre, spread = features.mean(0), features.std(0, correction=0)
    spread = spread + 0.2 * spread.mean() + 1e-6
    features = (features - centre) / spread

    # Ridge regression, in the dual form that gives each image's answer as if it had been left out.
    gram = features @ features.T / features.shape[1] + 1
    inverse = torch.linalg.inv(gram + 0.1 * torch.eye(len(gram)))
    weights = inverse @ targets

    def confusion(others: Tensor) -> Tensor:
        kernel = others @ features.T / features.shape[1] + 1
        scores = kernel @ weights - ((kernel * inverse).sum(1) / inverse.diag())[:, None] * weights
        return targets.T @ functional.one_hot(scores.argmax(1), targets.shape[1]).float() / targets.sum(0)[:, None]

    plain = confusion(features).diag()
    if plain.mean() < 1 / len(plain) + _LEAST_SKILL:
        return frozenset()  # a probe that tells nothing apart cannot vouch for a change

    def is_symmetry(name: str) -> bool:
        others = (_edges(MIRRORS[name](images)) - centre) / spread
        after = confusion(others)
        if after.minimum(after.T).fill_diagonal_(0).max() >= _MOST_SWAPPED:
            return False
        kept = after.diag().mean() / plain.mean()
        if name == "mirror":  # the world has an up but no left, even where the lamp or the camera has one
            return bool(kept >= _LEAST_KEPT_BY_MIRROR)
        drift = others.mean(0).square().mean() / features.square().mean()
        return bool(kept >= _LEAST_KEPT and drift < _MOST_DRIFT + 4 / len(others))

    return frozenset(filter(is_symmetry, MIRRORS))


def _edges(images: Tensor) -> Tensor:
    """The strength of edges in each direction at three scales: over the whole image, and over a coarse grid."""
    if len(images) > 64:
        return torch.cat([_edges(few) for few in images.split(64)])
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
