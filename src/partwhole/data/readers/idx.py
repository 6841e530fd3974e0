"""The idx format of MNIST and its relatives."""

import hashlib
import re
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.readers import arrays
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.readers.split_names import SPLIT_WORDS
from partwhole.data.rows import DiskArray, spool
from partwhole.errors import InputError

Content = Literal["images", "labels"]

LAYOUT = "idx files"
_MAGIC: dict[Content, bytes] = {"images": b"\0\0\x08\x03", "labels": b"\0\0\x08\x01"}  # 8 is uint8; then the axes
_SPLIT_WORDS: dict[str, SplitName] = {**SPLIT_WORDS, "t10k": "test"}
_NAME = re.compile(r"(?:(.*)[-_.])?(images|labels)[-_.]idx\d[-_.]ubyte(?:\.gz)?", re.IGNORECASE)


class _Name(NamedTuple):
    prefix: str  # such as "emnist-digits-train"
    content: Content
    split: SplitName | None


def matches(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, splits: tuple[SplitName, ...]) -> DataSet:
    """Read a folder of idx files or, given one file, its split alone, with the matching images or labels beside it."""
    folder, given = path, None
    if not path.is_dir():
        # The file may lie in a folder of its own name; see `_files`.
        folder = path.parent.parent if _NAME.fullmatch(path.parent.name) else path.parent
        given = _name(path)
        splits = tuple(split for split in splits if split == (given.split or "train"))

    found: dict[SplitName, Labelled] = {}
    sizes: dict[Path, str] = {}
    for split in splits:
        paths = find_files(folder, split, given.prefix if given else None)
        if given:
            paths[given.content] = [path]
        if any(paths.values()):
            images, labels = read_split(folder, split, paths)
            found[split] = Labelled(images, arrays.label_names(labels.numpy(), path))
            sizes[paths["images"][0]] = arrays.size_text(images.shape[2:])
    for other, size in sizes.items():
        if size != sizes[first := next(iter(sizes))]:
            raise InputError(
                f"{other} has images of {size} but those of {first} are {sizes[first]}; "
                "use files from the same data set."
            )
    return assemble(str(path), LAYOUT, found)


def read_split(
    folder: Path, split: SplitName, paths: dict[Content, list[Path]], sha256: dict[Content, str] | None = None
) -> tuple[Tensor | DiskArray, Tensor]:
    """The images of one split, and its labels as the file gives them. `paths` may list copies of each file."""
    for content, copies in paths.items():
        if not copies:
            raise InputError(
                f"{folder} has no {split} {content}; put an idx file named like "
                f"{usual_name(split, content)}, gzipped or not, directly in that folder."
            )
        for other in copies[1:]:
            if _checksum(other) != _checksum(copies[0]):
                raise InputError(
                    f"{copies[0]} and {other} differ, and either could be the {split} {content}; "
                    "keep only one of them in the folder."
                )
    images, labels = (_chunks(paths[content][0], content, sha256[content] if sha256 else None) for content in _MAGIC)
    found = spool(images), torch.cat(list(labels)).long()
    arrays.check_counts(paths["images"][0], len(found[0]), paths["labels"][0], len(found[1]))
    return found


def find_files(folder: Path, split: SplitName, prefix: str | None = None) -> dict[Content, list[Path]]:
    """The files in `folder` whose names say that they hold the images or the labels of `split`. None is opened."""
    names = {path: name for path in _files(folder) if prefix in (None, (name := _name(path)).prefix)}
    chosen = [path for path, name in names.items() if name.split == split]
    if split == "train" and not chosen:
        chosen = [path for path, name in names.items() if name.split is None]
    return {content: [path for path in chosen if names[path].content == content] for content in _MAGIC}


def verify(path: Path, content: Content, sha256: str) -> None:
    """Raise InputError unless the decompressed bytes have this checksum."""
    for _ in _chunks(path, content, sha256):
        pass


def usual_name(split: SplitName, content: Content) -> str:
    """The name under which MNIST publishes a file."""
    return f"{'t10k' if split == 'test' else split}-{content}-idx{_MAGIC[content][3]}-ubyte.gz"


def _files(path: Path) -> list[Path]:
    # Kaggle puts each file inside a folder of the same name.
    named = [entry for entry in arrays.entries(path) if _NAME.fullmatch(entry.name)]
    return [file for entry in named for file in arrays.entries(entry) if _NAME.fullmatch(file.name)]


def _name(path: Path) -> _Name:
    if not (name := _NAME.fullmatch(path.name.lower())):
        raise InputError(f"{path} is not named as an idx file; name it like {usual_name('train', 'images')}.")
    prefix, content = name.groups("")
    splits = [_SPLIT_WORDS[word] for word in re.split("[-_.]", prefix) if word in _SPLIT_WORDS]
    return _Name(prefix, "images" if content == "images" else "labels", splits[-1] if splits else None)


def _chunks(path: Path, content: Content, sha256: str | None) -> Iterator[Tensor]:
    """The file's records in chunks. Any `sha256` of the decompressed bytes is checked after the last one."""
    with arrays.unzipped(path) as (stream, max_bytes):
        header, shape = _read_header(stream, path, content, max_bytes)
        digest = hashlib.sha256(header)
        for chunk in arrays.records(stream, path, shape):
            digest.update(chunk.data)
            yield arrays.as_images(chunk, path) if content == "images" else torch.tensor(chunk)
    if sha256 not in (None, digest.hexdigest()):
        raise InputError(
            f"{path} does not have the published file's checksum; delete it to have it downloaded "
            "again, or give its folder as a path to use it as it is."
        )


def _checksum(path: Path) -> bytes:
    with arrays.unzipped(path) as (stream, _):
        return hashlib.file_digest(stream, "sha256").digest()


def _read_header(stream: BufferedIOBase, path: Path, content: Content, max_bytes: int) -> tuple[bytes, arrays.Shape]:
    """The header's bytes and the array's shape. It has a magic number, then each axis's size as a big-endian uint32."""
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
    arrays.check_size(path, content, shape, max_bytes=max_bytes - len(header))
    return header, shape
