"""Preprocessing whole splits, with warnings about unreadable, unusual and duplicated images."""

from collections import defaultdict

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import LazyImages
from partwhole.data.fingerprints import fingerprints
from partwhole.data.scan import scan_images
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.data.transforms.resize import Shape
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.runtime.display import Display


def prepare_for(model: Model, split: Split, name: str, display: Display) -> Split:
    """A split as a trained model takes it. `name` is for messages."""
    shape = model.config.image_shape
    if isinstance(split.images, LazyImages):
        if model.takes_any_size and len(sizes := scan_images(split).sizes) == 1:
            shape = model.shape_for(*sizes)
    elif (size := tuple(split.images.shape[2:])) != (shape := model.shape_for(size))[1:]:
        display.say("These images of {}×{} are resized to the model's {}×{}.".format(*size, *shape[1:]))
    if not (ready := prepare_splits({name: split}, model.preprocessing, shape, display).get(name)):
        raise InputError(f"None of the {name} images can be read; give other data.")
    return ready


def prepare_splits(
    splits: dict[str, Split], preprocessing: Preprocessing, shape: Shape, display: Display
) -> dict[str, Split]:
    """Preprocess the splits. Unreadable images are left out with a warning, and so is a split that has no other."""
    ready, errors, total = {}, [], sum(map(len, splits.values()))
    with display.counting("Reading the images", total) as advance:
        for name, split in splits.items():
            warnings = _ImageWarnings(split, name)
            readable, failures = preprocessing.prepare(split, shape, advance, warnings.add)
            warnings.show(display)
            errors += failures
            if readable:
                ready[name] = readable
    for error in errors:
        display.warn(str(error))
    if errors:
        display.warn(f"{len(errors):,} of {total:,} images could not be read, and are left out.")
    return ready


def with_training_polarity(
    splits: dict[str, Split], preprocessing: Preprocessing, display: Display
) -> dict[str, Split]:
    """Prepared splits, checked and corrected as `predict` would, once the training images' polarity is known."""
    matched = {}
    for name, split in splits.items():
        warnings = _ImageWarnings(split, name)
        matched[name] = preprocessing.match_polarity(split, warnings.add)
        warnings.show(display)
    return matched


class _ImageWarnings:
    """Collects the warnings about a split's images, to show each kind once."""

    def __init__(self, split: Split, name: str) -> None:
        self.split, self.kind = split, "images" if name == "all" else f"{name} images"
        self.indices = defaultdict[str, list[int]](list)

    def add(self, index: int, warning: str) -> None:
        self.indices[warning].append(index)

    def show(self, display: Display) -> None:
        for warning, (first, *others) in self.indices.items():
            name = self.split.names[first] if self.split.names else f"Image {first}"
            display.warn(f"{name} {warning}. This concerns {1 + len(others):,} of {len(self.split):,} {self.kind}.")


def warn_of_copies(split: Split, name: str, known: Tensor, display: Display) -> None:
    if len(copies := torch.isin(fingerprints(split), known).nonzero()[:, 0]):
        example = image_name(split, copies[0])
        display.warn(
            f"{len(copies):,} of {len(split):,} {name} images, such as {example}, are identical to training images; "
            "such duplicates flatter the score."
        )


def image_name(split: Split, index: Tensor) -> str:
    return split.names[int(index)] if split.names else f"number {int(index)}"
