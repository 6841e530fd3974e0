"""Expanding `*`, `?` and `~` in paths, which the shells of Windows leave to the program.

Typer would do that to every argument, and so turn the pattern of `--include "*.png"` into file names.
"""

import glob
import os
from pathlib import Path
from typing import TypeVar

from partwhole.errors import InputError

P = TypeVar("P", str, Path)


def expand_paths(paths: list[P] | None) -> list[P]:
    """The callback of an argument that takes several paths. One that exists, or matches nothing, stays as it is."""
    return [type(path)(match) for path in paths or () for match in _matches(os.fspath(path))]


def expand_path(path: P | None) -> P | None:
    """The callback of an argument that takes one path."""
    if path is None:
        return None
    first, *others = expand_paths([path])
    if others:
        raise InputError(f"{path} matches both {first} and {others[0]}; give just one.")
    return first


def _matches(text: str) -> list[str]:
    if os.path.lexists(text):
        return [text]
    text = os.path.expanduser(text)  # noqa: PTH111 (a Path would turn hf://NAME into hf:/NAME)
    pattern = text.replace("[", "[[]")  # on Windows, brackets are part of a name
    return sorted(glob.glob(pattern, recursive=True)) or [text]  # noqa: PTH207
