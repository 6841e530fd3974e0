"""Labelled images in memory, and the validation split."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from partwhole.errors import InputError

SplitName = Literal["train", "test"]


@dataclass(frozen=True, eq=False)
class Split:
    """uint8 `images` (count, channels, height, width) and their int64 `labels` (count,)."""

    images: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The chosen images, as float32 in [0, 1], and their labels."""
        return self.images[indices].to(torch.float32) / 255, self.labels[indices]


@dataclass(frozen=True, eq=False)
class DataSet:
    """The splits that were asked for. Labels index `classes`, and `open_data(source)` opens it again."""

    source: str
    classes: tuple[str, ...]
    train: Split | None
    test: Split | None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        split = self.test if self.train is None else self.train
        if split is None:
            raise InputError(f"No split of {self.source} was read; ask for 'train', 'test' or both.")
        _, channels, height, width = split.images.shape
        return channels, height, width


def hold_out(split: Split, share: float, seed: int) -> tuple[Split, Split]:
    """Set aside about `share` of every class, and return (the rest, the held-out images).

    A class never loses its last image. At least one image is held out if any class has two.
    """
    if not 0 < share < 1:
        raise InputError(f"The share of images to hold out is {share}; give a number above 0 and below 1.")
    shuffled = torch.randperm(len(split), generator=torch.Generator().manual_seed(seed))
    labels = split.labels[shuffled]

    # Each class spreads its images evenly over (0, 1), so the lowest places are a stratified sample
    # of any size, even where `share` of each single class would round to nothing.
    places = torch.empty(len(split), dtype=torch.float64)
    classes, sizes = labels.unique(return_counts=True)
    for label, size in zip(classes.tolist(), sizes.tolist(), strict=True):
        spread = (torch.arange(size, dtype=torch.float64) + 0.5) / size
        spread[-1] = torch.inf
        places[labels == label] = spread

    count = min(max(1, round(share * len(split))), len(split) - len(classes))
    held = torch.zeros(len(split), dtype=torch.bool)
    held[shuffled[places.argsort(stable=True)[:count]]] = True
    return Split(split.images[~held], split.labels[~held]), Split(split.images[held], split.labels[held])
