"""How good a classifier's scores are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.abilities import THRESHOLD, decisions

_BINS = 10
_MOST_CONFUSED_CLASSES = 1000


def are_right(scores: Tensor, labels: Tensor) -> Tensor:
    """(count,). With several labels, all of them must be."""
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


def report(scores: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Everything, as plain values. What the images leave undefined is None."""
    from sklearn.metrics import roc_auc_score  # slow to import, and training does without it

    multi_label, chosen = labels.ndim == 2, decisions(scores, labels.ndim == 2)
    # Of two classes, the other one's length says as much as a class's own.
    evidence = scores - scores.flip(1) if len(classes) == 2 and not multi_label else scores
    per_class = {}
    for index, name in enumerate(classes):
        true, said = (column[:, index] if multi_label else column == index for column in (labels, chosen))
        images, hits = int(true.sum()), int((true & said).sum())
        per_class[name] = {
            "images": images,
            "precision": hits / int(said.sum()) if said.any() else None,
            "recall": hits / images if images else None,
            "auroc": float(roc_auc_score(true, evidence[:, index])) if 0 < images < len(labels) else None,
        }
    areas = [row["auroc"] for row in per_class.values() if row["auroc"] is not None]

    confusion = None
    if not multi_label and len(classes) <= _MOST_CONFUSED_CLASSES:
        confusion = (labels * len(classes) + chosen).bincount(minlength=len(classes) ** 2).view(len(classes), -1)
    claims = (scores.flatten(), labels.flatten()) if multi_label else (scores.amax(1), chosen == labels)
    return {
        **accuracies(scores, labels),
        "auroc": sum(areas) / len(areas) if areas else None,
        **_calibration(*claims),
        "per_class": per_class,
        "confusion": None if confusion is None else confusion.tolist(),
    }


def mistakes(scores: Tensor, labels: Tensor) -> Tensor:
    """The indices of the wrong answers, by how much the scores favour them."""
    if labels.ndim == 2:
        wrongness = (THRESHOLD - scores).where(labels, scores - THRESHOLD).amax(1)
    else:
        is_true = functional.one_hot(labels, scores.shape[1]).bool()
        wrongness = scores.masked_fill(is_true, 0).amax(1) - scores[is_true]
    order = wrongness.argsort(descending=True, stable=True)
    return order[~are_right(scores, labels)[order]]


def _calibration(scores: Tensor, came_true: Tensor) -> dict[str, Any]:
    """The expected calibration error (Naeini et al. 2015) of scores read as probabilities, and its bins."""
    places = (scores * _BINS).long().clamp(0, _BINS - 1)
    bins = [
        {
            "count": int(inside.sum()),
            "score": float(scores[inside].mean()),
            "right": float(came_true[inside].double().mean()),
        }
        for inside in (places == place for place in places.unique())
    ]
    error = sum(row["count"] * abs(row["score"] - row["right"]) for row in bins) / len(scores)
    return {"calibration_error": error, "calibration": bins}
