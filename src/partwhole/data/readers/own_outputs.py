"""Recognising what partwhole's own commands wrote, so that it is never read as data."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

_PNG_MARK = b"tEXtSoftware\0partwhole"
_GIF_MARK = b"\x21\xfe\x09partwhole\0"  # a comment block
_JSON_MARK = b'{"info":{"contributor":"partwhole"'
_HEADER_BYTES = 1024  # a GIF's comment follows its palette of up to 768 bytes
_LONG_SERIES = 200
_NO_DIGITS = str.maketrans("", "", "0123456789")

# The first release neither marked its pictures nor listed them in a run's config, so those are known by name.
_PARSE_PICTURES = (".parse.png", ".settling.gif")
VERSION_1_PICTURES = (
    "confusion.png",
    "curves.png",
    "example.png",
    "fields.png",
    "islands.png",
    "mistakes.png",
    "parse.png",
    "perturbations.png",
    "poses.png",
    "reconstructions.png",
    "settling.gif",
    "transformations.png",
)
_RUN_FILES = frozenset({"config.json", "model.safetensors"})
_SPLIT_FOLDERS = ("train", "val", "valid", "validation", "test")
_TRAINING_FILES = frozenset({".lock", ".pending", "fingerprints.safetensors", "resume.pt"})


def is_drawn(path: str | Path) -> bool:
    """Whether the file carries the mark that partwhole puts in its PNG, GIF and COCO files. False if unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            header = file.read(_HEADER_BYTES)
    except (OSError, ValueError):
        return False
    return _PNG_MARK in header or _GIF_MARK in header or header.startswith(_JSON_MARK)


def is_run(names: Collection[str]) -> bool:
    """Whether a folder with entries of these names holds a stored model."""
    return all(name in names for name in _RUN_FILES)


def is_run_in_data(folder: Path) -> bool:
    """Whether the model in this folder was saved into a split's or a class's folder, whose images stay data."""
    # A run that is saved into the data folder keeps its backbone in any class folder of that name.
    if folder.name.lower() in (*_SPLIT_FOLDERS, "backbone"):
        return True
    try:
        return folder.name in json.loads((folder / "config.json").read_bytes())["classes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def is_from_training(names: Collection[str]) -> bool:
    """Whether a training, finished or not, has written in a folder with entries of these names."""
    return any(name in names for name in _TRAINING_FILES) or any(name.startswith("events.out.") for name in names)


def drawn_among(entries: Iterable[os.DirEntry[str]], in_run: bool) -> set[str]:
    """The names of partwhole's pictures among the sorted entries of one folder.

    Opening every file of a large set would be slow, above all on a network drive. So of a long series of names that
    differ only in their digits, the rest are opened only if the first or the last is marked.
    """
    drawn: set[str] = set()
    series = defaultdict(list)
    for entry in entries:
        name = entry.name
        if name[-4:].lower() in (".png", ".gif") and entry.is_file():
            if name.endswith(_PARSE_PICTURES) or (in_run and name in VERSION_1_PICTURES):
                drawn.add(name)
            else:
                series[name.translate(_NO_DIGITS)].append(entry)
    for files in series.values():
        if len(files) < _LONG_SERIES or is_drawn(files[0].path) or is_drawn(files[-1].path):
            drawn.update(file.name for file in files if is_drawn(file.path))
    return drawn
