"""From the images and labels that Python objects hold to those of a split."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from partwhole.data import rows
from partwhole.data.dataset import Source
from partwhole.data.readers import arrays
from partwhole.errors import InputError

IMAGE_KEYS = ("image", "img", "pixel_values")
LABEL_KEYS = ("label", "labels")


class Kind(NamedTuple):
    shape: arrays.Shape
    dtype: object
    nbytes: int


def kind_of(image: Source) -> Kind | None:
    """A key that is equal for arrays that can be stacked. None for paths and Pillow images."""
    return Kind(tuple(image.shape), image.dtype, image.nbytes) if isinstance(image, Tensor | np.ndarray) else None


def as_numpy(values: Tensor | np.ndarray) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values


def as_source(image: Any, owner: str) -> Source:
    if isinstance(image, list):
        try:
            image = np.array(image, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{owner} has a list as an image that is no grid of numbers; give an array.") from error
    if not isinstance(image, Source):
        raise InputError(
            f"{owner} has a value of type {type(image).__name__} as an image; put the images first, "
            "as paths, PIL images, arrays or tensors."
        )
    return image


def unpack(item: Any, owner: str) -> tuple[Source, Any]:
    values = item[:2] if isinstance(item, tuple | list) else []
    if isinstance(item, Mapping):
        images, labels = ([item[key] for key in keys if key in item] for keys in (IMAGE_KEYS, LABEL_KEYS))
        values = images[:1] + labels[:1]
    if len(values) < 2:
        found = f"with the keys {list(item)}" if isinstance(item, Mapping) else f"of type {type(item).__name__}"
        raise InputError(f"{owner} has an item {found}; give (image, label), or a dict with 'image' and 'label'.")
    return as_source(values[0], owner), values[1]


def images_of(items: Iterable[Any], labels: list[Any], owner: str) -> Iterator[Source]:
    """The items' images. Their labels are added to `labels`."""
    for item in items:
        image, label = unpack(item, owner)
        labels.append(_plain(label, owner))
        yield image


def stacked(images: Iterable[Source], owner: str) -> Iterator[Tensor]:
    """Stack images of one shape and dtype into chunks."""
    held: list[Tensor] = []
    first = None
    for image in images:
        if not isinstance(image, Tensor | np.ndarray):
            raise InputError(f"{owner} yields images of type {type(image).__name__}; yield arrays or tensors.")
        array = as_numpy(image)
        kind = f"{arrays.size_text(array.shape)} {array.dtype}"
        if kind != (first := first or kind):
            raise InputError(
                f"{owner} yields images of {first} and of {kind}; make them alike, or pass a list of them."
            )
        if held and len(held) * held[0].nbytes >= rows.CHUNK_BYTES:
            yield torch.cat(held)
            held = []
        arrays.check_size(owner, "images", (1, *array.shape))
        held.append(arrays.as_images(array[None], owner))
    if not held:
        raise InputError(f"{owner} yields no images; pass a data set that has some and has not been used up.")
    yield torch.cat(held)


def _plain(label: Any, owner: str) -> Any:
    """One image's label as a Python value, or a list of them."""
    if getattr(label, "ndim", 0) > 1:
        raise InputError(
            f"{owner} has {arrays.size_text(label.shape)} values as an image's label; put the images first, "
            "and give one class for each, or a row of zeros and ones."
        )
    if isinstance(label, list | tuple | set | frozenset):
        return [_plain(value, owner) for value in label]
    return label.tolist() if isinstance(label, Tensor | np.ndarray | np.generic) else label


def read_labels(values: Any, owner: str, classes: Sequence[str]) -> arrays.Labels:
    if not len(values):
        raise InputError(f"{owner} is empty; pass some images, or leave that split out.")
    if isinstance(values, list):
        lists = [label if isinstance(label, list) else [label] for label in (_plain(v, owner) for v in values)]
        if not all(isinstance(value, int | float) for label in lists for value in label) or not any(lists):
            return [tuple(arrays.label_name(value, owner) for value in label) for label in lists]
        if len(set(map(len, lists))) > 1:
            # Lists of class numbers such as [0, 1] could not be told from rows of zeros and ones.
            raise InputError(
                f"{owner} has lists of numbers of several lengths as labels; give each image's classes as strings, "
                "or as a row of zeros and ones."
            )
        values = np.array(lists)
    labels = arrays.label_names(as_numpy(values), owner)
    if not classes:
        return labels
    names = {str(number): name for number, name in enumerate(classes)}
    if unknown := {number for label in labels for number in label} - names.keys():
        raise InputError(
            f"{owner} has the label {min(unknown)}, but .classes names only 0 to {len(classes) - 1}; make them agree."
        )
    return [tuple(names[number] for number in label) for label in labels]
