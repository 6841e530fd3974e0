"""Making images ready for a model, and saying what is wrong with them."""

from collections import defaultdict

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import Loose
from partwhole.data.fingerprints import fingerprints
from partwhole.data.scan import survey
from partwhole.data.transforms.preprocessing import Preprocessing, Shape
from partwhole.errors import InputError
from partwhole.models.abilities import Settles
from partwhole.models.base import Model
from partwhole.runtime.display import Display


def ready_for(model: Model, split: Split, name: str, display: Display) -> Split:
    shape = model.config.image_shape
    if isinstance(split.images, Loose):
        if model.takes_any_size and len(sizes := survey(split).sizes) == 1:
            shape = model.shape_for(*sizes)
    elif (size := tuple(split.images.shape[2:])) != (shape := model.shape_for(size))[1:]:
        is_scored_on_masks = split.masks and isinstance(model, Settles)
        if is_scored_on_masks and ("hidden" in split.masks or size[0] * shape[2] != size[1] * shape[1]):
            raise InputError(
                "The {} masks are {}×{}, and would not fit the model's {}×{}; train on images of their size.".format(
                    name, *size, *shape[1:]
                )
            )
        display.say("These images of {}×{} are resized to the model's {}×{}.".format(*size, *shape[1:]))
    if not (ready := prepared({name: split}, model.preprocessing, shape, display).get(name)):
        raise InputError(f"None of the {name} images can be read; give other data.")
    return ready


def prepared(
    splits: dict[str, Split], preprocessing: Preprocessing, shape: Shape, display: Display
) -> dict[str, Split]:
    """Those of `splits` that have a readable image. Each other image is named, and so are odd ones."""
    ready, errors, total = {}, [], sum(map(len, splits.values()))
    with display.counting("Reading the images", total) as advance:
        for name, split in splits.items():
            oddities = _Oddities(split, name)
            readable, failures = preprocessing.prepare(split, shape, advance, oddities.add)
            oddities.show(display)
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
        oddities = _Oddities(split, name)
        matched[name] = preprocessing.matched(split, oddities.add)
        oddities.show(display)
    return matched


class _Oddities:
    """Collects what is odd about a split's images, to give one warning for each kind."""

    def __init__(self, split: Split, name: str) -> None:
        self.split, self.kind = split, "images" if name == "all" else f"{name} images"
        self.indices = defaultdict[str, list[int]](list)

    def add(self, index: int, oddity: str) -> None:
        self.indices[oddity].append(index)

    def show(self, display: Display) -> None:
        for oddity, (first, *others) in self.indices.items():
            name = self.split.names[first] if self.split.names else f"Image {first}"
            display.warn(f"{name} {oddity}. This concerns {1 + len(others):,} of {len(self.split):,} {self.kind}.")


def warn_of_copies(split: Split, name: str, known: Tensor, display: Display) -> None:
    if len(copies := torch.isin(fingerprints(split), known).nonzero()[:, 0]):
        example = _name(split, copies[0])
        display.warn(
            f"{len(copies):,} of {len(split):,} {name} images, such as {example}, are identical to training images; "
            "such duplicates flatter the score."
        )


def warn_of_conflicts(train: Split, known: Tensor, display: Display) -> None:
    """`known` are the fingerprints of `train`."""
    known, order = known.sort(stable=True)
    labels = train.labels[order].reshape(len(train), -1)
    if len(places := ((known[1:] == known[:-1]) & (labels[1:] != labels[:-1]).any(1)).nonzero()[:, 0]):
        first, second = (_name(train, order[places[0] + step]) for step in (0, 1))
        display.warn(
            f"Some training images are the same but have different labels: {len(places):,}, such as {first} and "
            f"{second}; keep the right one of each."
        )


def _name(split: Split, index: Tensor) -> str:
    return split.names[int(index)] if split.names else f"number {int(index)}"
