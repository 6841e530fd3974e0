"""Which images an epoch draws, and in what batches."""

import math

import torch
from torch import Tensor

from partwhole.data import Split


def balanced_repeats(split: Split, balance: float) -> Tensor:
    """How often each image is drawn in an epoch, on average. They sum to the number of images."""
    _, classes, sizes = split.strata().unique(return_inverse=True, return_counts=True)
    weights = sizes[classes].double() ** -balance
    return weights / weights.mean()


def shuffled_batches(repeats: Tensor, count: int, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """An epoch of `count` indices in proportion to `repeats`, in batches of nearly one size, so that none is tiny."""
    order = torch.randperm(len(repeats), generator=generator)
    if count != len(repeats) or not (repeats == 1).all():
        # Systematic sampling: evenly spaced marks on the cumulative sum draw each image its share, rounded up or down.
        repeats = repeats * (count / len(repeats))
        marks = torch.randperm(count, generator=generator) + torch.rand((), generator=generator, dtype=torch.float64)
        order = order[torch.searchsorted(repeats[order].cumsum(0), marks).clamp(max=len(repeats) - 1)]
    return order.tensor_split(math.ceil(count / batch_size))
