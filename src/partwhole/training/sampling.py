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


def shuffled_batches(repeats: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Each image its `repeats`, rounded up or down, in batches of nearly one size: a small last one would be noisy."""
    count = len(repeats)
    order = torch.randperm(count, generator=generator)
    if not (repeats == 1).all():
        marks = torch.randperm(count, generator=generator) + torch.rand((), generator=generator, dtype=torch.float64)
        order = order[torch.searchsorted(repeats[order].cumsum(0), marks).clamp(max=count - 1)]
    return order.tensor_split(math.ceil(count / batch_size))
