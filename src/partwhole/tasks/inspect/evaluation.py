"""Scoring an inspector on good and defective images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.inspection import InspectionSet
from partwhole.data.transforms.input_transform import size_of
from partwhole.errors import InputError
from partwhole.models.inspector import Inspector
from partwhole.models.inspector.results import Inspection
from partwhole.runtime.display import Display
from partwhole.tasks.base import Evaluation, Pictures
from partwhole.tasks.inspect import pictures
from partwhole.tasks.inspect.prediction import inspect_each

GOOD = "good"
NEAR_PIXELS = 16
_MAX_MISTAKES = 12
_BINS, _LOG_RANGE = 4096, (-3.0, 5.0)  # of the histograms of pixel scores


def score_set(model: Inspector, data: InspectionSet, threshold: float, display: Display) -> Evaluation:
    scores, pixels, mistakes = defaultdict[str | None, list[float]](list), _PixelScores(), _Mistakes()
    latest: list[Tensor] = []
    results = inspect_each(model, data.images, threshold, lambda image, *_: latest.append(image))
    with display.counting("Inspecting", len(data.images)) as advance:
        for index, (kind, result) in enumerate(zip(data.kinds, results, strict=True)):
            advance(1)
            if problem := result.error or result.warning:
                display.warn(problem)
            if result.error:
                continue
            scores[kind].append(result.score)
            mistakes.add(image := latest.pop(), result, kind)
            if data.has_masks and (mask := data.mask(index, size_of(image))) is not None:
                pixels.add(result, mask)
    if not (count := sum(map(len, scores.values()))):
        raise InputError("None of the images can be read; give other data.")

    good = scores.pop(None, [])
    defects = [score for each in scores.values() for score in each]
    alarms = sum(score > threshold for score in good)
    report = {
        "images": count,
        "unreadable": len(data.images) - count,
        "data": data.source,
        "split": data.split,
        "threshold": threshold,
        "good": len(good),
        "false_alarms": alarms,
        "false_alarm_rate": alarms / len(good) if good else None,
        **_detections(good, defects, threshold),
        "kinds": {kind: _detections(good, each, threshold) for kind, each in scores.items()},
        "pixel_auroc": pixels.auroc(),
        "localised": float(np.mean(pixels.are_near)) if pixels.are_near else None,
    }

    def draw() -> Pictures:
        rows = ({GOOD: good} if good else {}) | {str(kind): each for kind, each in scores.items()}
        worst = {pictures.MISTAKES: pictures.mistakes_picture(mistakes.worst())} if mistakes.kept else {}
        return {pictures.SCORES: pictures.scores_picture(rows, threshold), **worst}

    return Evaluation(report, draw)


def auroc(good: Sequence[float], defects: Sequence[float]) -> float | None:
    return float(roc_auc_score([0] * len(good) + [1] * len(defects), [*good, *defects])) if good and defects else None


def is_near(result: Inspection, mask: Tensor) -> bool:
    """Whether the first finding peaks within `NEAR_PIXELS` of a true mask."""
    x, y = result.findings[0].peak
    return bool(ndimage.distance_transform_edt(~mask.numpy())[int(y), int(x)] <= NEAR_PIXELS)


def _detections(good: Sequence[float], defects: Sequence[float], threshold: float) -> dict[str, Any]:
    detected = sum(score > threshold for score in defects)
    rate = detected / len(defects) if defects else None
    return {"defective": len(defects), "detected": detected, "detection_rate": rate, "auroc": auroc(good, defects)}


class _PixelScores:
    """Histograms of the heat maps inside and outside the masks, so that memory does not grow with the images."""

    def __init__(self) -> None:
        self.counts, self.are_near = torch.zeros(2, _BINS, dtype=torch.long), list[bool]()

    def add(self, result: Inspection, mask: Tensor) -> None:
        heat = torch.full((1, 1), result.score) if result.heat_map is None else result.heat_map
        heat = functional.interpolate(heat[None, None], size_of(mask), mode="bilinear")[0, 0]
        bins = ((heat.log() - _LOG_RANGE[0]) * _BINS / (_LOG_RANGE[1] - _LOG_RANGE[0])).clamp(0, _BINS - 1).long()
        self.counts += (bins + _BINS * mask).flatten().bincount(minlength=2 * _BINS).view(2, _BINS)
        if result.findings and mask.any():
            self.are_near.append(is_near(result, mask))

    def auroc(self) -> float | None:
        if not self.counts.any(1).all():
            return None
        labels, bins = np.indices(self.counts.shape).reshape(2, -1)
        return float(roc_auc_score(labels, bins, sample_weight=self.counts.flatten().numpy()))


class _Mistakes:
    """The missed defects and false alarms that are farthest from the threshold."""

    def __init__(self) -> None:
        self.kept: list[tuple[float, str, Tensor, Inspection]] = []

    def add(self, image: Tensor, result: Inspection, kind: str | None) -> None:
        if result.defective != (kind is not None):
            what = "False alarm" if kind is None else f"Missed {kind[:24]}"
            name = "/".join(Path(result.path or "").parts[-2:])  # the rest is private, and a run may be shared
            title = f"{what}, score {result.score:.3f}\n{pictures.path_ending(name, 28)}"
            margin = abs(np.log(max(result.score, 1e-6) / result.threshold))
            self.kept.append((margin, title, pictures.shrunk_for_picture(image), result))
            self.kept = sorted(self.kept, key=lambda each: -each[0])[:_MAX_MISTAKES]

    def worst(self) -> list[tuple[str, Tensor, Inspection]]:
        return [each[1:] for each in self.kept]
