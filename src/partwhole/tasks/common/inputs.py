"""Reading the images that a user passes to a trained model."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from partwhole.models.abilities import ReadsScenes
from partwhole.models.base import Model
from partwhole.tasks.common.batches import batch_size

Read = Callable[[Source], tuple[Tensor, str | None]]  # gives an image and a warning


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
    readings = map_images(lambda index: _reading(model.preprocess, sources[index], index), len(sources))
    return batched(readings, batch_size(model))  # type: ignore[arg-type]


def read_each(model: Model, sources: Sequence[Source]) -> Iterator[Reading]:
    """Whole scenes, for a model that reads those."""
    if isinstance(model, ReadsScenes):
        return read_in_turn(model.read_scene, sources)
    return itertools.chain.from_iterable(read_batches(model, sources))


def read_in_turn(read: Read, sources: Sequence[Source]) -> Iterator[Reading]:
    """Without reading ahead, since images at their full size may be large."""
    return (_reading(read, source, index) for index, source in enumerate(sources))


def _reading(read: Read, source: Source, index: int) -> Reading:
    path, numbered = str(source) if isinstance(source, str | Path) else None, f"Image {index}"
    try:
        image, warning = read(source)
    except InputError as error:
        return Reading(path, None, error=str(error).replace(UNNAMED, numbered, 1))
    return Reading(path, image, warning and f"{path or numbered} {warning}.")
