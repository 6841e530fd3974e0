"""smallNORB's binary matrices, which are not MATLAB files despite their suffix."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.readers import arrays
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.readers.split_names import SPLIT_WORDS
from partwhole.data.rows import spool
from partwhole.errors import InputError

LAYOUT = "smallNORB files"
CLASSES = ("animal", "human", "airplane", "truck", "car")
_LIGHTINGS = 6
_NAME = re.compile(r"((?:.*-)?(training|testing))-(dat|cat|info)\.mat(?:\.gz)?", re.IGNORECASE)
_HEADERS: dict[str, tuple[int, int, np.dtype]] = {  # The magic number, the number of axes, and the type.
    "images": (0x1E3D4C55, 4, arrays.UINT8),
    "labels": (0x1E3D4C54, 1, np.dtype("<i4")),
    "views": (0x1E3D4C54, 2, np.dtype("<i4")),
}


def matches(path: Path) -> bool:
    return bool(_names(path))


def read(path: Path, splits: tuple[SplitName, ...]) -> DataSet:
    found = {}
    for split in splits:
        stems = sorted({name[1] for name in _names(path) if SPLIT_WORDS[name[2].lower()] == split})
        if len(stems) > 1:
            raise InputError(
                f"{path} holds several {split} sets ({', '.join(stems)}); keep only one of them in the folder, "
                "or give the path of one -dat.mat file."
            )
        if stems:
            found[split] = _read_split(path, stems[0])
    return assemble(str(path), LAYOUT, found, order=CLASSES)


def _names(path: Path) -> list[re.Match[str]]:
    return [name for entry in arrays.entries(path) if (name := _NAME.fullmatch(entry.name))]


def _read_split(given: Path, stem: str) -> Labelled:
    folder = given if given.is_dir() else given.parent
    paths: dict[str, Path] = {}
    for name in (*_names(given), *_names(folder)):  # The file that was given first, and unzipped before gzipped.
        if name[1].lower() == stem.lower():
            paths.setdefault(name[3].lower(), folder / name[0])
    for kind, content in (("dat", "images"), ("cat", "labels")):
        if kind not in paths:
            raise InputError(
                f"{folder} has no {content} for {stem}; put {stem}-{kind}.mat, gzipped or not, in that folder."
            )
    images_path, labels_path = paths["dat"], paths["cat"]
    labels = np.concatenate(list(_chunks(labels_path, "labels")))
    if len(unknown := labels[(labels < 0) | (labels >= len(CLASSES))]):
        raise InputError(
            f"{labels_path} has the label {unknown[0]}, but smallNORB's are 0 to {len(CLASSES) - 1}; "
            "replace it with smallNORB's -cat.mat file."
        )
    images = spool(arrays.as_images(chunk, images_path) for chunk in _chunks(images_path, "images"))
    arrays.check_counts(images_path, len(images), labels_path, len(labels))
    views = _views(paths["info"], labels) if "info" in paths else None
    return Labelled(images, arrays.label_names(np.array(CLASSES)[labels], labels_path), views=views)


def _views(path: Path, labels: np.ndarray) -> Tensor:
    """A toy under another lighting counts as another object, so that two views differ only in viewpoint."""
    info = np.concatenate(list(_chunks(path, "views")))
    if info.shape != (len(labels), 4):
        raise InputError(
            f"{path} is {info.shape}, and not four numbers for each of {len(labels):,} images; replace it."
        )
    instance, elevation, azimuth, lighting = torch.from_numpy(info.astype(np.int64)).T
    objects = (instance * len(CLASSES) + torch.from_numpy(labels.astype(np.int64))) * _LIGHTINGS + lighting
    return torch.stack([objects, 10 * azimuth, 30 + 5 * elevation], 1)


def _chunks(path: Path, content: str) -> Iterator[np.ndarray]:
    magic, axes, dtype = _HEADERS[content]
    layout = struct.Struct(f"<{2 + max(3, axes)}i")
    with arrays.unzipped(path) as (stream, max_bytes):
        header = stream.read(layout.size)
        if not struct.pack("<2i", magic, axes).startswith(header[:8]):
            raise InputError(f"{path} is not a smallNORB file of {content}; replace it with one that is.")
        if len(header) < layout.size:
            raise InputError(f"{path} is truncated inside its header; replace it with a new copy.")
        shape = layout.unpack(header)[2 : 2 + axes]
        arrays.check_size(path, content, shape, dtype.itemsize, max_bytes - layout.size)
        yield from arrays.records(stream, path, shape, dtype)
