"""From the paths that a table gives to the files that they mean."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import Folder, suffix, tail
from partwhole.data.readers.split_names import mentioned_split
from partwhole.data.readers.table.columns import Entry
from partwhole.errors import InputError

_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def locate(table: Path, entries: list[Entry], split: SplitName | None) -> list[str]:
    """The file that each entry names. A missing one raises an error, or gives "" if `split` is None."""
    paths = [posixpath.normpath(entry.path.replace("\\", "/")) for entry in entries]
    # Absolute paths may come from another machine, so the leading folders that all of them share may be dropped.
    shared = os.path.commonprefix([path.split("/")[:-1] for path in paths if _ABSOLUTE.match(path)])  # noqa: RUF071
    folder = str(table.parent)
    cuts = [len(shared) if _ABSOLUTE.match(path) else 0 for path in paths]
    files = [_existing(folder, path, cut) for path, cut in zip(paths, cuts, strict=True)]
    if any(files):
        fix_case = _case_corrector()
        files = [file or _existing(folder, paths[k], cuts[k], fix_case) for k, file in enumerate(files)]
    else:
        files = _search(table, entries, paths, split or "train")
    if split and (missing := [entry for entry, file in zip(entries, files, strict=True) if not file]):
        raise InputError(
            f"{len(missing):,} of the {len(entries):,} {split} images in {table} cannot be found, the first being "
            f"'{missing[0].path}' on line {missing[0].line}; give paths that start from {folder}, or delete those rows."
        )
    return files


def _existing(folder: str, path: str, max_cut: int, fix_case: Callable[[str], str] = str) -> str:
    for cut in range(max_cut + 1):
        file = fix_case(os.path.normpath(os.path.join(folder, path.split("/", cut)[-1])))  # noqa: PTH118
        if os.path.isfile(file):  # noqa: PTH113
            return file
    return ""


def _case_corrector() -> Callable[[str], str]:
    """A function that corrects a path's letter case to that of the one file it matches. It caches the listings."""

    @cache
    def listing(folder: Path) -> dict[str, list[Path]]:
        names = defaultdict(list)
        with suppress(OSError, ValueError):
            for entry in folder.iterdir():
                names[tail(entry.name, 1)[0]].append(entry)
        return names

    def corrected(path: Path) -> Path:
        if not path.name or os.path.exists(path):  # noqa: PTH110
            return path
        matches = listing(corrected(path.parent)).get(tail(path.name, 1)[0], [])
        return matches[0] if len(matches) == 1 else path

    return lambda path: str(corrected(Path(path)))


def _search(table: Path, entries: list[Entry], paths: list[str], split: SplitName) -> list[str]:
    """Find each image anywhere below the table, since tables often omit the images' folder or suffix."""
    by_tail = defaultdict(list)
    depths = {path.count("/") + 1 for path in paths}
    root = Folder(table.parent)
    for file in root.images:
        for depth in depths:
            for name in (file, file[: -len(suffix(file))]):
                by_tail[tuple(tail(name, depth))].append(file)
    choices = [by_tail[tuple(tail(path, path.count("/") + 1))] for path in paths]
    if any(len(files) > 1 for files in choices):
        # Such as train/1.png and test/1.png. Then no row may take its image from another split.
        own = {file for child in root.folders if mentioned_split(child.name) == split for file in child.images}
        choices = [[file for file in files if file in own] for files in choices] if own else choices
    for entry, files in zip(entries, choices, strict=True):
        if len(files) > 1:
            raise InputError(
                f"'{entry.path}' on line {entry.line} of {table} could be {files[0]} or {files[1]}; give paths that "
                f"start from {table.parent}, with their suffixes."
            )
    return [files[0] if files else "" for files in choices]
