"""From the peaks of an anomaly map to what is wrong there, by comparing the parts with a good piece's.

Everything here is in the piece's own frame, on a grid of cells that are finer than the patches.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy

Kind = Literal["missing", "extra", "misplaced", "wrong size", "surface"]
Areas = Sequence[Sequence[int]]  # of one part: those of its instances, in each good piece
CELLS = 4  # along each side of a patch
_MAX_FINDINGS = 8
_MIN_AREA = 0.6 * CELLS**2
_MIN_CHANGE = 0.25  # of an instance's area, that lies elsewhere or is gone
_SIZE_RATIO = 1.35
_SHAPE_RATIO = 1.6
_MIN_SHIFT = 0.7 * CELLS
_MAX_UNCOUNTED_SHIFT = 2  # widths of an instance
_USUAL_SHARE = 0.75  # of the good pieces, that must agree on a count
_BASE_SHARE = 0.35  # a part with this much of the piece carries the others, and changes whenever they do


class Fault(NamedTuple):
    kind: Kind
    part: int  # 0 for the background
    mask: np.ndarray
    peak: tuple[int, int]  # row and column
    score: float
    counts: tuple[int, int] = (0, 0)  # of the part's instances: found, and expected. Both 0 if they are unreliable
    shift: tuple[float, float] = (0, 0)  # in cells, right and down from its place
    ratio: float = 1.0  # of its area to the usual one
    is_familiar: bool = False  # whether the surface is one that some good piece has


class _Change(NamedTuple):
    kind: Kind
    part: int
    expected: np.ndarray
    found: np.ndarray
    counts: tuple[int, int]

    @property
    def difference(self) -> np.ndarray:
        return self.expected ^ self.found


def explain(
    maps: np.ndarray, threshold: float, found: np.ndarray, expected: np.ndarray, fixed: int, good: Sequence[Areas]
) -> list[Fault]:
    """A fault for each peak over the threshold, the strongest first.

    Args:
        maps: (channels, height, width), with appearance first.
        found: each cell's part.
        expected: that of the nearest good piece.
        fixed: how many of the parts have a place. The rest lie loose, and are only counted.
        good: for each part, from 1.
    """
    scores, changes = maps.max(0), _changes(found, expected, fixed, good)
    left, faults = scores.copy(), list[Fault]()
    # Attention spreads a strong defect over the whole piece, so a weak peak beside a strong one is its echo.
    floor = max(threshold, math.sqrt(threshold * scores.max()))
    while len(faults) < _MAX_FINDINGS and (score := float(left.max())) > floor:
        row, column = map(int, np.unravel_index(left.argmax(), left.shape))
        regions = scipy.ndimage.label(scores >= math.sqrt(threshold * score))[0]
        region = regions == regions[row, column]
        left[near := scipy.ndimage.binary_dilation(region, iterations=CELLS)] = 0
        if any(fault.mask[region].any() for fault in faults):
            continue
        fault = Fault("surface", int(expected[row, column] or found[row, column]), region, (row, column), score)
        # Good pieces differ too, so a change of the parts explains a peak only if they score badly themselves.
        is_arranged_badly = maps[1:, near].max() > threshold
        if is_arranged_badly and (change := _cause(changes, near, (row, column), expected)):
            changes = [each for each in changes if each is not change]
            fault = _described(change, fault)
            left[scipy.ndimage.binary_dilation(fault.mask, iterations=CELLS)] = 0
        faults.append(fault._replace(is_familiar=bool(maps[0][region].max() <= threshold)))
    return faults


def instances(mask: np.ndarray) -> list[np.ndarray]:
    regions, count = scipy.ndimage.label(mask)
    sizes = np.bincount(regions.ravel())
    return [regions == k for k in range(1, count + 1) if sizes[k] >= _MIN_AREA]


def areas_of(part: int, pieces: Sequence[np.ndarray]) -> Areas:
    return [[int(each.sum()) for each in instances(piece == part)] for piece in pieces]


def usual_count(areas: Areas) -> int | None:
    """The count of a part's instances that most good pieces share, if there is one."""
    counts = list(map(len, areas))
    mode = max(set(counts), key=counts.count)
    return mode if counts.count(mode) >= _USUAL_SHARE * len(counts) else None


def _changes(found: np.ndarray, expected: np.ndarray, fixed: int, good: Sequence[Areas]) -> list[_Change]:
    """For each part, the instances that are not as in the good piece."""
    from scipy import optimize  # slow to import, and every command imports every model

    changes, nothing = [], np.zeros_like(found, dtype=bool)
    for part in filter(None, np.union1d(found, expected).tolist()):
        wanted, seen = instances(expected == part), instances(found == part)
        # If instances come and go, or merge and split, among good pieces, then one piece is a poor guide to their
        # count and size, and an instance that has gone from here is unrelated to one that has appeared far away.
        is_counted = len(wanted) == usual_count(good[part - 1])
        counts, costs = (len(seen), len(wanted)) if is_counted else (0, 0), np.zeros((len(wanted), len(seen)))
        if part > fixed:
            if len(seen) != len(wanted):
                kind: Kind = "missing" if len(seen) < len(wanted) else "extra"
                changes.append(_Change(kind, part, nothing, (found if seen else expected) == part, counts))
            continue
        for row, column in np.ndindex(costs.shape):
            distance = math.dist(_centre(wanted[row]), _centre(seen[column])) / sum(found.shape)
            costs[row, column] = 0.5 * distance + abs(math.log(_ratio(wanted[row], seen[column]))) / 4
            costs[row, column] -= _overlap(wanted[row], seen[column])
        for row, column in zip(*optimize.linear_sum_assignment(costs), strict=True):
            if not is_counted and _are_far_apart(wanted[row], seen[column]):
                continue
            if (change := _kind(wanted[row], seen[column])) != "missing":
                areas = [area for each in good[part - 1] for area in each]
                is_usual_size = not is_counted and min(areas) <= seen[column].sum() <= max(areas)
                if change and not (change == "wrong size" and is_usual_size):
                    changes.append(_Change(change, part, wanted[row], seen[column], counts))
                wanted[row] = seen[column] = nothing
        # An instance that has only merged with its neighbour, or split in two, is still there.
        changes += [_Change("missing", part, each, nothing, counts) for each in wanted if _is_absent(each, found, part)]
        if not is_counted and len(seen) <= max(map(len, good[part - 1])):
            continue  # some good piece has as many, so none is extra
        extras = [each for each in seen if _is_absent(each, expected, part) and _is_like_any(each, expected == part)]
        changes += [_Change("extra", part, nothing, each, counts) for each in extras]
    return changes


def _kind(expected: np.ndarray, found: np.ndarray) -> Kind | None:
    """Of a pair of instances. It is "missing" if they are too unlike to be the same one."""
    ratio, overlap = _ratio(expected, found), _overlap(expected, found)
    if not 1 / 3.5 < ratio < 5 or (not overlap and not 1 / 2.5 < ratio < 2.5):
        return "missing"
    is_shifted = math.dist(_centre(expected), _centre(found)) >= _MIN_SHIFT
    if is_shifted and overlap < 0.75:
        return "misplaced"
    if not 1 / _SIZE_RATIO < ratio < _SIZE_RATIO:
        return "wrong size"
    return "misplaced" if is_shifted and overlap < 1 - _MIN_CHANGE / 2 else None


def _cause(changes: list[_Change], region: np.ndarray, peak: tuple[int, int], expected: np.ndarray) -> _Change | None:
    """The change that best accounts for a region, in favour of one at its peak, and of a part over what it lies on."""
    rows, columns = np.indices(region.shape)
    nearness = np.exp(-((rows - peak[0]) ** 2 + (columns - peak[1]) ** 2) / (2 * (3 * CELLS) ** 2)) * region

    def weight(change: _Change) -> float:
        either = change.expected | change.found
        is_base = (expected == change.part).sum() > _BASE_SHARE * (expected > 0).sum()
        share = change.difference.sum() / either.sum()
        return float(nearness[change.difference].sum() * share * (0.3 if is_base else 1))

    best = max(changes, key=weight, default=None)
    return best if best and weight(best) >= 0.4 * _MIN_AREA else None


def _described(change: _Change, fault: Fault) -> Fault:
    fault = fault._replace(
        kind=change.kind, part=change.part, mask=change.expected | change.found, counts=change.counts
    )
    if change.kind in ("missing", "extra"):
        return fault
    down, right = np.subtract(_centre(change.found), _centre(change.expected)).tolist()
    return fault._replace(shift=(right, down), ratio=_ratio(change.expected, change.found))


def _are_far_apart(expected: np.ndarray, found: np.ndarray) -> bool:
    return math.dist(_centre(expected), _centre(found)) > _MAX_UNCOUNTED_SHIFT * math.sqrt(expected.sum())


def _is_absent(instance: np.ndarray, labels: np.ndarray, part: int) -> bool:
    return bool(instance.any() and (labels[instance] == part).mean() < _MIN_CHANGE)


def _is_like_any(instance: np.ndarray, part: np.ndarray) -> bool:
    """In size and elongation. A scratch or a stain may look like a part, but seldom has its shape."""

    def extents(mask: np.ndarray) -> np.ndarray:
        return np.sqrt(np.linalg.eigvalsh(np.cov(np.argwhere(mask).T)) + 1)

    ratios = [extents(instance) / extents(each) for each in instances(part)]
    return not ratios or any(np.abs(np.log(each)).max() < math.log(_SHAPE_RATIO) for each in ratios)


def _centre(mask: np.ndarray) -> list[float]:
    return np.argwhere(mask).mean(0).tolist()


def _ratio(expected: np.ndarray, found: np.ndarray) -> float:
    return float(found.sum() / expected.sum())


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the smaller that lies within the larger."""
    return float((first & second).sum() / min(first.sum(), second.sum()))
