"""How well a parse matches true masks (height, width), in which ids count from 1 and 0 is not scored."""

import torch
from torch import Tensor

from partwhole.parsing.tree import ParseTree

Matches = dict[int, int | None]  # for each true id, its node


def rand_index(labels: Tensor, truth: Tensor) -> float:
    """The adjusted Rand index (ARI): 1 if they group pixels alike, and 0 by chance."""
    true_ids, found_ids, shared = _contingency_table(labels, truth)
    true_ids, found_ids, shared = (column[true_ids > 0] for column in (true_ids, found_ids, shared))
    # Counts of ordered pairs of pixels, as Python's integers since their products overflow 64 bits.
    pixels = int(shared.sum())
    pairs, in_both = pixels * (pixels - 1), int((shared * (shared - 1)).sum())
    in_truth, in_labels = (int((shared * (_areas(ids, shared) - 1)).sum()) for ids in (true_ids, found_ids))
    if in_both == in_truth == in_labels:
        return 1.0
    by_chance = in_truth * in_labels
    return 2 * (pairs * in_both - by_chance) / (pairs * (in_truth + in_labels) - 2 * by_chance)


def best_overlap(labels: Tensor, truth: Tensor) -> float:
    """The mean best overlap (mBO): the mean, over true ids, of the best IoU with any label. NaN if there is no id.

    A label's pixels count towards the union also where the truth is 0.
    """
    true_ids, found_ids, shared = _contingency_table(labels, truth)
    overlaps = shared.double() / (_areas(true_ids, shared) + _areas(found_ids, shared) - shared)
    ids, rows = true_ids.unique(return_inverse=True)
    best = overlaps.new_zeros(len(ids)).scatter_reduce_(0, rows, overlaps, "amax")
    return float(best[ids > 0].mean())


def cosine_within(vectors: Tensor, truth: Tensor) -> float:
    """The mean cosine of two pixels' unit vectors (height, width, dim), over the pairs that share a true id."""
    _, ids, sizes = truth[truth > 0].unique(return_inverse=True, return_counts=True)
    scored = vectors[truth > 0]
    sums = scored.new_zeros(len(sizes), scored.shape[1]).index_add_(0, ids, scored)
    return float((sums.square().sum() - scored.square().sum()) / (sizes * (sizes - 1)).sum().clamp_min(1))


def right_edges(tree: ParseTree, part_labels: Tensor, whole_labels: Tensor, parts: Tensor, wholes: Tensor) -> float:
    """The share of true parts whose node's parent is their true whole's node.

    A true part or whole has a node only if the two hold most of each other's pixels.
    """
    part_nodes, whole_nodes = matches(part_labels, parts), matches(whole_labels, wholes)
    right = []
    for part, node in part_nodes.items():
        whole = whole_nodes.get(int(wholes[parts == part].mode().values))
        while node is not None and whole is not None and node < whole:
            node = tree.nodes[node].parent
        right.append(whole is not None and node == whole)
    return sum(right) / len(right)


def resized(grid: Tensor, size: tuple[int, ...]) -> Tensor:
    """(height, width, ...) at another height and width, each pixel taking its nearest."""
    rows, columns = (((torch.arange(new) + 0.5) * old / new).long() for old, new in zip(grid.shape, size, strict=False))
    return grid[rows][:, columns]


def matches(labels: Tensor, truth: Tensor) -> Matches:
    found: Matches = {}
    for true_id in truth[truth > 0].unique().tolist():
        node = int(labels[truth == true_id].mode().values)
        theirs, its = truth == true_id, (labels == node) & (truth > 0)
        found[true_id] = node if node >= 0 and 2 * (theirs & its).sum() > max(theirs.sum(), its.sum()) else None
    return found


def _contingency_table(labels: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cells that are not empty: each one's true id, its label, and how many pixels have both."""
    lowest = int(labels.min())
    span = int(labels.max()) - lowest + 1
    # Neighbouring pixels mostly share a cell, so sorting their runs is far quicker than sorting them all.
    runs, lengths = (truth.long() * span + (labels.long() - lowest)).unique_consecutive(return_counts=True)
    cells, of_run = runs.unique(return_inverse=True)
    return cells // span, cells % span + lowest, torch.zeros_like(cells).index_add_(0, of_run, lengths)


def _areas(ids: Tensor, counts: Tensor) -> Tensor:
    """For each cell of a contingency table, the pixels in all cells with its id."""
    distinct, places = ids.unique(return_inverse=True)
    return torch.zeros_like(distinct).index_add_(0, places, counts)[places]
