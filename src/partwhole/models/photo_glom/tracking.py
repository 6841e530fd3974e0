"""Giving an island the same id in each frame of a video."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.photo_glom.readout import Islands
from partwhole.parsing.islands import group_means, one_hot_masks

_PATIENCE = 5  # frames for which a lost island's id is kept for it
_MIN_SIMILARITY = 0.6  # the cosine of two islands' mean features, below which they are different things
_MIN_OVERLAP = 0.1
_REACH = 2  # columns by which an island may lie outside its last place, and still overlap it


@dataclass(frozen=True)
class _Track:
    id: int
    mask: Tensor  # (rows, columns)
    appearance: Tensor  # a unit vector
    missed: int = 0  # frames since it was last seen


class Tracker:
    """Matches each frame's islands to the earlier ones by overlap and appearance. An id is never given twice."""

    def __init__(self) -> None:
        self._tracks: list[list[_Track]] = [[], []]
        self._ids = itertools.count()

    def __call__(self, islands: Islands, features: Tensor) -> list[Tensor]:
        """The ids of a frame's parts and of its wholes. `features` is (rows, columns, features)."""
        return [self._follow(level, labels, features) for level, labels in enumerate((islands.parts, islands.wholes))]

    def _follow(self, level: int, labels: Tensor, features: Tensor) -> Tensor:
        masks = one_hot_masks(labels)
        appearances = functional.normalize(group_means(features.flatten(0, 1), labels.flatten()), dim=1)
        tracks = [track for track in self._tracks[level] if track.mask.shape == labels.shape]
        matched = _matches(masks, appearances, tracks) if tracks else {}
        ids = [tracks[matched[number]].id if number in matched else next(self._ids) for number in range(len(masks))]
        lost = [track for track in tracks if track.id not in ids and track.missed < _PATIENCE]
        self._tracks[level] = [
            *map(_Track, ids, masks, appearances),
            *(_Track(track.id, track.mask, track.appearance, track.missed + 1) for track in lost),
        ]
        return torch.tensor(ids)


def _matches(masks: Tensor, appearances: Tensor, tracks: list[_Track]) -> dict[int, int]:
    """For each island that has one, the index of its track."""
    earlier = torch.stack([track.mask for track in tracks])
    similarities = appearances @ torch.stack([track.appearance for track in tracks]).T
    grown = (functional.max_pool2d(each, 2 * _REACH + 1, 1, _REACH) for each in (masks, earlier))
    is_possible = (similarities > _MIN_SIMILARITY) & (_overlaps(*grown) > _MIN_OVERLAP)
    scores = is_possible * (similarities - _MIN_SIMILARITY + _overlaps(masks, earlier))
    from scipy.optimize import linear_sum_assignment  # slow to import, and every command imports every model

    pairs = zip(*linear_sum_assignment(scores.numpy(), maximize=True), strict=True)
    return {int(island): int(track) for island, track in pairs if is_possible[island, track]}


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    """The intersection over union of each pair of masks."""
    shared = first.flatten(1) @ second.flatten(1).T
    return shared / (first.sum((1, 2))[:, None] + second.sum((1, 2)) - shared)
