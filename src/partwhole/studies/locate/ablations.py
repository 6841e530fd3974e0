"""A trained pose model with one of its stages taken out."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.geometry import Frame
from partwhole.models.pose import Pose
from partwhole.studies.locate.scoring import (
    MIN_SCORE,
    Find,
    Finder,
    Scene,
    best_threshold,
    pose_finder,
    scores_at,
    without_overlaps,
)

_WINDOW_STEP, _WINDOW_ANGLES = 0.25, 8  # the step is a share of the object's side
_WINDOWS_AT_ONCE = 512


def ablate(model: Pose, validation: Sequence[Scene], test: Sequence[Scene], metric: str) -> dict[str, float]:
    """Each variant's `metric`, at its own best threshold on the validation scenes. Nothing is trained again."""
    finders = {
        "Whole model": pose_finder(model),
        "Without agreement in the score": _variant(model, agreement_weight=0),
        "Without EM routing": _variant(model, iterations=0),
        "Without the verifier and the classifier": _variant(model, refinements=0),
        "Without those or EM routing": _variant(model, iterations=0, refinements=0),
        "Without voting: the verifier in a sliding window": _sliding_window(model),
    }
    results = {}
    for name, finder in finders.items():
        threshold = best_threshold(model, finder, validation, metric)
        results[name] = scores_at(model, [finder(each.image) for each in test], test, threshold)[metric] or 0.0
    return results


def _variant(model: Pose, **changes: Any) -> Finder:
    variant = copy.deepcopy(model)
    variant.config = variant.detector.config = dataclasses.replace(model.config, **changes)
    return pose_finder(variant)


def _sliding_window(model: Pose) -> Finder:
    """The verifier starts from every frame of a grid, which is about twenty times as many as routing proposes."""
    config, verifier = model.config, model.detector.verifier
    size, side = config.object_size, max(map(max, config.box_sizes))

    @torch.no_grad()
    def find(image: Tensor) -> list[Find]:
        images = functional.interpolate(image[None], scale_factor=size / side, mode="bilinear", antialias=True)
        x, y = (torch.arange(_WINDOW_STEP * size / 2, length, _WINDOW_STEP * size) for length in images.shape[:1:-1])
        grid = torch.cartesian_prod(x, y, torch.arange(0, 360, 360 / _WINDOW_ANGLES), torch.zeros(1))
        images, finds = images.to(model.device), list[Find]()
        for frames in grid.to(model.device).split(_WINDOWS_AT_ONCE):
            scores = labels = frames[:, 0]
            for _ in range(config.refinements + 1):  # one more, as the grid is coarser than routing
                if len(frames):
                    logits, frames, _ = verifier(verifier.crops(images, frames[None]), frames)
                    scores, labels = logits.softmax(1)[:, : config.num_classes].max(1)
                    frames, scores, labels = (each[scores > MIN_SCORE] for each in (frames, scores, labels))
            if len(frames) and (named := model.detector.class_logits(images, frames[None])) is not None:
                labels = named[0].argmax(1)
            for (right, down, angle, _), label, score in zip(
                frames.tolist(), labels.tolist(), scores.tolist(), strict=True
            ):
                finds.append(Find(model.classes[label], Frame(right * side / size, down * side / size, angle), score))
        return without_overlaps(finds, 0.5 * side)

    return find
