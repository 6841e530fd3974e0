"""Classifying a user's images with a trained model."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.data.readers.labels import names_of
from partwhole.models.abilities import decisions
from partwhole.models.base import Model
from partwhole.storage import run_folder
from partwhole.storage.run_folder import RunName
from partwhole.tasks import require_task
from partwhole.tasks.classify.defects import DefectRule
from partwhole.tasks.classify.ood import is_unfamiliar, scores_and_errors
from partwhole.tasks.common.inputs import gather, read_batches


@dataclass(frozen=True, kw_only=True)
class Prediction:
    path: str | None  # of the image, if it was a file
    label: str | None = None  # the class with the highest score
    labels: tuple[str, ...] = ()  # every class that is present: just `label`, unless the model is multi-label
    scores: dict[str, float] = field(default_factory=dict)
    reconstruction_error: float | None = None
    unfamiliar: bool | None = None  # whether it is unlike the training images; None if the run cannot tell
    defect_score: float | None = None  # from 0 to 1, higher is worse; None unless `good` or `threshold` is given
    defective: bool | None = None  # whether that is over the threshold
    warning: str | None = None
    error: str | None = None  # why it could not be read, in which case it has no label


def predict(
    run: RunName | Model,
    images: Source | Iterable[Source],
    *,
    include: Include = (),
    good: str | None = None,
    threshold: float | None = None,
    device: str = "auto",
) -> list[Prediction]:
    """One prediction for each image, in order, after the run's own preprocessing.

    `images` is a file, a folder, a Pillow image or an array, or several of them. An image that cannot be read
    gets a prediction with an `error`, and a warning. `run` may be a model that is already loaded. For a grey model,
    (3, height, width) is three images.
    `good` names the class of good pieces, and an image whose defect score is over `threshold` is `defective`.
    """
    model = run_folder.for_inference(run, device)
    predictions = list(predict_each(model, gather(images, model.config.image_shape[0], include), good, threshold))
    for prediction in predictions:
        if problem := prediction.error or prediction.warning:
            warnings.warn(problem, stacklevel=2)
    return predictions


def predict_each(
    model: Model, sources: Sequence[Source], good: str | None = None, threshold: float | None = None
) -> Iterator[Prediction]:
    """Checks its arguments at once, so that a command prints no header before it fails."""
    require_task(model, "classify")
    return _predictions(model, sources, DefectRule.of(model, good, threshold))


def _predictions(model: Model, sources: Sequence[Source], rule: DefectRule | None) -> Iterator[Prediction]:
    for readings in read_batches(model, sources):
        images = [reading.image for reading in readings if reading.image is not None]
        # A model that takes any size may read each image at its own.
        batches = (torch.stack(list(group)) for _, group in itertools.groupby(images, lambda image: image.shape))
        answers = (answer for batch in batches for answer in zip(*scores_and_errors(model, batch), strict=True))
        for path, image, warning, error in readings:
            if image is None:
                yield Prediction(path=path, error=error)
                continue
            scores, reconstruction_error = next(answers)
            defect_score = float(rule.defect_scores(scores)) if rule else None
            yield Prediction(
                path=path,
                label=model.classes[int(scores.argmax())],
                labels=tuple(names_of(decisions(scores[None], model.multi_label)[0], model.classes)),
                scores=dict(zip(model.classes, scores.tolist(), strict=True)),
                reconstruction_error=reconstruction_error,
                unfamiliar=is_unfamiliar(model, image, scores, reconstruction_error),
                defect_score=defect_score,
                defective=defect_score > rule.threshold if rule and defect_score is not None else None,
                warning=warning,
            )
