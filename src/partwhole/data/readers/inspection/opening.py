"""Choosing between folders whose names are the labels, and the data that `open_data` reads."""

import os
from pathlib import Path

from partwhole.data.dataset import DataSet, Split, SplitName
from partwhole.data.readers import table
from partwhole.data.readers.files import Folder, Include, short_list, suffix
from partwhole.data.readers.inspection import names
from partwhole.data.readers.labels import names_of
from partwhole.data.readers.skipped import unread_containers, unread_files
from partwhole.data.sources import KNOWN_NAMES, open_data


def open_source(data: object, splits: tuple[SplitName, ...], include: Include, notes: list[str]) -> Folder | DataSet:
    """A folder of images, unless a table labels them. Any other data is opened."""
    is_named = isinstance(data, str) and data.lower() in KNOWN_NAMES
    path = os.path.expanduser(data) if isinstance(data, str | os.PathLike) and not is_named else ""  # noqa: PTH111
    if not os.path.isdir(path) or not (root := Folder(Path(path).resolve())).images:  # noqa: PTH112
        return open_data(data, splits, include=include, labelled=False)
    if tables := [file for file in root.other_files if suffix(file) in (*table.SUFFIXES, ".jsonl")]:
        if (dataset := open_data(data, splits, include=include, labelled=False)).layout == table.LAYOUT:
            return dataset
        listed = short_list(Path(file).relative_to(root.path).as_posix() for file in tables)
        notes.append(f"{root.path} is read without {listed}; to take the labels from a table, give its own path.")
    notes += [*(() if include else unread_files(root, [root])), *unread_containers(root)]
    return root


def kinds_of(split: Split, classes: tuple[str, ...], good: str | None = None) -> list[str | None] | None:
    """Each labelled image's kind of defect, or None if it is good. None if the classes do not say which are good.

    Where an image may have several labels, it is good if it has no defect's.
    """
    good_classes = names.good_among({*classes, "0", "1"} if set(classes) <= {"0", "1"} else classes, good)
    kinds = [
        " + ".join(name for name in names_of(label, classes) if name not in good_classes) or None
        for label in split.labels
    ]
    is_clear = good is None and (None in kinds or all(map(names.mentions_defect, classes)))
    return kinds if good_classes or is_clear else None
