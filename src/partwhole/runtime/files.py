"""Writing files so that nothing is lost."""

import contextlib
import itertools
import os
import time
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

from partwhole.errors import InputError

_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)


def write_file(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, and never a part of either."""
    partial, advice = partial_path(path), "check the disk and the folder"
    try:
        partial.unlink(missing_ok=True)  # one that a killed process left may be a hard link to a file in use
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        advice = "close any program that has it open, and check the folder"
        replace_path(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise InputError(f"{path} cannot be written ({error.strerror}); {advice}.") from error


def partial_path(path: Path) -> Path:
    """Where `path` is written before it is renamed. The name is short, since `path`'s may be the longest allowed."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.partial")


def replace_path(source: Path, target: Path) -> None:
    retried(lambda: source.replace(target))


def retried(change: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file that is open, as in a virus scanner or a `predict`, so wait a bit."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            change()
            return
        time.sleep(seconds)
    change()


def unused_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The first of `name`, `name-2`, `name-3` and so on that is not taken."""
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(itertools.filterfalse(is_taken, itertools.chain([name], numbered)))


def make_folder(folder: Path) -> None:
    """Fails now if it is not writable, and not after an hour of training."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Not tempfile, which on Windows takes "access denied" for a name clash and tries two billion more names.
        (probe := folder / f".{uuid.uuid4().hex}.partial").touch(exist_ok=False)
        retried(probe.unlink)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be written to ({error.strerror}); choose another.") from error
