"""Which tables of a folder give its labels, and when its class folders do so instead."""

import re
from dataclasses import replace
from pathlib import Path

from partwhole.data.dataset import SPLITS, DataSet, SplitName
from partwhole.data.readers import folders, table
from partwhole.data.readers.files import Folder, Include, matching, short_list, suffix
from partwhole.data.readers.folders.layout import has_classes
from partwhole.data.readers.skipped import unread_containers, unread_files
from partwhole.data.readers.split_names import exact_split, mentioned_split, paired_splits, splits_among
from partwhole.data.readers.table.cells import NoLabelsError
from partwhole.data.readers.table.metadata import Tables, is_metadata
from partwhole.errors import InputError

# The names of folders that group images by date or batch.
_NOT_A_CLASS = re.compile(
    r"\d|day$|^((day|batch|session|site|lot|part)[-_ ]?[a-z]?|mon|tue|wed|thu|fri"
    r"|(jan|febr?)(uary)?|apr(il)?|june?|july?|aug(ust)?|(sept?|nov|dec)(ember)?|oct(ober)?)$",
    re.IGNORECASE,
)


def choose_tables(folder: Folder, tables: list[Path]) -> Tables:
    """Which of a folder's own tables to read, with each one's split. Class folders win unless there is a train.csv."""
    paired = paired_splits(file.stem for file in tables)
    named = [(split, file) for file in tables if (split := paired.get(file.stem) or exact_split(file.stem))]
    by_split = dict(named)
    if not tables or (has_classes(folder) and "train" not in by_split):
        return {}
    if len(tables) == 1:
        return {tables[0]: mentioned_split(tables[0].stem)}
    # Beside labels.csv, a test.csv does not say where the training images are.
    if len(by_split) == len(named) and ("train" in by_split or len(named) == len(tables)):
        return {file: split for split, file in by_split.items()}
    raise InputError(
        f"{folder.path} holds several tables ({short_list(file.name for file in tables)}); give the path of the one "
        "that you mean, or name them train.csv, val.csv and test.csv."
    )


def read_tables(
    folder: Folder, listed: table.Listing, splits: tuple[SplitName, ...], include: Include, is_complete: bool
) -> DataSet:
    data = table.read(folder.path, listed, splits, include, folder, is_complete)
    data = replace(data, notes=(*data.notes, *(() if include else unread_files(folder)), *unread_containers(folder)))
    return with_unread_note([file for file in all_tables(folder) if file not in listed.tables], folder, data)


def read_metadata(
    folder: Folder, tables: Tables, splits: tuple[SplitName, ...], include: Include, labelled: bool
) -> DataSet | None:
    """Read tables such as metadata.csv, whose labels override folder names. None if the folders should be read."""
    if not holds_classes(folder):
        return read_tables(folder, table.listing(tables), splits, include, is_complete=True)
    try:
        listed = table.listing(tables)
        if _prefers_folders(listed):
            return None
        if not labelled:  # Labels are optional, so a table that omits some images must not drop them.
            whole = table.read(folder.path, listed, SPLITS, include)
            if sum(map(len, whole.splits.values())) < len(matching(folder.images, include)):
                return None
        return read_tables(folder, listed, splits, include, is_complete=True)
    except InputError as error:
        if isinstance(error, NoLabelsError) or not all(map(is_metadata, tables)):
            return None
        raise


def _prefers_folders(listed: table.Listing) -> bool:
    """Whether the images' folders are named like classes, and the tables only number those or have no clear labels."""
    pairs = {
        (entry.labels, [file.parent.name, *entry.path.replace("\\", "/").split("/")][-2])
        for file, entries in listed.entries.items()
        for entry in entries
        if entry.labels is not None
    }
    labels, names = {label for label, _ in pairs}, {name for _, name in pairs}
    if any(_NOT_A_CLASS.search(name) or exact_split(name) for name in names):
        return False
    are_numbers = all(len(label) == 1 and label[0].isdigit() for label in labels)
    return listed.is_guess or (are_numbers and len(pairs) == len(labels) == len(names))


def all_tables(folder: Folder) -> list[Path]:
    """The tables in a folder and in its split folders, and metadata tables at any depth."""
    splits = splits_among(child.name for child in folder.image_folders)
    near = {folder.path, *(folder.path / name for name in splits)}
    files = [Path(file) for file in folder.other_files if suffix(file) in (*table.SUFFIXES, ".jsonl", ".parquet")]
    return [
        file for file in files if is_metadata(file) or (file.parent in near and suffix(file.name) in table.SUFFIXES)
    ]


def relative_names(files: list[Path], folder: Folder) -> str:
    return short_list(file.relative_to(folder.path).as_posix() for file in files)


def with_unread_note(unread: list[Path], folder: Folder, data: DataSet) -> DataSet:
    if not unread:
        return data
    note = f"{folder.path} is read as {data.layout}, without {relative_names(unread, folder)}"
    way_out = "give a table's own path to read it instead"
    if data.layout == folders.LAYOUT and any(map(is_metadata, unread)):
        way_out = "to take the labels from a CSV or JSON Lines table, name the classes under its heading 'label'"
    return replace(data, notes=(*data.notes, f"{note}; {way_out}."))


def holds_classes(folder: Folder) -> bool:
    return any(map(has_classes, (folder, *folder.folders)))
