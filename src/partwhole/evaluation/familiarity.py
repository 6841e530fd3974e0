"""Telling whether an image is like those that a classifier learned from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import sample
from partwhole.evaluation.batches import batches
from partwhole.models.abilities import Appraises, Classifies
from partwhole.models.base import Familiar, Model

FAMILIAR_SAMPLE, _ENOUGH_HELD_OUT = 512, 100


def appraised(model: Classifies, images: Tensor) -> tuple[Tensor, Sequence[float | None]]:
    """The scores, and each image's reconstruction error if the model has a decoder."""
    if not isinstance(model, Appraises):
        return model.classify(images), [None] * len(images)
    scores, errors = model.appraise(images)
    return scores, errors.tolist()


def is_unfamiliar(model: Model, image: Tensor, scores: Tensor, error: float | None) -> bool | None:
    """None if the model has no bounds to go by."""
    is_outside = None if model.familiar is None else model.familiar.excludes(float(scores.max()), error)
    return model.preprocessing.is_blank(image) or is_outside


def familiar_bounds(model: Model, train: Split, validation: Split | None) -> Familiar | None:
    """From held-out images, helped by training ones where those are few. Each bound lets about 99% through."""
    if not isinstance(model, Classifies):
        return None
    held = [] if validation is None else [validation]
    splits = held if len(validation or ()) >= _ENOUGH_HELD_OUT else [*held, train]
    found = [
        appraised(model, images) for split in splits for images, _ in batches(model, sample(split, FAMILIAR_SAMPLE))
    ]
    scores = torch.cat([each for each, _ in found]).float()
    errors = torch.tensor([error for _, some in found for error in some if error is not None])
    # The model fits its training images better than any others, so bounds from those need room.
    room = 1.1 if splits is held else 1.5
    return Familiar(
        least_score=round(float(scores.amax(1).quantile(0.01)) / room, 4),
        most_error=float(f"{float(errors.quantile(0.99)) * room:.4g}") if len(errors) else None,
    )
