"""Scoring any method that finds objects, on scenes with known frames."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from partwhole.geometry import Frame
from partwhole.models.pose import Pose
from partwhole.tasks.locate.metrics import Truth, match, summarise
from partwhole.tasks.locate.scenes import tolerances


class Find(NamedTuple):
    label: str
    frame: Frame
    score: float


class Scene(NamedTuple):
    image: Tensor  # (channels, height, width)
    truths: list[Truth]


Finder = Callable[[Tensor], list[Find]]  # best first, and with weak finds too, so that a threshold can be chosen

MIN_SCORE = 0.02


def pose_finder(model: Pose) -> Finder:
    return lambda image: [Find(each.label, each.frame, each.score) for each in model.locate(image, threshold=MIN_SCORE)]


def scores_at(
    model: Pose, finds: Sequence[list[Find]], scenes: Sequence[Scene], threshold: float
) -> dict[str, float | None]:
    """As `evaluate` reports them. `model` gives only the classes' tolerances."""
    kept = ([find for find in each if find.score >= threshold] for each in finds)
    return summarise([match(each, scene.truths, tolerances(model)) for each, scene in zip(kept, scenes, strict=True)])


def best_threshold(model: Pose, finder: Finder, validation: Sequence[Scene], metric: str) -> float:
    """Of up to 60 scores among the best finds, the one that gives the highest `metric`."""
    finds, objects = [finder(scene.image) for scene in validation], sum(len(scene.truths) for scene in validation)
    scores = sorted((find.score for each in finds for find in each), reverse=True)[: 2 * objects + 1] or [0.0]
    # Halfway between two scores, so that the threshold does not sit on the last right one.
    between = [(high + low) / 2 for high, low in zip(scores, [*scores[1:], scores[-1]], strict=True)]
    choices = between[:: len(between) // 60 + 1]
    return max(choices, key=lambda threshold: scores_at(model, finds, validation, threshold)[metric] or 0)


def without_overlaps(finds: list[Find], distance: float) -> list[Find]:
    """Greedy non-maximum suppression by the distance between centres. The result is sorted, best first."""
    kept: list[Find] = []
    for find in sorted(finds, key=lambda find: -find.score):
        x, y = find.frame.x, find.frame.y
        if all((x - other.frame.x) ** 2 + (y - other.frame.y) ** 2 > distance**2 for other in kept):
            kept.append(find)
    return kept
