"""Ways to group a scene's pixels that need no training. Each gives labels (height, width), with -1 for none."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from sklearn.cluster import KMeans
from torch import Tensor

from partwhole.data import Scenes
from partwhole.parsing.scores import rand_index


def mean_rand_index(labels: Sequence[Tensor] | Tensor, truths: Tensor) -> float:
    return statistics.fmean(rand_index(found, truth) for found, truth in zip(labels, truths, strict=True))


def components(scenes: Scenes, truths: Tensor) -> list[Tensor]:
    """Connected components, at the threshold and connectivity that score best. Fainter pixels join the nearest."""

    def labelled(core: np.ndarray, connectivity: int) -> Tensor:
        nearest = ndimage.distance_transform_edt(~core, return_distances=False, return_indices=True)
        return torch.from_numpy(ndimage.label(core, ndimage.generate_binary_structure(2, connectivity))[0][*nearest])

    choices = [
        [labelled(image > level, connectivity) for image in scenes.images[:, 0].numpy()]
        for level in (127, 180, 215, 245)
        for connectivity in (1, 2)
    ]
    best = max(choices, key=lambda labels: mean_rand_index(labels, truths))
    return [labels.where(truth > 0, -1) for labels, truth in zip(best, truths, strict=True)]


def k_means(truths: Tensor) -> list[Tensor]:
    """k-means on the foreground pixels' positions, given the true number of groups."""

    def labelled(truth: Tensor) -> Tensor:
        groups = KMeans(len(truth[truth > 0].unique()), n_init=4, random_state=0).fit_predict(truth.nonzero().numpy())
        return torch.full(truth.shape, -1).masked_scatter(truth > 0, torch.from_numpy(groups).long())

    return list(map(labelled, truths))
