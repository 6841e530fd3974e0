"""Applying a trained model to users' images."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include, find_images
from partwhole.data.readers.images import UNNAMED
from partwhole.data.readers.labels import names_of
from partwhole.data.transforms.preprocessing import batched, tried
from partwhole.errors import InputError
from partwhole.evaluation.batches import batch_size
from partwhole.evaluation.familiarity import appraised, is_unfamiliar
from partwhole.models import require
from partwhole.models.abilities import Classifies, decisions
from partwhole.models.base import Model
from partwhole.storage import run_folder
from partwhole.storage.run_folder import RunName


@dataclass(frozen=True, kw_only=True)
class Prediction:
    path: str | None  # of the image, if it was a file
    label: str | None = None  # the class with the highest score
    labels: tuple[str, ...] = ()  # every class that is present: just `label`, unless the model is multi-label
    scores: dict[str, float] = field(default_factory=dict)
    reconstruction_error: float | None = None
    unfamiliar: bool | None = None  # whether it is unlike the training images; None if the run cannot tell
    warning: str | None = None
    error: str | None = None  # why it could not be read, in which case it has no label


class Reading(NamedTuple):
    """One image as a model takes it, or why there is none."""

    path: str | None
    image: Tensor | None
    warning: str | None = None
    error: str | None = None


def predict(
    run: RunName | Model, images: Source | Iterable[Source], *, include: Include = (), device: str = "auto"
) -> list[Prediction]:
    """One prediction for each image, in order, after the run's own preprocessing.

    `images` is a file, a folder, a Pillow image or an array, or several of them. An image that cannot be read
    gets a prediction with an `error`, and a warning. `run` may be a model that is already loaded. For a grey model,
    (3, height, width) is three images.
    """
    model = run if isinstance(run, Model) else run_folder.load(run, device=device)
    predictions = list(predict_each(model, gather(images, model.config.image_shape[0], include)))
    for prediction in predictions:
        if problem := prediction.error or prediction.warning:
            warnings.warn(problem, stacklevel=2)
    return predictions


def gather(images: Source | Iterable[Source], channels: int, include: Include = ()) -> list[Source]:
    if isinstance(images, str | os.PathLike):
        return list(find_images([images], include))
    if isinstance(images, np.ndarray | Tensor):
        # Three axes are one image if the last can be its channels, or the first is as long as the model's.
        is_batch = images.ndim == 4 or (images.ndim == 3 and images.shape[2] > 4 and len(images) != channels)
        return list(images) if is_batch else [images]
    if isinstance(images, Image.Image):
        return [images]
    if not isinstance(images, Iterable) or isinstance(images, bytes):
        raise InputError(f"A {type(images).__name__} is not an image; give paths, Pillow images or arrays.")
    return [source for item in images for source in gather(item, channels, include)]


def read_batches(model: Model, sources: Sequence[Source]) -> Iterator[list[Reading]]:
    def read(index: int) -> Reading:
        source, numbered = sources[index], f"Image {index}"
        path = str(source) if isinstance(source, str | Path) else None
        try:
            image, oddity = model.read_stranger(source)
        except InputError as error:
            return Reading(path, None, error=str(error).replace(UNNAMED, numbered, 1))
        return Reading(path, image, oddity and f"{path or numbered} {oddity}.")

    return batched(tried(read, len(sources)), batch_size(model))  # type: ignore[arg-type]


def predict_each(model: Model, sources: Sequence[Source]) -> Iterator[Prediction]:
    require(model, Classifies)
    assert isinstance(model, Classifies)
    for readings in read_batches(model, sources):
        images = [reading.image for reading in readings if reading.image is not None]
        answers = zip(*(appraised(model, torch.stack(images)) if images else ((), ())), strict=True)
        for path, image, warning, error in readings:
            if image is None:
                yield Prediction(path=path, error=error)
                continue
            scores, misfit = next(answers)
            yield Prediction(
                path=path,
                label=model.classes[int(scores.argmax())],
                labels=tuple(names_of(decisions(scores[None], model.multi_label)[0], model.classes)),
                scores=dict(zip(model.classes, scores.tolist(), strict=True)),
                reconstruction_error=misfit,
                unfamiliar=is_unfamiliar(model, image, scores, misfit),
                warning=warning,
            )
