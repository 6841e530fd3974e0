"""The segments that teach GLOM: clusters of a photograph's features and, if asked for, the user's masks."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.parsing.scores import resized

# For parts and for wholes: the exponents of `_merges`, and the costs at which the merging is stopped.
SETTINGS = (
    ((0.45, 0.3, 0.05), (1.9, 1.7, 2.15)),
    ((0.1, 0.5, 0.15), (1.22, 1.17, 1.3)),
)
_MASK_SAMPLES = 4  # along each side of a column's patch


def clusters(features: Tensor, layers: int) -> Tensor:
    """int16 (levels, segmentations, rows, columns), from the first of the layers in (rows, columns, features).

    Each level has a few, from finer to coarser, so that a border that only just holds is taught as uncertain.
    """
    vectors = functional.normalize(features.chunk(layers, 2)[0].float().nan_to_num(), dim=2)
    levels = [_cuts(_merges(vectors, *exponents), costs, vectors.shape[:2].numel()) for exponents, costs in SETTINGS]
    return torch.tensor(np.array(levels), dtype=torch.int16).unflatten(2, features.shape[:2])


def with_mask(segments: Tensor, mask: Tensor, level: int) -> Tensor:
    """`clusters`, with one level's replaced by negative ids wherever `mask` (height, width) labels a column."""
    rows, columns = segments.shape[2:]
    samples = resized(mask, (_MASK_SAMPLES * rows, _MASK_SAMPLES * columns))
    ids = samples.view(rows, _MASK_SAMPLES, columns, _MASK_SAMPLES).transpose(1, 2).flatten(2).mode(2).values
    segments = segments.clone()
    segments[level] = segments[level].where(ids == 0, -1 - ids.unique(return_inverse=True)[1].short())
    return segments


def _merges(
    vectors: Tensor, size_exponent: float, border_exponent: float, contact_exponent: float
) -> list[tuple[float, int, int]]:
    """Agglomerative clustering of neighbouring regions: each merge's cost, the region that stays, and the one it takes.

    The cost is a product of powers of the regions' size, of the mean distance between their unit vectors (rows,
    columns, features), of that distance along their border, and of how short the border is. Ward's rule is blind to
    the border, and so cuts a large object whose features change gradually.
    """
    flat, cells = vectors.flatten(0, 1), np.arange(vectors.shape[:2].numel()).reshape(vectors.shape[:2])
    products = (flat @ flat.T).numpy()  # each summed over the pairs of two regions' cells
    sizes, versions = [1] * len(flat), [0] * len(flat)
    borders: list[dict[int, tuple[int, float]]] = [{} for _ in flat]  # by neighbour: the length, and summed distance
    pairs = [pair for grid in (cells, cells.T) for pair in zip(grid[:-1].flat, grid[1:].flat, strict=True)]
    for first, second in pairs:
        borders[first][int(second)] = borders[second][int(first)] = 1, max(2 - 2 * float(products[first, second]), 1e-6)

    def candidate(first: int, second: int) -> tuple[float, int, int, int, int]:
        (length, summed), count = borders[first][second], sizes[first] * sizes[second]
        size = count / (sizes[first] + sizes[second])
        distance = max(2 - 2 * float(products[first, second]) / count, 1e-6)
        cost = size**size_exponent * distance ** (1 - border_exponent) * (summed / length) ** border_exponent
        return cost * (math.sqrt(size) / length) ** contact_exponent, first, second, versions[first], versions[second]

    heap = sorted(candidate(int(first), int(second)) for first, second in pairs)
    merges: list[tuple[float, int, int]] = []
    while len(merges) < len(flat) - 1:
        cost, kept, taken, *seen = heapq.heappop(heap)
        if seen != [versions[kept], versions[taken]]:
            continue
        merges.append((cost, kept, taken))
        sizes[kept], versions[kept], versions[taken] = sizes[kept] + sizes[taken], versions[kept] + 1, -1
        products[:, kept] = products[kept] = products[kept] + products[taken]
        del borders[kept][taken], borders[taken][kept]
        for other, (length, summed) in borders[taken].items():
            del borders[other][taken]
            known = borders[kept].get(other, (0, 0))
            borders[kept][other] = borders[other][kept] = length + known[0], summed + known[1]
        for other in borders[kept]:
            heapq.heappush(heap, candidate(kept, other))
    return merges


def _cuts(merges: Sequence[tuple[float, int, int]], costs: Sequence[float], cells: int) -> list[np.ndarray]:
    """For each cost, every cell's region just before the first merge that costs more."""
    cuts, highest = [], np.maximum.accumulate([cost for cost, *_ in merges])
    for count in np.searchsorted(highest, costs):
        regions = np.arange(cells)
        for _, kept, taken in reversed(merges[:count]):
            regions[taken] = regions[kept]
        cuts.append(regions)
    return cuts
