"""Replacing all of a run's files as one transaction.

The folder may also hold the user's files, so it cannot be swapped with a rename. Instead the old files are hard-linked
into `PREVIOUS` while the new ones go in. For as long as that exists, readers open it and the next writer restores it.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from partwhole.errors import InputError
from partwhole.runtime.display import warn
from partwhole.runtime.files import partial_path, replace_path, retried
from partwhole.storage.run_files import CARD, CONFIG, own_files

PREVIOUS = ".previous"
_STAGING, _TRASH = ".staging", ".trash"
_ADDED = ".added"  # in PREVIOUS: an empty file for each that the old run lacked


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder in which to write a new run. A failure of the disk is an `InputError`."""
    staged = folder / _STAGING
    try:
        with _writing(folder):
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def install(new: Path, folder: Path, *, without: Iterable[str] = ()) -> None:
    """Make the run in `new` the run of `folder`. If this raises, or the process dies, the old run is still there."""
    old, names = own_files(folder), _files(new) - set(without)
    require_no_collision(folder, names)
    for name in sorted(kept := _foreign(folder, names)):
        if name != CARD:
            warn_of_kept(folder / name)
    names -= kept
    with _writing(folder):
        snapshot = _empty_trash(folder)
        try:
            snapshot.mkdir()
            _mirror(folder, snapshot, old)
            for marker in (snapshot / _ADDED / name for name in names - old):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
            replace_path(snapshot, folder / PREVIOUS)
            _remove(folder, old - names)
            _mirror(new, folder, names)
            discard(folder / PREVIOUS)  # the commit
        except BaseException:
            with contextlib.suppress(InputError):
                roll_back(folder)
            raise


def roll_back(folder: Path) -> None:
    """Undo an `install` that was cut short, if there was one, and free the space of what it left."""
    if (previous := folder / PREVIOUS).is_dir():
        with _writing(folder):
            added = _files(previous / _ADDED)
            _remove(folder, added)
            _mirror(previous, folder, _files(previous))
            discard(previous)
    _empty_trash(folder)


def discard(path: Path) -> None:
    """Delete one of our hidden folders. It is renamed first, so that half of it is never taken for a run."""
    if path.exists():
        replace_path(path, _empty_trash(path.parent))
        _empty_trash(path.parent)


def remove_run(folder: Path) -> None:
    _remove(folder, own_files(folder))


def require_no_collision(folder: Path, names: Iterable[str]) -> None:
    """Refuse to replace a user's file. The card and the pictures are optional, so those are just left out."""
    if taken := sorted(name for name in _foreign(folder, names) - {CARD} if not name.endswith((".png", ".gif"))):
        raise InputError(
            f"{folder / taken[0]} is not part of a run, and would be lost; move it, or choose another folder."
        )


def warn_of_kept(path: Path) -> None:
    warn(f"{path} was not drawn by partwhole, so it is kept, and the run's picture of that name is left out.")


def _foreign(folder: Path, names: Iterable[str]) -> set[str]:
    return {name for name in names if os.path.lexists(folder / name)} - own_files(folder)


def _files(folder: Path) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if not path.parts[0].startswith(".")}


def _mirror(source: Path, target: Path, names: set[str]) -> None:
    """The config goes last: it is what makes a folder a run."""
    for name in sorted(names, key=lambda name: (name == CONFIG, name)):
        original, path = (source / name).resolve(), target / name
        if path.exists() and path.samefile(original):
            continue
        path.parent.mkdir(exist_ok=True)
        (partial := partial_path(path)).unlink(missing_ok=True)
        try:
            try:
                os.link(original, partial)
            except OSError:  # FAT and many network drives have no hard links
                shutil.copy2(original, partial)
            replace_path(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def _remove(folder: Path, names: set[str]) -> None:
    for path in (folder / name for name in sorted(names, key=lambda name: (name != CONFIG, name))):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            retried(path.unlink)
        if path.parent != folder:
            with contextlib.suppress(OSError):  # unless it holds more
                path.parent.rmdir()


def _empty_trash(folder: Path) -> Path:
    shutil.rmtree(folder / _TRASH, ignore_errors=True)
    return folder / _TRASH


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The run in {folder} cannot be written ({error.strerror}), and any older one is kept; check the disk, "
            "and close any program that has its files open."
        ) from error
