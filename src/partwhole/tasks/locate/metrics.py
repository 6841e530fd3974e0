"""Matching found instances to true ones, and the scores that follow."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from partwhole.geometry import Frame

MAX_ANGLE_ERROR = 10.0  # for `strict_f1`
_RELATIVE_TOLERANCE, _MIN_TOLERANCE = 0.1, 4.0


class Labelled(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def frame(self) -> Frame: ...


class Truth(NamedTuple):
    label: str
    frame: Frame


@dataclass(frozen=True)
class SceneResult:
    """One scene's instances, split into right ones with their truth, false ones, and truths that were missed."""

    pairs: list[tuple[Labelled, Truth]]
    false: list[Labelled]
    missed: list[Truth]


def tolerance_for(side: float) -> float:
    """How many pixels a right instance's centre may be off, for a class whose photos have this longer side."""
    return max(_RELATIVE_TOLERANCE * side, _MIN_TOLERANCE)


def match(found: Sequence[Labelled], truths: Sequence[Truth], tolerances: dict[str, float]) -> SceneResult:
    """Each instance, from the best down, takes the nearest free truth of its class within that class's tolerance."""
    pairs, false, free = [], [], list(truths)
    for instance in found:
        near = [(_distance(instance, truth), k) for k, truth in enumerate(free) if truth.label == instance.label]
        if near and min(near)[0] <= tolerances[instance.label]:
            pairs.append((instance, free.pop(min(near)[1])))
        else:
            false.append(instance)
    return SceneResult(pairs, false, free)


def summarise(results: Sequence[SceneResult], label: str | None = None) -> dict[str, Any]:
    """Counts, scores and median errors, of one class or of all. A figure with nothing to measure is None."""
    pairs = [pair for result in results for pair in result.pairs if label in (None, pair[1].label)]
    found = len(pairs) + sum(label in (None, each.label) for result in results for each in result.false)
    objects = len(pairs) + sum(label in (None, each.label) for result in results for each in result.missed)
    angles = [abs(math.remainder(one.frame.angle - truth.frame.angle, 360)) for one, truth in pairs]
    return {
        "objects": objects,
        "found": found,
        "precision": _ratio(len(pairs), found),
        "recall": _ratio(len(pairs), objects),
        "f1": _ratio(2 * len(pairs), found + objects),
        "strict_f1": _ratio(2 * sum(angle <= MAX_ANGLE_ERROR for angle in angles), found + objects),
        "position_error": _median([_distance(*pair) for pair in pairs]),
        "angle_error": _median(angles),
        "scale_error": _median([abs(one.frame.scale / truth.frame.scale - 1) for one, truth in pairs]),
    }


def _distance(instance: Labelled, truth: Truth) -> float:
    return math.hypot(instance.frame.x - truth.frame.x, instance.frame.y - truth.frame.y)


def _ratio(count: int, total: int) -> float | None:
    return count / total if total else None


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None
