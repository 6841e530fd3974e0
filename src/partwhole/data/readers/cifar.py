"""The binary version of CIFAR-10."""

import re
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.readers import arrays
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.rows import spool
from partwhole.errors import InputError

LAYOUT = "CIFAR-10 batches"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32
_TRAINING_BATCHES = 5
_NAME = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?", re.IGNORECASE)
_NOT_CIFAR_100 = "only CIFAR-10's batches are read, so convert it to class folders or an .npz file"


def matches(path: Path) -> bool:
    return bool(_batches(path)) or _is_cifar_100(path)


def read(path: Path, splits: tuple[SplitName, ...]) -> DataSet:
    batches = [batch for batch in _batches(path) if batch.suffix]
    if not batches and _is_cifar_100(path):
        raise InputError(f"{path} is CIFAR-100; {_NOT_CIFAR_100}.")
    if not batches:
        raise InputError(
            f"{path} is the Python version of CIFAR-10, whose pickles could run code when read; "
            "fetch the binary version, cifar-10-binary.tar.gz, from https://www.cs.toronto.edu/~kriz/cifar.html."
        )
    classes = _classes(batches[0].with_name("batches.meta.txt"))
    found, notes = {}, []
    for split in splits:
        if files := [batch for batch in batches if split == ("test" if "test" in batch.name.lower() else "train")]:
            labels: arrays.Labels = []
            found[split] = Labelled(spool(chunk for file in files for chunk in _chunks(file, classes, labels)), labels)
            if split == "train" and len(files) < _TRAINING_BATCHES:
                notes.append(f"The training images are {len(files)} of CIFAR-10's {_TRAINING_BATCHES} batches.")
    return assemble(str(path), LAYOUT, found, order=classes, notes=notes)


def _batches(path: Path) -> list[Path]:
    return [entry for entry in arrays.entries(path) if _NAME.fullmatch(entry.name) and not entry.is_dir()]


def _is_cifar_100(path: Path) -> bool:
    return any(
        entry.name in ("train.bin", "test.bin") and entry.with_name("fine_label_names.txt").exists()
        for entry in arrays.entries(path)
    )


def _classes(path: Path) -> tuple[str, ...]:
    if not path.exists():
        return CLASSES
    with arrays.reading(path, "UTF-8 text"):
        return tuple(line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip())


def _chunks(path: Path, classes: tuple[str, ...], labels: arrays.Labels) -> Iterator[Tensor]:
    """The images of one batch. Their labels are added to `labels`."""
    names = [(name,) for name in classes]
    with arrays.reading(path, "CIFAR-10"), path.open("rb") as file:
        size = path.stat().st_size
        count, rest = divmod(size, _RECORD_BYTES)
        if rest and size % (_RECORD_BYTES + 1) == 0:
            raise InputError(f"{path} has records of {_RECORD_BYTES + 1:,} bytes, as CIFAR-100 does; {_NOT_CIFAR_100}.")
        if rest:
            raise InputError(
                f"{path} is truncated or not a binary CIFAR-10 batch, since its {size:,} bytes are not whole "
                f"records of {_RECORD_BYTES:,}; replace it with a new copy."
            )
        arrays.check_size(path, "images", (count, *_SHAPE))
        for chunk in arrays.records(file, path, (count, _RECORD_BYTES)):
            if (highest := int(chunk[:, 0].max())) >= len(classes):
                raise InputError(
                    f"{path} has the label {highest}, but only {len(classes)} classes are named; replace it with a "
                    "CIFAR-10 batch, or name every class on a line of batches.meta.txt."
                )
            labels += [names[label] for label in chunk[:, 0].tolist()]
            yield arrays.as_images(chunk[:, 1:].reshape(-1, *_SHAPE), path)
