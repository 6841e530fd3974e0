"""SVHN and affNIST, which are published as MATLAB files."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.readers import arrays
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.rows import spool
from partwhole.errors import InputError

LAYOUT = "MATLAB files"
# Several of these hold the same cases, so a split uses only the first that is there. Batches need less memory.
_SOURCES: dict[str, SplitName] = {
    "train_32x32.mat": "train",
    "test_32x32.mat": "test",
    "training_batches": "train",
    "training.mat": "train",
    "training_and_validation_batches": "train",
    "training_and_validation.mat": "train",
    "validation_batches": "validation",
    "validation.mat": "validation",
    "test_batches": "test",
    "test.mat": "test",
}
_EXTRA = "extra_32x32.mat"
_BATCH = re.compile(r"[0-9]+\.mat", re.IGNORECASE)
_NORB = re.compile(r".*-(dat|cat|info)\.mat", re.IGNORECASE)
_SVHN_SHAPE = (32, 32, 3)
_AFFNIST_SIDES = (40, 28)  # The untransformed originals are 28×28.


def matches(path: Path) -> bool:
    if path.is_dir():
        return bool(_sources(path) or _batches(path))
    return bool(arrays.entries(path)) and path.suffix.lower() == ".mat" and not _NORB.fullmatch(path.name)


def read(path: Path, splits: tuple[SplitName, ...]) -> DataSet:
    chosen, notes = _choose(path)
    found, kinds = {}, dict[str, Path]()
    for split in splits:
        if split in chosen:
            files = _batches(chosen[split]) if chosen[split].is_dir() else [chosen[split]]
            labels: arrays.Labels = []
            found[split] = Labelled(spool(chunk for file in files for chunk in _chunks(file, labels, kinds)), labels)
    return assemble(str(path), LAYOUT, found, notes=notes)


def _batches(folder: Path) -> list[Path]:
    files = [entry for entry in arrays.entries(folder) if _BATCH.fullmatch(entry.name)]
    return sorted(files, key=lambda file: int(file.stem))


def _sources(folder: Path) -> dict[str, Path]:
    named = {entry.name.lower(): entry for entry in arrays.entries(folder)}
    present = {name: named[name] for name in (*_SOURCES, _EXTRA) if name in named}
    return {name: entry for name, entry in present.items() if not entry.is_dir() or _batches(entry)}


def _choose(path: Path) -> tuple[dict[SplitName, Path], list[str]]:
    """The file or folder of batches for each split, and notes on those passed over."""
    sources = _sources(path) if path.is_dir() else {}
    if not sources:
        name = (path.absolute().parent if _BATCH.fullmatch(path.name) else path).name.lower()
        return {_SOURCES.get(name, "train"): path}, []

    chosen: dict[SplitName, Path] = {}
    for name, source in sources.items():
        is_in_training = _SOURCES.get(name) == "validation" and "_and_" in chosen.get("train", source).name.lower()
        if name != _EXTRA and not is_in_training:
            chosen.setdefault(_SOURCES[name], source)
    if not chosen:
        raise InputError(f"{path} holds only SVHN's extra images; to use them, give the path of {_EXTRA} itself.")
    used = ", ".join(source.name for source in chosen.values())
    unused = [source.name for source in sources.values() if source not in chosen.values()]
    return chosen, [f"{name} is not read beside {used}; to use it, give its own path." for name in unused]


def _chunks(path: Path, labels: arrays.Labels, kinds: dict[str, Path]) -> Iterator[Tensor]:
    """The images of one file. Their labels are added to `labels`, and their size and type to `kinds`."""
    images, digits = _load(path)
    arrays.check_counts(path, len(images), "it", len(digits))
    kinds.setdefault(f"{arrays.size_text(images.shape[1:])} {images.dtype.name}", path)
    if len(kinds) > 1:
        both = " but ".join(f"{file} has images of {kind}" for kind, file in kinds.items())
        raise InputError(f"{both}; use files from the same data set.")
    labels += arrays.label_names(digits, path)
    for part in arrays.slices(len(images), images[0].nbytes):
        yield arrays.as_images(images[part], path)


def _load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from scipy.io import loadmat, whosmat  # Slow to import.

    with arrays.reading(path, "MATLAB"), path.open("rb") as file:
        try:
            shapes = {name: shape for name, shape, _ in whosmat(file)}
        except NotImplementedError as error:
            raise InputError(
                f"{path} is a MATLAB v7.3 (HDF5) file, which is not read; save it again with save(..., '-v7'), or, "
                "for SVHN, fetch the cropped digits such as train_32x32.mat."
            ) from error
        if shapes.get("affNISTdata") == (1, 1):
            return _affnist(path, loadmat(file, variable_names=["affNISTdata"])["affNISTdata"])
        if shapes.get("X", ())[:3] == _SVHN_SHAPE and len(shapes["X"]) <= 4 and "y" in shapes:
            count = math.prod(shapes["X"][3:])  # MATLAB drops a last axis of size 1.
            arrays.check_size(
                path, "images", (count, *_SVHN_SHAPE), max_bytes=path.stat().st_size * arrays.MAX_DEFLATE_RATIO
            )
            arrays.check_counts(path, count, "it", math.prod(shapes["y"]))
            return _svhn(path, loadmat(file, variable_names=["X", "y"]))
    variables = ", ".join(f"{name} ({arrays.size_text(shape)})" for name, shape in shapes.items()) or "nothing"
    raise InputError(
        f"{path} holds {variables}; give SVHN's X (32×32×3×count) and y, or affNIST's affNISTdata, "
        "or convert it to an .npz file."
    )


def _svhn(path: Path, variables: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    labels = variables["y"].ravel()
    if len(unknown := labels[~np.isin(labels, range(1, 11))]):
        raise InputError(
            f"{path} has the label {unknown[0]}, but SVHN's are 1 to 10; convert other data to an .npz file."
        )
    return variables["X"].reshape(*_SVHN_SHAPE, -1).transpose(3, 0, 1, 2), labels % 10


def _affnist(path: Path, struct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if {"image", "label_int"} <= set(struct.dtype.names or ()):
        columns = struct["image"].item()
        side = math.isqrt(len(columns))
        if side in _AFFNIST_SIDES and columns.shape[:-1] == (side * side,):
            arrays.check_size(path, "images", (columns.shape[1], side, side), columns.itemsize)
            # Each column lists its image row by row, and not in MATLAB's own order.
            return columns.T.reshape(-1, side, side), struct["label_int"].item().ravel()
    raise InputError(
        f"{path} has an affNISTdata without the fields image (1600×count) and label_int; "
        "replace it with one of affNIST's files."
    )
