"""Data that is already in Python: arrays, tensors, lists and PyTorch data sets."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from partwhole.data import rows
from partwhole.data.dataset import DataSet, LazyImages, Split, SplitName, unlabelled
from partwhole.data.readers import arrays
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.readers.python.datasets import OneLabel, class_names, read_dataset, read_stream
from partwhole.data.readers.python.forms import are_pairs, is_unlabelled
from partwhole.data.readers.python.items import as_numpy, as_source, kind_of, read_labels, stacked
from partwhole.data.readers.split_names import exact_split, paired_splits
from partwhole.errors import InputError

LAYOUT = "data from Python"


def read(data: object, splits: tuple[SplitName, ...], labelled: bool = True) -> DataSet:
    given = _by_split(data) if isinstance(data, Mapping) else {"train": data}
    bare = {} if labelled else {split: images for split, images in given.items() if is_unlabelled(images)}
    result = _read_labelled({split: part for split, part in given.items() if split not in bare}, splits)
    notes = list(result.notes)
    found: dict[str, Any] = {split: _read_unlabelled(bare[split], split, notes) for split in splits if split in bare}
    return replace(result, notes=tuple(notes), **found)


def _by_split(data: Mapping[Any, object]) -> dict[str, object]:
    given: dict[str, object] = {}
    paired = paired_splits(str(key) for key in data if str(key).isalpha())
    for key, value in data.items():
        split = exact_split(str(key)) or paired.get(str(key))
        if split is None or split in given:
            raise InputError(
                f"The data's key {key!r} is {'a second name for one' if split else 'not a'} split; use each of "
                "'train', 'validation' and 'test' at most once, or pass a pair (images, labels)."
            )
        if value is not None:
            given[split] = value
    return given


def _read_labelled(given: dict[str, object], splits: tuple[SplitName, ...]) -> DataSet:
    # Splits share their class numbers, so one that names no classes takes another's names.
    shared = next(filter(None, map(class_names, given.values())), ())
    notes: list[str] = []
    found = {
        split: _read_split(given[split], split, class_names(given[split]) or shared, notes)
        for split in splits
        if split in given
    }
    return assemble("", LAYOUT, found, order=shared, notes=notes)


def _read_unlabelled(images: Any, split: SplitName, notes: list[str]) -> Split:
    paired = OneLabel(images) if isinstance(images, Dataset) else (images, [0] * len(images))
    found = _read_split(paired, split, (), notes)
    return unlabelled(found.images, found.names)


def _read_split(data: object, split: SplitName, classes: tuple[str, ...], notes: list[str]) -> Labelled:
    owner = f"The {split} data"
    if type(data) is TensorDataset:  # A subclass may change its items.
        data = data.tensors[:2]
    elif isinstance(data, tuple | list) and are_pairs(data, owner):
        data = tuple(zip(*data, strict=True))
    if isinstance(data, IterableDataset):
        return read_stream(data, owner, classes)
    if isinstance(data, Dataset):
        return read_dataset(data, owner, classes, notes)
    if isinstance(data, tuple | list) and len(data) == 2:
        images, values = (_sequence(part, owner) for part in data)
        arrays.check_counts(owner, len(images), "it", len(values))
        return _with_images(images, read_labels(values, owner, classes), owner)
    if isinstance(data, DataLoader):
        raise InputError(
            f"{owner} is a DataLoader; pass its data set, loader.dataset, since partwhole makes the batches."
        )
    raise InputError(
        f"{owner} is of type {type(data).__name__}; pass a pair (images, labels), a list of (image, label), "
        "a torch.utils.data.Dataset, or a dict of those by split, such as {'train': ..., 'test': ...}."
    )


def _sequence(values: Any, owner: str) -> Any:
    """A tensor or an array of numbers, or else a list."""
    if isinstance(values, list | tuple | range):
        return list(values)
    if not getattr(values, "ndim", 0):
        raise InputError(
            f"{owner} is a pair with a part of type {type(values).__name__}; pass (images, labels) as tensors, arrays "
            "or lists, or pass splits as a dict such as {'train': ..., 'test': ...}."
        )
    if isinstance(values, Tensor):
        return values
    values = np.asarray(values)
    return list(values) if values.dtype.kind in "OSUT" else values


def _with_images(images: Any, labels: arrays.Labels, owner: str) -> Labelled:
    if not isinstance(images, list):
        arrays.check_size(owner, "images", tuple(images.shape), images.dtype.itemsize)
        parts = arrays.slices(len(images), images[0].nbytes)
        return Labelled(rows.spool(arrays.as_images(as_numpy(images[part]), owner) for part in parts), labels)
    images = [as_source(image, owner) for image in images]
    if len(set(map(kind_of, images))) == 1 and kind_of(images[0]):
        return Labelled(rows.spool(stacked(images, owner)), labels)
    names = [str(image) if isinstance(image, str | Path) else f"image {k}" for k, image in enumerate(images)]
    has_paths = any(isinstance(image, str | Path) for image in images)
    return Labelled(LazyImages(images, lambda image: image), labels, names if has_paths else None)
