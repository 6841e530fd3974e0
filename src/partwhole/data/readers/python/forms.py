"""Telling images alone from (images, labels) and from a list of (image, label)."""

import math
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from partwhole.data.dataset import Source
from partwhole.data.readers.files import is_image
from partwhole.data.readers.python.datasets import DECODE_ERRORS
from partwhole.data.readers.python.items import LABEL_KEYS
from partwhole.errors import InputError


def is_unlabelled(data: Any) -> bool:
    """Whether it holds images alone."""
    if isinstance(data, Dataset) and isinstance(data, Sized) and not isinstance(data, IterableDataset):
        for key in range(len(data)):
            with suppress(*DECODE_ERRORS):  # The first item that can be read decides.
                return _lacks_a_label(data[key])
    if isinstance(data, tuple | list):
        # Images beside a row of zeros and ones for each would pass for two images.
        is_pair = len(data) == 2 and getattr(data[0], "ndim", 0) > getattr(data[1], "ndim", math.inf)
        return bool(data) and all(map(_is_an_image, data)) and not is_pair
    return isinstance(data, Tensor | np.ndarray)


def are_pairs(data: Sequence[Any], owner: str) -> bool:
    """Whether each item is (image, label). Two images and their two labels have that shape too."""
    if not data or not all(isinstance(item, tuple | list) and len(item) == 2 for item in data):
        return False
    if len(data) == 2 and not _holds_images(data[1][0]):
        return False
    if len(data) <= 3 and all(0 < _length(images) == _length(labels) for images, labels in data):
        raise InputError(
            f"{owner} looks like a pair (images, labels) for each split; pass splits as a dict such as "
            "{'train': (x_train, y_train), 'test': (x_test, y_test)}."
        )
    return True


def _lacks_a_label(item: Any) -> bool:
    if isinstance(item, Mapping):
        return not any(key in item for key in LABEL_KEYS)
    return _is_an_image(item) or _length(item) == 1


def _length(value: Any) -> int:
    dimensions: int = getattr(value, "ndim", 0)
    return len(value) if dimensions or isinstance(value, tuple | list) else 0


def _holds_images(value: Any) -> bool:
    if _length(value):
        return getattr(value, "ndim", 1) > 1 or _holds_images(next(iter(value)))
    return is_image(value) if isinstance(value, str) else isinstance(value, Path | Image.Image)


def _is_an_image(value: Any) -> bool:
    return isinstance(value, Source) and _holds_images(value)
