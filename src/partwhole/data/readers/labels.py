"""From labels as a file gives them to classes that all splits share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data.dataset import DataSet, LazyImages, Split, SplitName
from partwhole.data.rows import DiskArray
from partwhole.errors import InputError

MAX_CLASSES = 10_000
# What typing and pasting add to a name: final punctuation, markup, invisible characters and word separators.
_TYPING_NOISE = re.compile(
    r"\x1b\[[\d;]*m|<[^>]*>|[.!?:]+$|[*`'\"\0\u00ad\u200b-\u200f\ufeff]|(?<=[^\W\d])[-_\s]+(?=\w)"
)


class Labelled(NamedTuple):
    """One split as a reader finds it."""

    images: Tensor | DiskArray | LazyImages
    labels: Sequence[tuple[str, ...]]  # the names of each image's classes
    names: Sequence[str] | None = None
    views: Tensor | None = None


def assemble(
    source: str,
    layout: str,
    found: Mapping[SplitName, Labelled],
    *,
    order: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> DataSet:
    """Build a data set whose classes are the labels that occur: as in `order`, or else in natural sort order.

    The task is multi-label if any image has several labels, or none.
    """
    owner = source or "The data"
    found = {name: split for name, split in found.items() if len(split.labels)}
    uses = Counter(label for split in found.values() for labels in split.labels for label in labels)
    spellings: dict[str, str] = {}
    for label, _ in uses.most_common():
        spellings.setdefault(class_key(label), label)
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{owner} has {len(spellings):,} classes, over the limit of {MAX_CLASSES:,}; check that its labels name "
            "classes, and not single images or measurements."
        )
    respelled = [
        f"The label {label!r} is read as {spellings[class_key(label)]!r}, since they differ only in spelling."
        for label in uses
        if label != spellings[class_key(label)]
    ]

    given = {class_key(label): place for place, label in enumerate(order)}
    keys = sorted(spellings, key=lambda key: (given.get(key, len(given)), _natural(key)))
    places = {key: place for place, key in enumerate(keys)}
    index = {label: places[class_key(label)] for label in uses}
    combinations = {labels for split in found.values() for labels in split.labels}
    several = any(len({index[label] for label in labels}) != 1 for labels in combinations)
    splits = {
        name: Split(split.images, _encoded(split.labels, index, len(keys), several), split.names, views=split.views)
        for name, split in found.items()
    }
    classes = tuple(spellings[key] for key in keys)
    train, validation, test = (splits.get(name) for name in ("train", "validation", "test"))
    return DataSet(
        source,
        classes,
        train=train,
        validation=validation,
        test=test,
        layout=layout,
        notes=(*notes, *respelled, *_similar_names(classes)),
    )


def class_key(label: str) -> str:
    """The same for `Cat` and `cat`. Single letters keep their case, since `A` and `a` are different shapes."""
    label = unicodedata.normalize("NFC", label).strip()
    return label.casefold() if len(label) > 1 else label


def names_of(label: Tensor, classes: Sequence[str]) -> list[str]:
    """The classes of one image, from its index or its mask."""
    return [classes[index] for index in (label.nonzero() if label.ndim else label).flatten().tolist()]


def label_text(label: Tensor, classes: Sequence[str]) -> str:
    return " + ".join(names_of(label, classes)) or "nothing"


def _similar_names(classes: Sequence[str]) -> Iterator[str]:
    """Warnings for classes such as `cat` and `cat.`. They are not merged, since the difference may be intended."""
    seen: dict[str, str] = {}
    for name in classes:
        key = class_key(_TYPING_NOISE.sub("", unicodedata.normalize("NFKC", name)))
        if key and (first := seen.setdefault(key, name)) != name:
            yield f"{first!r} and {name!r} are read as two classes; if they are one, spell them alike."


def _natural(text: str) -> tuple[list[tuple[int, str]], str]:
    """Puts `s2` before `s10`."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(p.lstrip("0")), p.lstrip("0")) if k % 2 else (0, p) for k, p in enumerate(pieces)], text


def _encoded(labels: Sequence[tuple[str, ...]], index: Mapping[str, int], classes: int, several: bool) -> Tensor:
    if not several:
        return torch.tensor([index[names[0]] for names in labels])
    mask = torch.zeros(len(labels), classes, dtype=torch.bool)
    rows = [row for row, names in enumerate(labels) for _ in names]
    mask[rows, [index[name] for names in labels for name in names]] = True
    return mask
