"""CSV, TSV and JSON Lines tables of paths and labels."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from partwhole.data.dataset import DataSet, LazyImages, SplitName
from partwhole.data.readers.files import Folder, Include, matching, require_match
from partwhole.data.readers.labels import Labelled, assemble, class_key
from partwhole.data.readers.split_names import mentioned_split, splits_in_paths
from partwhole.data.readers.table.cells import NoLabelsError
from partwhole.data.readers.table.columns import Entry, read_entries
from partwhole.data.readers.table.metadata import Tables
from partwhole.data.readers.table.paths import locate
from partwhole.errors import InputError

LAYOUT = "table"
SUFFIXES = (".csv", ".tsv")


class Listing(NamedTuple):
    """The parsed rows of some tables, before their paths are resolved to files."""

    tables: Tables
    entries: dict[Path, list[Entry]]
    notes: list[str]
    is_guess: bool  # no heading says which column has the labels


def listing(tables: Tables) -> Listing:
    notes: list[str] = []
    found = {table: read_entries(table, notes) for table in tables}
    is_guess = all(guessed for _, guessed in found.values())
    return Listing(tables, {table: entries for table, (entries, _) in found.items()}, notes, is_guess)


def read(
    source: Path,
    listed: Listing,
    splits: tuple[SplitName, ...],
    include: Include = (),
    image_root: Folder | None = None,
    is_complete: bool = False,
) -> DataSet:
    """A row's split is given by its column of splits, or else by its table, or else by its image's path.

    Args:
        image_root: a folder to search for images that no row lists. Those beside listed images get a warning.
        is_complete: the tables are meant to list every image in `image_root`.
    """
    notes = list(listed.notes)
    groups: dict[tuple[SplitName, Path], list[Entry]] = defaultdict(list)
    located: dict[Path, dict[int, str]] = defaultdict(dict)  # by table and line
    for table, entries in listed.entries.items():
        default = listed.tables[table]
        has_splits = any(entry.split for entry in entries)
        if not (has_splits or default or mentioned_split(table.stem)):
            # The files' own paths decide, since a table may give only their names.
            files = locate(table, entries, None) if any(entry.labels for entry in entries) else [""] * len(entries)
            located[table] = {entry.line: file for entry, file in zip(entries, files, strict=True)}
            entries = _divided_by_path(table, entries, files, notes)
        elif not has_splits and len(listed.tables) == 1 and any(splits_in_paths([entry.path for entry in entries])):
            notes.append(
                f"{table} is read as one split, because of its name, though its paths name several; to keep them "
                "apart, call it labels.csv."
            )
        for entry in entries:
            groups[entry.split or default or "train", table].append(entry)
    # Multi-label is decided from all splits, so that a row means the same whichever splits are requested.
    several = next(filter(None, (_first_with_several(table, entries) for (_, table), entries in groups.items())), "")
    if several:
        notes.append(f"The task is multi-label, since {several}.")

    labels: dict[SplitName, dict[str, tuple[str, ...]]] = defaultdict(dict)
    unread: list[Entry] = []
    for (split, table), entries in groups.items():
        if split not in splits or not _has_labels(table, split, entries, bool(several), notes):
            unread += entries
            continue
        files = [located[table].get(entry.line, "") for entry in entries]
        for entry, file in zip(entries, files if all(files) else locate(table, entries, split), strict=True):
            labels[split][file] = tuple(dict.fromkeys(labels[split].get(file, ()) + (entry.labels or ())))

    used = [file for files in labels.values() for file in files]
    require_match(used, include, source)
    if image_root and used:
        notes += _unlisted(matching(image_root.images, include), set(used), unread, is_complete)
    found = {}
    for split, by_file in labels.items():
        paths = matching(sorted(by_file), include)
        found[split] = Labelled(LazyImages(paths), [by_file[path] for path in paths], paths)
    return assemble(str(source), LAYOUT, found, notes=notes)


def _divided_by_path(table: Path, entries: list[Entry], files: list[str], notes: list[str]) -> list[Entry]:
    splits = splits_in_paths([file or entry.path for file, entry in zip(files, entries, strict=True)])
    if any(splits) and None in splits:
        entry = entries[splits.index(None)]
        notes.append(
            f"Images of {table} that lie in no split's folder are read as training images: {splits.count(None):,}, "
            f"such as '{entry.path}' on line {entry.line}."
        )
    return [entry._replace(split=split) if split else entry for entry, split in zip(entries, splits, strict=True)]


def _has_labels(table: Path, split: SplitName, entries: list[Entry], is_multi_label: bool, notes: list[str]) -> bool:
    empty = [entry for entry in entries if entry.labels is None]
    if len(empty) == len(entries):
        if split == "train":
            raise NoLabelsError(f"{table} gives its training images no labels; add them under the heading 'label'.")
        notes.append(f"The {split} images of {table} are left out, since they have no labels.")
        return False
    if empty and not is_multi_label:
        raise InputError(
            f"Line {empty[0].line} of {table} has no label ({len(empty):,} such in all), since NA, N/A, NaN and "
            "null are read as missing, like an empty cell; write another name there, or delete the row."
        )
    return True


def _unlisted(images: list[str], used: Collection[str], unread: list[Entry], anywhere: bool) -> Iterator[str]:
    """A warning about images that no row lists. `unread` rows have no resolved files, so they are matched by name."""
    folders = {os.path.dirname(file) for file in used}  # noqa: PTH120
    names = {entry.path.replace("\\", "/").rpartition("/")[2].lower() for entry in unread}
    rest = (Path(file) for file in images if file not in used)
    if rest_files := [
        file
        for file in rest
        if (anywhere or str(file.parent) in folders) and names.isdisjoint((file.name.lower(), file.stem.lower()))
    ]:
        yield f"Images that no table lists are left out: {len(rest_files):,}, such as {rest_files[0]}."


def _first_with_several(table: Path, entries: list[Entry]) -> str:
    seen: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        seen[entry.path].update(map(class_key, entry.labels or ()))
        if len(seen[entry.path]) > 1:
            return f"line {entry.line} of {table} gives '{entry.path}' more than one label"
    return ""
