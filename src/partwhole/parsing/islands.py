"""From columns' vectors to a parse tree. The readout is ours, and is never told how many islands there are."""

import math
from collections import Counter
from collections.abc import Sequence

import scipy
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.parsing.tree import Level, Node, ParseTree, Region

_MAX_LINKED = 2048  # vectors at a time, since linkage needs memory quadratic in their number
_MIN_COLUMNS, _MIN_MEAN_SIZE = 8, 2  # a level with this many columns and smaller islands has not formed any


def find_islands(vectors: Tensor, threshold: float) -> Tensor:
    """Each unit vector's island, numbered from 0. Groups join while their mean cosine is over `threshold`."""
    islands = torch.full((len(vectors),), -1)
    while len(free := (islands < 0).nonzero()[:, 0]):
        sample, first = free[:: math.ceil(len(free) / _MAX_LINKED)], int(islands.max()) + 1
        found = _linked(vectors[sample], threshold)
        if len(sample) < len(free):
            means = group_means(vectors[sample], found)
            for some in free.split(_MAX_LINKED):
                cosines, nearest = (vectors[some] @ means.T).max(1)
                islands[some] = (first + nearest).where(cosines > threshold, -1)
        islands[sample] = first + found
    return islands


def island_tree(states: Tensor, column_index: Tensor, names: Sequence[str], threshold: float) -> ParseTree:
    """`states` is (levels, columns, dim). `column_index` (height, width) has each pixel's column, or -1.

    A node's parent is the island above that holds most of its columns.
    """
    if not states.shape[1]:
        empty = tuple(Level(name, column_index) for name in names)
        return ParseTree((), empty, warning="The image is all background, so it has no islands.")
    islands = [find_islands(vectors, threshold) for vectors in states.nan_to_num()]
    sizes = [int(found.max()) + 1 for found in islands]
    pixels, nodes, levels = (column_index >= 0).nonzero().float(), list[Node](), []
    for level, (name, vectors, found) in enumerate(zip(names, states, islands, strict=True)):
        first, labels = len(nodes), found[column_index].where(column_index >= 0, -1)
        means, centres = group_means(vectors, found), group_means(pixels, labels[column_index >= 0]).tolist()
        presences, poses = means.norm(dim=1).clamp(max=1).tolist(), functional.normalize(means, dim=1)
        links: Sequence[tuple[int | None, float | None]] = [(None, None)] * sizes[level]
        if level + 1 < len(names):
            links = [(first + sizes[level] + most, share) for most, share in _commonest(islands[level + 1], found)]
        for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels.numpy() + 1)):
            parent, share = links[number]
            node = Node(
                id=first + number,
                level=level,
                name=f"{name.split()[0].removesuffix('s')} {first + number}",
                presence=presences[number],
                pose=poses[number],
                region=Region(rows.start, columns.start, rows.stop, columns.stop),
                parent=parent,
                coupling=share,
                position=(centres[number][0], centres[number][1]),
            )
            nodes.append(node)
        levels.append(Level(name, (first + labels).where(labels >= 0, -1)))

    count, warning = states.shape[1], None
    if scattered := [n for n, size in zip(names, sizes, strict=True) if _MIN_COLUMNS <= count < _MIN_MEAN_SIZE * size]:
        warning = (
            f"The state has formed no islands of {' or '.join(scattered)}, since hardly any columns agree; "
            "train for longer, on images like this one."
        )
    return ParseTree(tuple(nodes), tuple(levels), warning)


def _commonest(labels: Tensor, groups: Tensor) -> list[tuple[int, float]]:
    """Each group's commonest label, the lowest in a tie, and the share of its members that have it."""
    best: dict[int, tuple[int, int]] = {}
    for (group, label), count in Counter(zip(groups.tolist(), labels.tolist(), strict=True)).items():
        best[group] = max(best.get(group, (0, 0)), (count, -label))
    return [(-best[group][1], best[group][0] / size) for group, size in enumerate(groups.bincount().tolist())]


def _linked(vectors: Tensor, threshold: float) -> Tensor:
    cosines = vectors @ vectors.T
    if len(vectors) == 1 or cosines.min() > threshold:  # as a scene level's are, and every merge would pass
        return torch.zeros(len(vectors), dtype=torch.long)
    distances = scipy.spatial.distance.squareform((1 - cosines).clamp_min_(0).double().numpy(), checks=False)
    tree = scipy.cluster.hierarchy.average(distances)
    return torch.from_numpy(scipy.cluster.hierarchy.fcluster(tree, 1 - threshold, "distance")).long() - 1


def one_hot_masks(labels: Tensor) -> Tensor:
    """From labels (height, width), numbered from 0, to a float mask for each: (count, height, width)."""
    return functional.one_hot(labels).permute(2, 0, 1).float()


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """The mean of the rows in each group. The groups are numbered from 0, and none is empty."""
    sizes = groups.bincount()
    return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, groups, values) / sizes[:, None]
