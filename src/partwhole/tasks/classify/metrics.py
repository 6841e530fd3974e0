"""A classifier's metrics."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.models.abilities import THRESHOLD, ReportsActivations, decisions
from partwhole.models.base import Model
from partwhole.tasks.common.batches import batches

_BINS = 10
_MAX_CONFUSION_CLASSES = 1000
_MIN_ALIVE_STD = 0.01


@torch.no_grad()
def score(model: Model, split: Split, advance: Callable[[int], object] = int) -> tuple[Tensor, float]:
    """The scores (count, classes), and the mean loss."""
    scores, loss = [], 0.0
    with model.evaluating():
        for images, labels in batches(model, split):
            terms, outputs = model.training_step(images, labels, 1.0)
            assert outputs is not None
            loss += len(labels) * float(sum(terms.values()))
            scores.append(outputs.float().cpu())
            advance(len(labels))
    return torch.cat(scores), loss / len(split)


def are_right(scores: Tensor, labels: Tensor) -> Tensor:
    """bool (count,): whether each prediction is correct. With several labels, every one of them has to be."""
    return (decisions(scores, labels.ndim == 2) == labels).view(len(labels), -1).all(1)


def accuracies(scores: Tensor, labels: Tensor) -> dict[str, float]:
    """Balanced accuracy is the mean recall of the classes that occur.

    With several labels, each class counts its recall and its specificity equally.
    """
    right = are_right(scores, labels).double()
    if labels.ndim == 1:
        recalls = labels.bincount(right) / labels.bincount()
    else:
        agree = (scores > THRESHOLD) == labels
        recalls = torch.stack([(agree & side).sum(0).double() / side.sum(0) for side in (labels, ~labels)]).nanmean(0)
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(recalls.nanmean())}


def top_k_accuracy(scores: Tensor, labels: Tensor) -> float | None:
    """Of the images that have any label in the mask (count, classes), the share whose k labels score highest."""
    if not (has_label := labels.any(1)).any():
        return None
    scores, labels = scores[has_label], labels[has_label]
    lowest_present = scores.masked_fill(~labels, torch.inf).amin(1)
    return float((lowest_present > scores.masked_fill(labels, -torch.inf).amax(1)).double().mean())


def report(scores: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """All metrics as JSON values. One that is undefined for these images is None."""
    from sklearn.metrics import roc_auc_score  # slow to import, and training does without it

    multi_label, chosen = labels.ndim == 2, decisions(scores, labels.ndim == 2)
    # With two classes, the difference of the scores ranks the images better than either score alone.
    evidence = scores - scores.flip(1) if len(classes) == 2 and not multi_label else scores
    per_class = {}
    for index, name in enumerate(classes):
        true, predicted = (column[:, index] if multi_label else column == index for column in (labels, chosen))
        images, hits = int(true.sum()), int((true & predicted).sum())
        per_class[name] = {
            "images": images,
            "precision": hits / int(predicted.sum()) if predicted.any() else None,
            "recall": hits / images if images else None,
            "auroc": float(roc_auc_score(true, evidence[:, index])) if 0 < images < len(labels) else None,
        }
    areas = [row["auroc"] for row in per_class.values() if row["auroc"] is not None]

    confusion = None
    if not multi_label and len(classes) <= _MAX_CONFUSION_CLASSES:
        confusion = (labels * len(classes) + chosen).bincount(minlength=len(classes) ** 2).view(len(classes), -1)
    claims = (scores.flatten(), labels.flatten()) if multi_label else (scores.amax(1), chosen == labels)
    return {
        **accuracies(scores, labels),
        "top_k_accuracy": top_k_accuracy(scores, labels) if multi_label else None,
        "auroc": sum(areas) / len(areas) if areas else None,
        **_calibration(*claims),
        "per_class": per_class,
        "confusion": None if confusion is None else confusion.tolist(),
    }


def majority_accuracy(split: Split) -> float:
    """The accuracy of always predicting the commonest label, or the commonest set of labels."""
    return int(split.labels.unique(dim=0, return_counts=True)[1].max()) / len(split)


@torch.no_grad()
def capsule_activity(model: Model, split: Split) -> dict[str, Any]:
    """Each layer's fraction of live capsules, whose presence varies over the images, and the mean iterations."""
    assert isinstance(model, ReportsActivations)
    found = [model.activation_stats(few) for images, _ in batches(model, split) for few in images.split(16)]
    layers = (torch.cat(layer).float() for layer in zip(*(each.presences for each in found), strict=True))
    used = [each.iterations for each in found if each.iterations is not None]
    return {
        "alive": [float((layer.std(0, correction=0) > _MIN_ALIVE_STD).float().mean()) for layer in layers],
        "iterations": float(torch.cat(used).float().mean()) if used else None,
    }


def mistakes(scores: Tensor, labels: Tensor) -> Tensor:
    """The indices of the wrong answers, by how much the scores favour them."""
    if labels.ndim == 2:
        error_margins = (THRESHOLD - scores).where(labels, scores - THRESHOLD).amax(1)
    else:
        is_true = functional.one_hot(labels, scores.shape[1]).bool()
        error_margins = scores.masked_fill(is_true, 0).amax(1) - scores[is_true]
    order = error_margins.argsort(descending=True, stable=True)
    return order[~are_right(scores, labels)[order]]


def _calibration(scores: Tensor, is_correct: Tensor) -> dict[str, Any]:
    """The expected calibration error (Naeini et al. 2015) of scores read as probabilities, and its bins."""
    places = (scores * _BINS).long().clamp(0, _BINS - 1)
    bins = [
        {
            "count": int(inside.sum()),
            "score": float(scores[inside].mean()),
            "right": float(is_correct[inside].double().mean()),
        }
        for inside in (places == place for place in places.unique())
    ]
    error = sum(row["count"] * abs(row["score"] - row["right"]) for row in bins) / len(scores)
    return {"calibration_error": error, "calibration": bins}
