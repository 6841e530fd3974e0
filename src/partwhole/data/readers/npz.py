"""NumPy's .npz archives, as MedMNIST and Keras write them."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from partwhole.data.dataset import SPLITS, DataSet, Split, SplitName, unlabelled
from partwhole.data.readers import arrays, npy
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.readers.split_names import SPLIT_WORDS
from partwhole.data.rows import spool
from partwhole.errors import InputError

LAYOUT = "an npz file"
_CONTENTS = {"images": "images", "image": "images", "x": "images", "labels": "labels", "label": "labels", "y": "labels"}
_EXPECTED = "train_images and train_labels, or x_train and y_train, and likewise for val and test"
_MASKS = ("parts", "wholes", "hidden")  # the keys NAME_parts and so on are read into `Split.masks`

_Group = dict[str, str]  # the archive's members for one split, by content: "images", "labels" or one of the masks


def matches(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, splits: tuple[SplitName, ...], labelled: bool = True) -> DataSet:
    file, *others = _files(path) or [path]
    if others:
        names = ", ".join(other.name for other in (file, *others))
        raise InputError(f"{path} holds several .npz files ({names}); give the path of one of them.")
    found: dict[str, Split] = {}
    with_labels: dict[SplitName, Labelled] = {}
    notes = []
    with arrays.reading(file, ".npz"), zipfile.ZipFile(file) as archive:
        members = archive.namelist()
        groups = _groups(file, members)
        if not labelled:
            _add_extra_splits_and_masks(groups, members)
        further = [name for name in groups if name not in SPLITS and "test" in splits]
        for name in (*splits, *further):
            group = groups.get(name, {})
            if labelled and len(group) == 1:
                lacking = "labels" if "images" in group else "images"
                if lacking == "images" or name == "train" or "images" not in groups.get("train", {}):
                    raise InputError(
                        f"{file} has no {name} {lacking} among its keys ({_keys(members)}); "
                        f"save it with {_EXPECTED}{', or train the model glom on it' * (lacking == 'labels')}."
                    )
                notes.append(f"The {name} images of {file.name} are left out, since they have no labels.")
            elif "images" in group:
                found[name], labels = _read_group(archive, file, group)
                if labels:
                    with_labels[SPLIT_WORDS[name]] = Labelled(found[name].images, labels)
    used = {member for group in groups.values() for member in group.values()}
    if unused := [member for member in members if member not in used]:
        notes.append(f"These arrays of {file.name} are not used: {_keys(unused)}.")
    data = assemble(str(path), LAYOUT, with_labels, notes=notes)
    found |= {name: replace(split, masks=found[name].masks) for name, split in data.splits.items()}
    train, validation, test = (found.pop(split, None) for split in SPLITS)
    return replace(data, train=train, validation=validation, test=test, others=found)


def _files(path: Path) -> list[Path]:
    return [entry for entry in arrays.entries(path) if entry.suffix.lower() == ".npz" and not entry.is_dir()]


def _keys(members: list[str]) -> str:
    return ", ".join(map(npy.key, members[:20])) + ", …" * (len(members) > 20) or "none"


def _groups(file: Path, members: list[str]) -> dict[str, _Group]:
    """The images and labels of each split."""
    groups: dict[str, _Group] = {}
    for member in members:
        key = npy.key(member).lower()
        for word, content in _CONTENTS.items():
            rest = re.fullmatch(f"{word}[-_ ]?(.*)", key) or re.fullmatch(f"(.*?)[-_ ]?{word}", key)
            if rest and (not rest[1] or rest[1] in SPLIT_WORDS):
                group = groups.setdefault(SPLIT_WORDS.get(rest[1], ""), {})
                if content in group:
                    raise InputError(
                        f"{file} has two keys for the same {content} ({_keys([group[content], member])}); "
                        "save it with only one of them."
                    )
                group[content] = member
    # Keys that name no split are the training ones, unless others say that they are.
    groups.setdefault("train", groups.pop("", {}))
    if not any("images" in group for group in groups.values()):
        raise InputError(f"{file} has no images among its keys ({_keys(members)}); save it with {_EXPECTED}.")
    return groups


def _add_extra_splits_and_masks(groups: dict[str, _Group], members: list[str]) -> None:
    """Any other `NAME_images` is a group too. `NAME_parts`, `NAME_wholes` and `NAME_hidden` are its masks."""
    by_key = {npy.key(member).lower(): member for member in members}
    images = {name: group["images"] for name, group in groups.items() if "images" in group}
    for key, member in by_key.items():
        if key.endswith("_images") and member not in images.values():
            groups[key.removesuffix("_images")] = {"images": member}
    for name, group in groups.items():
        prefixes = [f"{word}_" for word, split in SPLIT_WORDS.items() if split == name] or [f"{name}_"]
        if name == "train" and len(images) == 1:
            prefixes.append("")
        if "images" in group:
            group |= {mask: by_key[start + mask] for mask in _MASKS for start in prefixes if start + mask in by_key}


def _read_group(archive: zipfile.ZipFile, file: Path, group: _Group) -> tuple[Split, arrays.Labels]:
    """The images with their masks, and their labels, if any. All sizes are checked before anything is read."""
    images = npy.open_array(archive, file, group["images"], "images")
    masks = {name: npy.open_array(archive, file, group[name], "masks") for name in _MASKS if name in group}
    labels = npy.open_array(archive, file, group["labels"], "labels") if "labels" in group else None
    count, (_, height, width) = images.shape[0], arrays.image_shape(images.shape, images.owner)
    for mask in masks.values():
        if mask.shape not in ((count, height, width), (count, height, width, 1), (count, 1, height, width)):
            raise InputError(
                f"{mask.owner} is {arrays.size_text(mask.shape)}, but its images need {count}×{height}×{width}; "
                "give one value for each pixel."
            )
    if labels:
        arrays.check_counts(images.owner, count, labels.owner, labels.shape[0])
    pixels = spool(arrays.as_images(chunk, images.owner) for chunk in images.chunks)
    ids = {name: spool(_ids(mask, height, width)) for name, mask in masks.items()}
    names = [name for chunk in labels.chunks for name in arrays.label_names(chunk, labels.owner)] if labels else []
    return unlabelled(pixels, masks=ids), names


def _ids(mask: npy.Array, height: int, width: int) -> Iterator[Tensor]:
    for chunk in mask.chunks:
        if chunk.dtype.kind not in "buif" or chunk.min() < 0 or chunk.max() >= 2**31 or (chunk % 1).any():
            raise InputError(f"{mask.owner} holds no ids; give whole numbers from 1, with 0 for the background.")
        yield torch.from_numpy(chunk.astype(np.int32)).reshape(-1, height, width)
