"""Out-of-distribution detection: whether an image is unlike those that a classifier was trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import sample
from partwhole.models.abilities import Classifies, ReportsReconstructionError
from partwhole.models.base import Model
from partwhole.models.classifier import OodThresholds
from partwhole.tasks.common.batches import batches

CALIBRATION_IMAGES = 512
_MIN_VALIDATION_IMAGES = 100


def scores_and_errors(model: Model, images: Tensor) -> tuple[Tensor, Sequence[float | None]]:
    """The class scores, and each image's reconstruction error if the model has a decoder."""
    if isinstance(model, ReportsReconstructionError):
        scores, errors = model.classify_with_error(images)
        return scores, errors.tolist()
    assert isinstance(model, Classifies)
    return model.classify(images), [None] * len(images)


def is_unfamiliar(model: Model, image: Tensor, scores: Tensor, error: float | None) -> bool | None:
    """None if the model has no thresholds."""
    thresholds = OodThresholds.of(model)
    if model.preprocessing.is_blank(image):
        return True
    return None if thresholds is None else thresholds.excludes(float(scores.max()), error)


def calibrate(model: Model, train: Split, validation: Split | None) -> OodThresholds:
    """Thresholds that each accept about 99% of the validation images, and of training images if those are few."""
    held_out = [] if validation is None else [validation]
    splits = held_out if len(validation or ()) >= _MIN_VALIDATION_IMAGES else [*held_out, train]
    results = [
        scores_and_errors(model, images)
        for split in splits
        for images, _ in batches(model, sample(split, CALIBRATION_IMAGES))
    ]
    scores = torch.cat([scores for scores, _ in results]).float()
    errors = torch.tensor([error for _, errors in results for error in errors if error is not None])
    # The model fits its training images better than any others, so thresholds from those need a wider margin.
    margin = 1.1 if splits is held_out else 1.5
    return OodThresholds(
        min_score=round(float(scores.amax(1).quantile(0.01)) / margin, 4),
        max_error=float(f"{float(errors.quantile(0.99)) * margin:.4g}") if len(errors) else None,
    )
