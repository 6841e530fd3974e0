"""Finding the images on which a run is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.nn import functional

from partwhole.data import DataSet, Split, open_data
from partwhole.data.dataset import SPLITS, even_sample
from partwhole.data.readers.files import Include
from partwhole.data.readers.labels import class_key
from partwhole.errors import InputError
from partwhole.evaluation.preparation import ready_for
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.storage import run_folder
from partwhole.storage.run_config import RunConfig


@dataclass(frozen=True)
class Chosen:
    found: DataSet
    name: str
    split: Split  # with labels that index the model's classes, if it learned from labels
    train: Split | None  # if it was read, and is not `split`
    others: Mapping[str, Split]  # to score beside it


def choose(
    config: RunConfig, run: str, model: Model, data: object, split: str | None, include: Include, *, alone: bool
) -> Chosen:
    """With `alone`, no other split is read unless it must be. `run` names the model in messages."""
    found, name, splits = _splits(config, run, data, split, include, model.needs_labels, alone)
    scored = _relabelled(splits[name], found, model, run) if model.needs_labels else splits[name]
    train = None if name in ("all", "train") else splits.get("train")
    return Chosen(found, name, scored, train, found.others if split is None else {})


def default_split(run: str, model: Model, most: int, display: Display) -> tuple[str, Split]:
    """The name of the split that `evaluate` would score, and at most so many of its images, ready for the model."""
    chosen = choose(run_folder.read_config(run), run, model, None, None, (), alone=True)
    some = chosen.split.take(indices := even_sample(chosen.split, most).sort().values)
    names = some.names or [f"Image {index}" for index in indices.tolist()]
    return chosen.name, ready_for(model, replace(some, names=names), chosen.name, display)


def _splits(
    config: RunConfig, run: str, data: object, split: str | None, include: Include, labelled: bool, alone: bool
) -> tuple[DataSet, str, dict[str, Split]]:
    """The data, the name of the split to score, and the splits that were read: with `alone`, perhaps just that."""
    training = config.training
    if labelled and split not in (None, *SPLITS):
        raise InputError(f"There is no split {split!r}; choose one of {', '.join(SPLITS)}.")
    if data is None:
        if training is None or not training.data:
            raise InputError(f"{run} does not record any training data; name the data to evaluate on.")
        data = training.data
    if not include and training and isinstance(data, str | Path):
        include = training.include if Path(data).expanduser().resolve() == Path(training.data) else ()

    is_tried = alone and split in (None, "test")
    if is_tried and (found := open_data(data, ("test",), include=include, labelled=labelled)).test:
        return found, "test", found.splits
    found = open_data(data, SPLITS[:2] if labelled else SPLITS, include=include, labelled=labelled)
    splits = {**found.splits, **found.others}
    name = split or ("test" if found.test else "validation")
    if training and training.data and found.source == training.data:
        if training.validation and found.train and name in SPLITS[:2]:
            if training.images not in (None, len(found.train)):
                raise InputError(
                    f"{found.source} had {training.images:,} images in training and now has {len(found.train):,}, so "
                    "those that were held out cannot be found; give other images to score, or train again."
                )
            splits["train"], splits["validation"] = training.divided(found.train, config.seed or 0)
    elif split is None and found.train and name not in splits:
        return found, "all", {"all": found.train}
    if not splits.get(name):
        raise InputError(
            f"{found.source or 'The data'} has no {split or 'test or validation'} split; give other images to "
            f"score, or ask for the split {' or '.join(repr(name) for name, split in splits.items() if split)}."
        )
    return found, name, splits


def _relabelled(split: Split, found: DataSet, model: Model, run: str) -> Split:
    """With labels that index the model's classes, matched by name."""
    owner = found.source or "The data"
    if split.is_multi_label and not model.multi_label:
        raise InputError(f"{owner} has several labels for an image, and {run} gives one; give one label each.")
    places = {class_key(name): place for place, name in enumerate(model.classes)}
    to_model = torch.tensor([places.get(class_key(name), -1) for name in found.classes], dtype=torch.long)
    used = split.counts(len(found.classes)) > 0
    if len(unknown := (used & (to_model < 0)).nonzero()):
        raise InputError(
            f"{owner} has the class {found.classes[int(unknown[0])]!r}, and {run} knows only names such as "
            f"{model.classes[0]!r}; give data with the same class names, such as the set that it was trained on."
        )
    if not model.multi_label:
        return Split(split.images, to_model[split.labels], split.names)
    mask = split.labels if split.is_multi_label else functional.one_hot(split.labels, len(found.classes)).bool()
    labels = mask.new_zeros(len(split), len(model.classes)).index_copy_(1, to_model[used], mask[:, used])
    return Split(split.images, labels, split.names)
