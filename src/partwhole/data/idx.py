"""The idx format of MNIST and its relatives."""

import gzip
import hashlib
import math
import re
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from partwhole.data.dataset import DataSet, Split, SplitName
from partwhole.errors import InputError

Content = Literal["images", "labels"]

MAX_BYTES = 2 * 2**30
_CHUNK_BYTES = 2**22
_MAGIC: dict[Content, bytes] = {"images": b"\0\0\x08\x03", "labels": b"\0\0\x08\x01"}
_SPELLINGS = {"train": "train", "test": "t10k|test"}


def open_idx_folder(folder: Path, splits: tuple[SplitName, ...]) -> DataSet:
    """Read `splits`. The classes are the values in the training labels, whichever splits are read."""
    found = {split: read_split(folder, split) for split in splits}
    if "train" in found:
        values = found["train"].labels.unique()
    elif find_idx(folder, "train", "labels"):
        values = _read_role(folder, "train", "labels")[1].long().unique()
    else:
        values = found["test"].labels.unique()

    if "test" in found and len(unseen := found["test"].labels[~torch.isin(found["test"].labels, values)]):
        raise InputError(
            f"{find_idx(folder, 'test', 'labels')[0]} has the label {int(unseen[0])}, which no training "
            "image has; use training and test files from the same data set."
        )
    if len({split.images.shape[1:] for split in found.values()}) > 1:
        train, test = ("{2}×{3}".format(*found[name].images.shape) for name in ("train", "test"))
        raise InputError(
            f"{find_idx(folder, 'test', 'images')[0]} has images of {test} but the training images are "
            f"{train}; use training and test files from the same data set."
        )
    found = {name: Split(raw.images, torch.searchsorted(values, raw.labels)) for name, raw in found.items()}
    return DataSet(str(folder), tuple(map(str, values.tolist())), found.get("train"), found.get("test"))


def read_split(folder: Path, split: SplitName, sha256: dict[Content, str] | None = None) -> Split:
    """The images of one split, with its labels as the file gives them."""
    images_path, images = _read_role(folder, split, "images", sha256["images"] if sha256 else None)
    labels_path, labels = _read_role(folder, split, "labels", sha256["labels"] if sha256 else None)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} labels; "
            "use two files from the same split of the same data set."
        )
    return Split(images.unsqueeze(1), labels.long())


def find_idx(folder: Path, split: SplitName, content: Content) -> list[Path]:
    """Every file in `folder` whose name says that it holds `content` for `split`. None is opened."""
    name = re.compile(rf"([^.].*[-_.])?({_SPELLINGS[split]})[-_.]{content}[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)

    def matches(parent: Path) -> list[Path]:
        return sorted(path for path in parent.iterdir() if name.fullmatch(path.name))

    try:
        # Kaggle puts each file inside a folder of the same name.
        entries = matches(folder) if folder.is_dir() else []
        return [path for entry in entries for path in (matches(entry) if entry.is_dir() else [entry])]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}); check its permissions.") from error


def read_idx(path: Path, content: Content, sha256: str | None = None) -> Tensor:
    """uint8 images (count, height, width) or labels (count,). `sha256` is of the decompressed bytes."""
    try:
        with path.open("rb") as file:
            # Browsers unzip files without renaming them, so the suffix proves nothing.
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            header, shape = _read_header(stream, path, content)
            body = _read_body(stream, path, math.prod(shape))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a truncated or corrupt gzip file; replace it with a new copy.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check it and its permissions.") from error

    if sha256 is not None:
        digest = hashlib.sha256(header)
        digest.update(body)
        if digest.hexdigest() != sha256:
            raise InputError(
                f"{path} does not have the published file's checksum; delete it to have it downloaded "
                "again, or give its folder as a path to use it as it is."
            )
    return torch.frombuffer(body, dtype=torch.uint8).reshape(shape)


def _read_role(folder: Path, split: SplitName, content: Content, sha256: str | None = None) -> tuple[Path, Tensor]:
    paths = find_idx(folder, split, content)
    if not paths:
        raise InputError(
            f"{folder} has no {split} {content}; put an idx file named like "
            f"{usual_name(split, content)}, gzipped or not, directly in that folder."
        )
    values = read_idx(paths[0], content, sha256)
    for other in paths[1:]:
        if not torch.equal(values, read_idx(other, content)):
            raise InputError(
                f"{paths[0]} and {other} differ, and either could be the {split} {content}; "
                "keep only one of them in the folder."
            )
    return paths[0], values


def usual_name(split: SplitName, content: Content) -> str:
    """The name under which MNIST publishes a file."""
    return f"{'t10k' if split == 'test' else split}-{content}-idx{_MAGIC[content][3]}-ubyte.gz"


def _read_header(stream: BufferedIOBase, path: Path, content: Content) -> tuple[bytes, tuple[int, ...]]:
    axes = _MAGIC[content][3]
    header = stream.read(4 + 4 * axes)
    for other, magic in _MAGIC.items():
        if other != content and header.startswith(magic):
            raise InputError(f"{path} holds {other}, not {content}; check whether two files' names are swapped.")
    if not _MAGIC[content].startswith(header[:4]):
        raise InputError(
            f"{path} is not an idx file of 8-bit {content} (it starts with {header[:4].hex()}, not "
            f"{_MAGIC[content].hex()}); replace it with one that is."
        )
    if len(header) < 4 + 4 * axes:
        raise InputError(f"{path} is truncated inside its header; replace it with a new copy.")

    shape = struct.unpack(f">{axes}I", header[4:])
    declared = f"{path} declares {content} of size {'×'.join(map(str, shape))}"
    if 0 in shape:
        raise InputError(f"{declared}, so it is empty; replace it with a file that holds some.")
    if math.prod(shape) > MAX_BYTES:
        raise InputError(f"{declared}, over the limit of {MAX_BYTES >> 30} GiB; use a smaller or intact file.")
    return header, shape


def _read_body(stream: BufferedIOBase, path: Path, size: int) -> bytearray:
    # In chunks, so that memory follows what the file holds and not what its header claims.
    body = bytearray()
    while len(body) <= size and (chunk := stream.read(_CHUNK_BYTES)):
        body += chunk
    if len(body) < size:
        raise InputError(
            f"{path} is truncated, with {len(body):,} of {size:,} bytes of data; replace it with a new copy."
        )
    if len(body) > size:
        raise InputError(
            f"{path} goes on past the {size:,} bytes that its header declares; replace it with a new copy."
        )
    return body
