"""CSV and TSV tables of paths and labels."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from partwhole.data.dataset import DataSet, Loose, SplitName
from partwhole.data.files import Include, matching, require_match
from partwhole.data.formats.table.columns import Entry, read_entries
from partwhole.data.formats.table.paths import locate
from partwhole.data.labels import Labelled, assemble, class_key
from partwhole.errors import InputError

LAYOUT = "table"
SUFFIXES = (".csv", ".tsv")


def read(
    source: Path, tables: Mapping[SplitName, Path], splits: tuple[SplitName, ...], include: Include = ()
) -> DataSet:
    """The rows of each table are in its split, unless a column gives another."""
    notes: list[str] = []
    groups: dict[tuple[SplitName, Path], list[Entry]] = defaultdict(list)
    for default, table in tables.items():
        for entry in read_entries(table, notes):
            groups[entry.split or default, table].append(entry)
    # All splits decide this, so that a row means the same whichever are asked for.
    several = next(filter(None, (_first_with_several(table, entries) for (_, table), entries in groups.items())), "")
    if several:
        notes.append(f"The task is multi-label, since {several}.")

    labels: dict[SplitName, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for (split, table), entries in groups.items():
        if split not in splits:
            continue
        empty = [entry for entry in entries if entry.labels is None]
        if len(empty) == len(entries):
            if split == "train":
                raise InputError(f"{table} gives its training images no labels; add them under the heading 'label'.")
            notes.append(f"The {split} images of {table} are left out, since they have no labels.")
            continue
        if empty and not several:
            raise InputError(
                f"Line {empty[0].line} of {table} has no label ({len(empty):,} such in all), since NA, N/A, NaN and "
                "null are read as missing, like an empty cell; write another name there, or delete the row."
            )
        for entry, file in zip(entries, locate(table, entries, split), strict=True):
            labels[split][file] = tuple(dict.fromkeys(labels[split].get(file, ()) + (entry.labels or ())))

    require_match([file for files in labels.values() for file in files], include, source)
    found = {}
    for split, files in labels.items():
        paths = matching(sorted(files), include)
        found[split] = Labelled(Loose(paths), [files[path] for path in paths], paths)
    return assemble(str(source), LAYOUT, found, notes=notes)


def _first_with_several(table: Path, entries: list[Entry]) -> str:
    seen: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        seen[entry.path].update(map(class_key, entry.labels or ()))
        if len(seen[entry.path]) > 1:
            return f"line {entry.line} of {table} gives '{entry.path}' more than one label"
    return ""
