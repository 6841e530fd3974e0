"""Tables that lie among the images they label, at any depth, as Hugging Face and Roboflow keep them."""

import re
from collections.abc import Iterator
from pathlib import Path

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import Folder, suffix
from partwhole.data.readers.split_names import SPLIT_WORDS, exact_split, mentioned_split, paired_splits, splits_among

Tables = dict[Path, SplitName | None]  # None where neither a table's name nor its folder says which split it is

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_STANDARD_NAMES = ("metadata", "_classes")
_SPLIT = "|".join((*SPLIT_WORDS, "dev", "eval", "evaluation"))
_LIKELY_NAME = re.compile(rf"(({_SPLIT})[-_ ]?)?_?(metadata|classes|labels?|annotations?)?([-_ ]?({_SPLIT}))?")


def is_metadata(table: Path) -> bool:
    """Whether its name alone says that it labels the images around it."""
    return table.stem.lower() in _STANDARD_NAMES and suffix(table.name) in _SUFFIXES


def find_metadata(root: Folder) -> Tables:
    """The metadata tables below `root`, or none unless they cover the training images."""
    tables = dict(_search(root, None, is_root=True))
    owners = {table.parent for table in tables}

    def is_covered(folder: Folder) -> bool:
        return folder.path in owners or (bool(folder.image_folders) and all(map(is_covered, folder.image_folders)))

    return tables if "train" in tables.values() or is_covered(root) else {}


def _search(folder: Folder, split: SplitName | None, is_root: bool = False) -> Iterator[tuple[Path, SplitName | None]]:
    if not folder.other_files:
        return
    tables = [Path(file) for file in folder.files if suffix(file) in _SUFFIXES]
    likely = [table for table in tables if _LIKELY_NAME.fullmatch(table.stem.lower()) and table.suffix != ".parquet"]
    if split and len(tables) == 1 and len(folder.image_folders) < 2:  # Nothing else could label this split.
        likely = tables
    if is_root:  # Other CSV files at the top have their own rules.
        likely = [table for table in likely if suffix(table.name) == ".jsonl"]
    named = paired_splits(table.stem for table in likely)
    if standard := sorted(filter(is_metadata, tables), key=lambda table: _SUFFIXES.index(suffix(table.name))):
        yield standard[0], split
    elif len(likely) == 1 or len(named) == len(likely):
        yield from ((table, split or named.get(table.stem) or mentioned_split(table.stem)) for table in likely)
    splits = splits_among(child.name for child in folder.image_folders)
    for child in folder.folders:
        is_alone = folder.image_folders == [child] or exact_split(child.name) == "train"
        own = splits.get(child.name) or (exact_split(child.name) if is_alone else None)
        # A folder beside the splits, such as `unlabelled`, belongs to none of them.
        if own or not splits:
            yield from _search(child, split or own)
