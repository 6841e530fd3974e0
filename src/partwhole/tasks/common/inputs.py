"""Reading the images that a user passes to a trained model."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.parallel import batched, map_images
from partwhole.data.readers.files import Include, find_images
from partwhole.data.readers.images import UNNAMED
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.tasks.common.batches import batch_size


class Reading(NamedTuple):
    """One preprocessed image, or the error that kept it from being read."""

    path: str | None
    image: Tensor | None
    warning: str | None = None
    error: str | None = None


def gather(images: Source | Iterable[Source], channels: int, include: Include = ()) -> list[Source]:
    """A flat list of single images, from files, folders, batches and nested lists of them."""
    if isinstance(images, str | os.PathLike):
        return list(find_images([images], include))
    if isinstance(images, np.ndarray | Tensor):
        # Three axes are one image if the last could be its channels, or the first matches the model's channels.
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
            image, warning = model.preprocess(source)
        except InputError as error:
            return Reading(path, None, error=str(error).replace(UNNAMED, numbered, 1))
        return Reading(path, image, warning and f"{path or numbered} {warning}.")

    return batched(map_images(read, len(sources)), batch_size(model))  # type: ignore[arg-type]


def read_each(model: Model, sources: Sequence[Source]) -> Iterator[Reading]:
    return itertools.chain.from_iterable(read_batches(model, sources))
