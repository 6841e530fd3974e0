"""Writing files so that nothing is lost."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from partwhole.errors import InputError


def write_file(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, and never a part of either."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise InputError(f"{path} cannot be written ({error.strerror}); check the disk and the folder.") from error


def unused_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The first of `name`, `name-2`, `name-3` and so on that is not taken."""
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(itertools.filterfalse(is_taken, itertools.chain([name], numbered)))


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # now, and not after an hour of training
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be written to ({error.strerror}); choose another.") from error
