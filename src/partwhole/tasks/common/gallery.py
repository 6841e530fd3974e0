"""The images that the explorer offers for a run."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import LazyImages, Source, even_sample
from partwhole.models.base import Model

MAX_SCENES = 1_000
_MAX_IMAGES, _MAX_ENCODED, _MAX_PIXELS = 10_000, 200, 20_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    key: str  # for the page's address, so it is the same whenever the same data is opened
    name: str
    source: Callable[[], Source]
    prepared: Callable[[], Tensor] | None = None  # as the run's own model takes it, if that is known already
    label: str | None = None  # the truth
    answer: str | None = None  # the model's, where it is not the truth
    score: float | None = None  # by which the gallery is sorted
    is_defect: bool | None = None


@dataclass(frozen=True)
class Gallery:
    samples: Sequence[Sample]
    note: str = ""  # what the samples are, as in "200 test images"
    mistakes: Sequence[str] | None = field(default=None, repr=False)  # keys of wrong answers, the most confident first
    problem: str | None = None  # such as why the run's own images are not among them
    has_overlaps: bool = False  # whether most images show several classes already


class Review(NamedTuple):
    """A model's results on a split."""

    mistakes: Tensor  # indices of the images that it gets wrong, worst first
    labels: Sequence[str]
    answers: Sequence[str]


def file_gallery(paths: Iterable[Path], note: str, prefix: str = "") -> Gallery:
    """`note` is a plural that follows their count, and loses its s for one file."""
    samples = [Sample(f"{prefix}{k}", path.name, functools.partial(Path, path)) for k, path in enumerate(paths)]
    kept = evenly_spaced(samples, MAX_SCENES)
    return Gallery(kept, f"{counted(len(kept), len(samples))} {note.removesuffix('s') if len(samples) == 1 else note}")


def evenly_spaced(samples: Sequence[Sample], most: int) -> Sequence[Sample]:
    return samples if len(samples) <= most else [samples[k * len(samples) // most] for k in range(most)]


def counted(kept: int, total: int) -> str:
    return f"{total:,}" if kept == total else f"{kept:,} of the {total:,}"


def sampled(model: Model, split: Split) -> tuple[Split, list[Sample]]:
    """As many images as can be scored in a moment, with the classes in turn."""
    count = min(_MAX_IMAGES, _MAX_PIXELS // math.prod(model.config.image_shape[1:]) + 1)
    indices = even_sample(split, count if model.trainable_module is model else _MAX_ENCODED)
    if not split.has_labels:
        indices = indices.sort().values
    names = {k: split.names[k] if split.names else f"Image {k}" for k in indices.tolist()}
    samples = [Sample(str(k), Path(name).name, functools.partial(_source, split, k)) for k, name in names.items()]
    return replace(split.take(indices), names=list(names.values())), samples


def reviewed(samples: Sequence[Sample], split: Split, prepared: Split, review: Review | None, note: str) -> Gallery:
    """Of the `split` and `samples` from `sampled`, those in `prepared`, which lacks the unreadable images."""
    readable = set(prepared.names or ())
    samples = [sample for sample, name in zip(samples, split.names or (), strict=True) if name in readable]
    kept = [replace(sample, prepared=functools.partial(_image, prepared, k)) for k, sample in enumerate(samples)]
    if review is None:
        return Gallery(kept, note)
    labelled = [
        replace(sample, label=label, answer=None if answer == label else answer)
        for sample, label, answer in zip(kept, review.labels, review.answers, strict=True)
    ]
    has_overlaps = prepared.is_multi_label and bool((prepared.labels.sum(1) > 1).float().mean() > 0.5)
    return Gallery(labelled, note, [kept[k].key for k in review.mistakes.tolist()], has_overlaps=has_overlaps)


def _source(split: Split, index: int) -> Source:
    return split.images[index] if isinstance(split.images, LazyImages) else split.images[index : index + 1][0]


def _image(split: Split, index: int) -> Tensor:
    return split.batch(slice(index, index + 1))[0][0]
