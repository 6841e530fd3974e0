"""Checking a data set's labels, and matching them to a trained classifier's."""

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import DataSet, Split
from partwhole.data.readers.labels import class_key
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.tasks.common.preparation import image_name

_MAX_BALANCED_RATIO = 1.25  # of the largest class to the smallest


def check_classes(dataset: DataSet) -> None:
    """A classifier needs at least two classes, and a training image of each."""
    assert dataset.train is not None
    source, classes = dataset.source or "The data", dataset.classes
    counts = dataset.train.counts(len(classes)).tolist()
    if len(present := [name for name, count in zip(classes, counts, strict=True) if count]) == 1:
        raise InputError(
            f"{source} has only one class, {present[0]!r}, to train on, and a classifier needs at least two; to find "
            "defects from good images alone, use --model inspector, or else add training images of another class, "
            "with a folder or a label of their own."
        )
    if 0 in counts:
        raise InputError(
            f"{source} has no training image of the class {classes[counts.index(0)]!r}; add some, or give the "
            "class the same name in every split, or remove it."
        )


def is_imbalanced(split: Split) -> bool:
    """Whether plain accuracy would hide poor results on the rarer classes."""
    counts = split.labels.unique(dim=0, return_counts=True)[1]
    return split.is_multi_label or bool(counts.max() > _MAX_BALANCED_RATIO * counts.min())


def warn_of_conflicts(train: Split, known: Tensor, display: Display) -> None:
    """Warn of identical images with different labels. `known` holds the fingerprints of `train`."""
    known, order = known.sort(stable=True)
    labels = train.labels[order].reshape(len(train), -1)
    if len(places := ((known[1:] == known[:-1]) & (labels[1:] != labels[:-1]).any(1)).nonzero()[:, 0]):
        first, second = (image_name(train, order[places[0] + step]) for step in (0, 1))
        display.warn(
            f"Some training images are the same but have different labels: {len(places):,}, such as {first} and "
            f"{second}; keep the right one of each."
        )


def relabelled(split: Split, dataset: DataSet, model: Model, run: str) -> Split:
    """The split with labels that index the model's classes, matched by name."""
    source = dataset.source or "The data"
    if split.is_multi_label and not model.multi_label:
        raise InputError(f"{source} has several labels for an image, and {run} gives one; give one label each.")
    indices = {class_key(name): index for index, name in enumerate(model.classes)}
    to_model = torch.tensor([indices.get(class_key(name), -1) for name in dataset.classes], dtype=torch.long)
    used = split.counts(len(dataset.classes)) > 0
    if len(unknown := (used & (to_model < 0)).nonzero()):
        raise InputError(
            f"{source} has the class {dataset.classes[int(unknown[0])]!r}, and {run} knows only names such as "
            f"{model.classes[0]!r}; give data with the same class names, such as the set that it was trained on."
        )
    if not model.multi_label:
        return Split(split.images, to_model[split.labels], split.names)
    mask = split.labels if split.is_multi_label else functional.one_hot(split.labels, len(dataset.classes)).bool()
    labels = mask.new_zeros(len(split), len(model.classes)).index_copy_(1, to_model[used], mask[:, used])
    return Split(split.images, labels, split.names)
