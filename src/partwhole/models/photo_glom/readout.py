"""From settled states to islands, which are never told their count, and from those to a tree in pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.photo_glom.borders import pixel_labels
from partwhole.models.photo_glom.config import LEVELS
from partwhole.parsing.islands import find_islands, group_means, one_hot_masks
from partwhole.parsing.tree import Level, Node, PhotoTree, Region

_MIN_COLUMNS = 3  # of an island. The columns of a smaller one lie on borders, and join the islands that they fit best.
_MAX_CONTACT = 1.5
_SHARPNESS = 6.0  # of the softmax that shares a column on a border between the islands on its two sides


class Islands(NamedTuple):
    parts: Tensor  # int64 (rows, columns): each column's part, numbered from 0
    parents: Tensor  # int64 (parts,): each part's whole, numbered from 0

    @property
    def wholes(self) -> Tensor:
        return self.parents[self.parts]


def read_islands(states: Tensor, thresholds: Sequence[float]) -> Islands:
    """The wholes of `states` (levels, rows, columns, dim), and the parts within each, so that the two nest."""
    part_states, whole_states = states.nan_to_num().flatten(1, 2)
    wholes = _clustered(whole_states, thresholds[1])
    parts, parents = torch.empty_like(wholes), list[int]()
    edges = _edge_weights(states.shape[1:3])
    for whole in range(int(wholes.max()) + 1):
        # A whole that runs along the image's edges is mostly sky, wall or ground, which has few true parts.
        contact = min(float(edges[wholes == whole].sum() / (wholes == whole).sum().sqrt()), _MAX_CONTACT)
        found = _clustered(part_states[wholes == whole], thresholds[0] ** (1 + 2 * contact))
        parts[wholes == whole] = len(parents) + found
        parents += [whole] * (int(found.max()) + 1)
    return Islands(parts.view(states.shape[1:3]), torch.tensor(parents))


def _edge_weights(grid: Sequence[int]) -> Tensor:
    """For each column, the image's edges that it lies on. The lower counts less, since it cuts off near objects."""
    weights = torch.zeros(*grid)
    weights[0] += 1
    weights[-1] += 0.3
    weights[:, 0] += 1
    weights[:, -1] += 1
    return weights.flatten()


def _clustered(vectors: Tensor, threshold: float) -> Tensor:
    """Islands by average linkage, numbered from the largest."""
    islands = find_islands(vectors, threshold)
    sizes, order = islands.bincount().sort(descending=True, stable=True)
    kept, ranks = max(int((sizes >= _MIN_COLUMNS).sum()), 1), order.argsort()[islands]
    nearest = (vectors @ group_means(vectors, ranks)[:kept].T).argmax(1)
    return ranks.where(ranks < kept, nearest)


def photo_tree(states: Tensor, islands: Islands, image: Tensor, ids: Sequence[Tensor] | None = None) -> PhotoTree:
    """`ids` gives each part's and each whole's id, by default its index among the nodes.

    An island that wins no pixel gets no node.
    """
    vectors, members = states.nan_to_num().flatten(1, 2), [islands.parts.flatten(), islands.wholes.flatten()]
    means = [group_means(*pair) for pair in zip(vectors, members, strict=True)]
    poses = [functional.normalize(each, dim=1) for each in means]
    parts = pixel_labels(_memberships(vectors, poses, islands), islands.parents, image)
    labels = [parts, islands.parents.take(parts)]
    shifted = [each.short().add_(1).numpy() for each in labels]  # SciPy takes 0 for the background
    boxes = [scipy.ndimage.find_objects(each, len(mean)) for each, mean in zip(shifted, means, strict=True)]
    if ids is None:
        is_shown = torch.tensor([box is not None for each in boxes for box in each])
        ids = (is_shown.cumsum(0) - 1).split([len(each) for each in boxes])
    # How far each part's columns agree with their whole.
    couplings = (group_means(vectors[1], members[0]) * poses[1][islands.parents]).sum(1).clamp(0, 1)

    nodes = []
    for level, name in enumerate(LEVELS):
        for number, box in enumerate(boxes[level]):
            if box is not None:
                own = int(ids[level][number])
                node = Node(
                    id=own,
                    level=level,
                    name=f"{name.removesuffix('s')} {own}",
                    presence=min(float(means[level][number].norm()), 1.0),
                    pose=poses[level][number],
                    region=Region(box[0].start, box[1].start, box[0].stop, box[1].stop),
                    parent=None if level else int(ids[1][islands.parents[number]]),
                    coupling=None if level else float(couplings[number]),
                    position=_centroid(shifted[level][box] == number + 1, box),
                )
                nodes.append(node)
    levels = (Level(name, own.take(each)) for name, own, each in zip(LEVELS, ids, labels, strict=True))
    return PhotoTree(tuple(nodes), tuple(levels), image=image)


def _memberships(vectors: Tensor, poses: Sequence[Tensor], islands: Islands) -> Tensor:
    """(parts, rows, columns): each column shared among its own part and those of its neighbours, by agreement."""
    is_own = one_hot_masks(islands.parts)
    is_near = functional.max_pool2d(is_own, 3, 1, 1).flatten(1) > 0
    of_parts, of_wholes = (_SHARPNESS * pose @ each.T for pose, each in zip(poses, vectors, strict=True))
    part_odds, siblings = of_parts.exp() * is_near, functional.one_hot(islands.parents).float()
    totals = siblings.T @ part_odds
    whole_probs = of_wholes.masked_fill(totals == 0, -torch.inf).softmax(0)
    shared = part_odds * (whole_probs / totals.clamp(min=1e-20))[islands.parents]
    return shared.view_as(is_own).lerp(is_own, 0.3)


def _centroid(mask: np.ndarray, box: Sequence[slice]) -> tuple[float, float]:
    counts = [mask.sum(axis, dtype=np.int32) for axis in (1, 0)]
    row, column = (
        float(each @ np.arange(span.start, span.stop) / each.sum()) for each, span in zip(counts, box, strict=True)
    )
    return row, column
