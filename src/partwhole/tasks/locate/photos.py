"""Opening the training photos: class folders as for any model, or just one folder or file for a single class."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

from partwhole.data import DataSet, open_data
from partwhole.data.dataset import LazyImages, unlabelled
from partwhole.data.readers.files import Folder, Include, find_images, is_image
from partwhole.data.readers.frames import find_frames_table
from partwhole.data.readers.split_names import exact_split
from partwhole.errors import InputError


def open_photos(data: object, include: Include, open_classes: Callable[[object, Include], DataSet]) -> DataSet:
    """`open_classes` opens whatever has labels of its own."""
    if not isinstance(data, str | os.PathLike):
        dataset = open_data(data, include=include, labelled=False)
        return _one_class(dataset, "object") if dataset.train and not dataset.classes else open_classes(data, include)
    if not (path := Path(data).expanduser().resolve()).exists():
        return open_classes(data, include)
    if path.is_file():
        return _of_files(path, path.stem, include) if is_image(path.name) else open_classes(data, include)
    folder = Folder(path)
    if table := find_frames_table(path):
        raise InputError(f"{table} describes scenes, which are for evaluate; train on photos of one object each.")
    if any(find_frames_table(child.path) for child in folder.folders):
        # Folders of scenes beside the photos are for `evaluate`, and must become neither classes nor splits.
        if train := [child for child in folder.folders if exact_split(child.path.name) == "train"]:
            return dataclasses.replace(open_photos(train[0].path, include, open_classes), source=str(path))
        raise InputError(f"{path} holds folders of scenes beside its photos; move the photos into {path / 'train'}.")
    is_flat = folder.own_images and not folder.image_folders
    if is_flat and not open_data(data, include=include, labelled=False).classes:
        return _of_files(path, path.name, include)
    return open_classes(data, include)


def _of_files(path: Path, name: str, include: Include) -> DataSet:
    files = list(map(str, find_images([path], include)))
    note = f"All {len(files):,} images in {path} are taken to show one class; give each class a folder of its own."
    train = unlabelled(LazyImages(files), files)
    return _one_class(DataSet(str(path), (), train=train, notes=(note,) if len(files) > 1 else ()), name)


def _one_class(dataset: DataSet, name: str) -> DataSet:
    splits = {key: dataclasses.replace(split, has_labels=True) for key, split in dataset.splits.items()}
    return dataclasses.replace(dataset, classes=(name,), **splits)  # type: ignore[arg-type]
