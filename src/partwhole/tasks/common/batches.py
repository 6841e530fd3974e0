"""Passing a prepared split through a model."""

import math
from collections.abc import Callable, Iterator

from torch import Tensor

from partwhole.data import Split
from partwhole.data.rows import spool
from partwhole.models.abilities import EncodesSplits
from partwhole.models.base import Model
from partwhole.runtime.transfer import to_device


def batch_size(model: Model) -> int:
    """For inference: 128, or fewer where images are large."""
    return max(1, min(128, 2**19 // math.prod(model.config.image_shape[1:])))


def batches(model: Model, split: Split) -> Iterator[tuple[Tensor, Tensor]]:
    for first in range(0, len(split), size := batch_size(model)):
        images, labels = split.batch(slice(first, first + size))
        yield to_device(images, model.device).to(model.dtype), to_device(labels, model.device)


def encoded(model: Model, split: Split, advance: Callable[[int], object] = int) -> Split:
    """The split as features of the model's frozen part, which then has to see each image only once."""
    if isinstance(model, EncodesSplits):
        return model.encode_split(split, advance)

    def chunks() -> Iterator[Tensor]:
        for images, _ in batches(model, split):
            yield model.encode(images).half().cpu()
            advance(len(images))

    return Split(spool(chunks()), split.labels, split.names)
