"""PyTorch data sets."""

import itertools
import threading
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from partwhole.data import rows
from partwhole.data.dataset import LazyImages, Source
from partwhole.data.readers.files import short_list
from partwhole.data.readers.images import MAX_PIXELS
from partwhole.data.readers.labels import Labelled, class_key
from partwhole.data.readers.python.items import IMAGE_KEYS, as_numpy, images_of, kind_of, read_labels, stacked, unpack
from partwhole.errors import InputError

MAX_COPIED_BYTES = 4 * 2**30  # a larger Dataset is read again when it is needed, and not copied to disk
DECODE_ERRORS = (OSError, SyntaxError, Image.DecompressionBombError)  # what Pillow raises for a bad file


def class_names(data: object) -> tuple[str, ...]:
    """A data set's names for its class numbers, if they tell all of them apart."""
    names = getattr(data, "classes", None)
    if isinstance(names, list | tuple | np.ndarray) and all(isinstance(name, str) for name in names):
        return tuple(map(str, names)) if len(set(map(class_key, names))) == len(names) else ()
    parts = [data.dataset] if isinstance(data, Subset) else data.datasets if isinstance(data, ConcatDataset) else []
    found = set(filter(None, map(class_names, parts)))
    if len(found) > 1:
        raise InputError("The parts of the ConcatDataset number their classes differently; give them the same classes.")
    return next(iter(found), ())


def read_stream(data: IterableDataset[Any], owner: str, classes: tuple[str, ...]) -> Labelled:
    labels: list[Any] = []
    images = rows.spool(stacked(images_of(data, labels, owner), owner))
    return Labelled(images, read_labels(labels, owner, classes))


def read_dataset(data: Dataset[Any], owner: str, classes: tuple[str, ...], notes: list[str]) -> Labelled:
    """Read every item for its label. Arrays of one shape and dtype are kept; other images are fetched again later."""
    if not isinstance(data, Sized):
        raise InputError(f"{owner} is a Dataset without a length; give it __len__, or make it an IterableDataset.")
    count, lock = len(data), threading.Lock()
    keys, labels, failures = list[int](), list[Any](), list[str]()

    def items() -> Iterator[Any]:
        for key in range(count):
            try:
                item = data[key]
            except DECODE_ERRORS as error:
                failures.append(f"item {key} ({error})")
            else:
                keys.append(key)
                yield item

    def fetch(key: int) -> Source:
        try:
            with lock:  # Several threads call this, and items may share an open file or a buffer.
                image = unpack(data[key], owner)[0]
                if isinstance(image, Image.Image) and image.width * image.height <= MAX_PIXELS:
                    image.load()
                return as_numpy(image).copy() if isinstance(image, Tensor | np.ndarray) else image
        except DECODE_ERRORS as error:
            raise InputError(f"{owner} cannot give item {key} ({error}); check its file or replace it.") from error

    kept: Tensor | rows.DiskArray | None = None
    for run, (kind, images) in enumerate(itertools.groupby(images_of(items(), labels, owner), kind_of)):
        is_kept = not run and kind and kind.nbytes * count <= MAX_COPIED_BYTES
        kept = rows.spool(stacked(images, owner)) if is_kept else None
    if failures and not keys:
        raise InputError(f"{owner} has no item that can be read, starting with {failures[0]}; check its files.")
    if failures:
        notes.append(
            f"{owner} has items that cannot be read, which are left out: {len(failures):,}, {short_list(failures)}."
        )
    names = [f"item {key}" for key in keys] if failures else None
    return Labelled(LazyImages(keys, fetch) if kept is None else kept, read_labels(labels, owner, classes), names)


class OneLabel(Dataset[tuple[Any, int]]):
    """A data set of images alone, with the label 0 for each."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        item = self.items[index]
        if isinstance(item, Mapping):
            return next((item[key] for key in IMAGE_KEYS if key in item), item), 0
        return item[0] if isinstance(item, tuple | list) else item, 0
