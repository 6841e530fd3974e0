"""Labelled images, and the validation split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from partwhole.aliases import accepts_aliases
from partwhole.data.rows import DiskArray
from partwhole.errors import InputError

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
# An array or a tensor is (height, width), (channels, height, width) or (height, width, channels).
Source = str | Path | Image.Image | np.ndarray | Tensor


@dataclass(frozen=True, eq=False)
class LazyImages:
    """Images that have not been decoded, and may differ in size. `fetch` maps a key, such as a path, to its image."""

    keys: Sequence[Any]
    fetch: Callable[[Any], Source] = Path

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Source:
        return self.fetch(self.keys[index])

    def take(self, indices: Tensor) -> "LazyImages":
        return replace(self, keys=[self.keys[index] for index in indices.tolist()])


@dataclass(frozen=True, eq=False)
class Split:
    """Images, and their `labels`: int64 classes (count,), or a bool mask (count, classes) if some have several.

    An array of images is (count, channels, height, width). As a reader gives it, it is uint8, or float32 in its
    file's own units. `Preprocessing.prepare` turns any split into one that a model can take in batches.
    """

    images: Tensor | DiskArray | LazyImages
    labels: Tensor
    names: Sequence[str] | None = None  # of each image, for reports
    masks: Mapping[str, Tensor | DiskArray] = field(default_factory=dict)  # each (count, height, width), for scoring
    has_labels: bool = True  # if False, `labels` is all zeros
    views: Tensor | None = None  # (count, 3): which object each shows, from what azimuth and elevation in degrees
    original_sizes: Tensor | None = None  # (count, 2): each image's upright (height, width) before it was resized

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """One image and its label, as in `batch`. This makes a split a data set for a PyTorch `DataLoader`."""
        images, labels = self.batch(torch.tensor([index]))
        return images[0], labels[0]

    @property
    def is_multi_label(self) -> bool:
        return self.labels.ndim == 2

    def counts(self, classes: int) -> Tensor:
        """How many images each class has."""
        return self.labels.sum(0) if self.is_multi_label else self.labels.bincount(minlength=classes)

    def strata(self) -> Tensor:
        """One class for each image, for stratified sampling: its rarest label, or -1 if it has none."""
        if not self.is_multi_label:
            return self.labels
        rarity, rarest = (self.labels / self.labels.sum(0).clamp_min(1)).max(1)
        return rarest.where(rarity > 0, -1)

    def take(self, indices: Tensor) -> "Split":
        names = None if self.names is None else [self.names[index] for index in indices.tolist()]
        views, sizes = (None if rows is None else rows[indices] for rows in (self.views, self.original_sizes))
        masks = {name: _take(mask, indices) for name, mask in self.masks.items()}
        return Split(_take(self.images, indices), self.labels[indices], names, masks, self.has_labels, views, sizes)

    def batch(self, indices: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The chosen images as float32, with uint8 scaled to [0, 1], and their labels."""
        if isinstance(self.images, LazyImages):
            raise TypeError("These images have not been read yet; give open_data an image_shape.")
        images = self.images[indices]
        return images.float() / 255 if images.dtype == torch.uint8 else images.float(), self.labels[indices]


@dataclass(frozen=True, eq=False)
class DataSet:
    """The splits that were asked for and exist. Images that come in no split are all in `train`."""

    source: str  # `open_data(source)` opens it again. Empty for data from Python
    classes: tuple[str, ...]  # the class names, by label; empty if no split has labels
    _: KW_ONLY
    train: Split | None = None
    validation: Split | None = None
    test: Split | None = None
    layout: str = "images"  # the format that was read, such as "class folders"
    notes: tuple[str, ...] = ()  # the reader's warnings: what it left out or guessed
    others: Mapping[str, Split] = field(default_factory=dict)  # further splits to score, by name

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}


def unlabelled(
    images: Tensor | DiskArray | LazyImages,
    names: Sequence[str] | None = None,
    masks: Mapping[str, Tensor | DiskArray] | None = None,
) -> Split:
    return Split(images, torch.zeros(len(images), dtype=torch.long), names, masks or {}, has_labels=False)


@accepts_aliases
def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Set aside about `fraction` of every class, and return (the rest, the held-out images).

    A class never loses its last image. At least one image is held out if any class has two.
    """
    return partition(split, held_out_mask(split, fraction, seed))


def held_out_mask(split: Split, fraction: float, seed: int) -> Tensor:
    """bool (count,): the images that `hold_out` sets aside."""
    if not 0 < fraction < 1:
        raise InputError(f"The fraction to hold out is {fraction}; give a number above 0 and below 1.")
    order, ranks, sizes = _shuffled_ranks(split, seed)
    # Each class spreads its images evenly over (0, 1), so the lowest places are a stratified sample
    # of any size, even where `fraction` of each single class would round to nothing.
    places = ((ranks.double() + 0.5) / sizes).where(ranks < sizes - 1, torch.inf)
    count = min(max(1, round(fraction * len(split))), int(places.isfinite().sum()))
    held = torch.zeros(len(split), dtype=torch.bool)
    held[order[places.argsort(stable=True)[:count]]] = True
    return held


def partition(split: Split, chosen: Tensor | Sequence[int]) -> tuple[Split, Split]:
    """(the rest, the images `chosen` by a mask or by their indices)."""
    held = torch.zeros(len(split), dtype=torch.bool)
    held[chosen if isinstance(chosen, Tensor) else list(chosen)] = True
    return split.take((~held).nonzero()[:, 0]), split.take(held.nonzero()[:, 0])


def even_sample(split: Split, count: int) -> Tensor:
    """The indices of at most `count` images, as evenly spread over the classes as their sizes allow."""
    order, ranks, _ = _shuffled_ranks(split, seed=0)
    return order[ranks.argsort(stable=True)[:count]]


def sample(split: Split, count: int) -> Split:
    return split if count >= len(split) else split.take(even_sample(split, count))


def _shuffled_ranks(split: Split, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """A random order, and for each image in it, how many of its class come earlier and how many there are."""
    order = torch.randperm(len(split), generator=torch.Generator().manual_seed(seed))
    _, classes, sizes = split.strata()[order].unique(return_inverse=True, return_counts=True)
    ranks = classes.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[classes]
    return order, ranks, sizes[classes]


def _take(rows: Any, indices: Tensor) -> Any:
    return rows[indices] if isinstance(rows, Tensor) else rows.take(indices)
