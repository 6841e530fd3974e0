"""Finding image files. Paths are strings in here, since a `Path` for each of a million files takes seconds."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from PIL import Image

from partwhole.errors import InputError

Include = str | Sequence[str]  # one glob or several; with none, every image is taken

# Pillow knows these formats' extensions but cannot decode them.
_UNREADABLE_FORMATS = {"BUFR", "GRIB", "HDF5", "MPEG", "PALM", "PDF"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "lost+found", "$recycle.bin"}
_RUN_FILES = ("config.json", "model.safetensors")


def find_images(paths: Iterable[str | Path], include: Include = ()) -> list[Path]:
    """Each file as it is given, and each folder's images at every depth that match `include`, sorted."""
    found = []
    for path in map(Path, paths):
        try:
            is_file = path.exists() and not path.is_dir()
        except OSError as error:
            raise _unsearchable(path, error) from error
        if is_file:
            found.append(path)
        elif not path.exists():
            raise InputError(f"{path} does not exist; give an image file or a folder of images.")
        elif images := Folder(path).images:
            require_match(images, include, path)
            found += map(Path, matching(images, include))
        else:
            raise InputError(f"{path} holds no images; give a folder with files such as .png or .jpg.")
    return found


class Folder:
    """What a folder holds, sorted, without hidden names, clutter and runs. It is listed once, when first asked."""

    def __init__(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        self.path, self.name = path, path.name
        self._above = above

    @cached_property
    def files(self) -> list[str]:
        """The files directly in it."""
        return [entry for entry in self._entries if isinstance(entry, str)]

    @cached_property
    def folders(self) -> list["Folder"]:
        """The folders directly in it, except those that are only there to hold runs."""
        return [entry for entry in self._entries if isinstance(entry, Folder) and (entry.images or not entry._has_runs)]

    @cached_property
    def image_folders(self) -> list["Folder"]:
        """The folders directly in it that have images at some depth."""
        return [folder for folder in self.folders if folder.images]

    @cached_property
    def all_files(self) -> list[str]:
        """The files at every depth."""
        if self._is_run:
            return []
        return [file for entry in self._entries for file in ([entry] if isinstance(entry, str) else entry.all_files)]

    @cached_property
    def images(self) -> list[str]:
        """The images at every depth."""
        return list(filter(is_image, self.all_files))

    @cached_property
    def _is_run(self) -> bool:
        # A run that the user names is searched like any folder.
        return bool(self._above) and all(str(self.path / name) in self.files for name in _RUN_FILES)

    @cached_property
    def _has_runs(self) -> bool:
        return self._is_run or any(isinstance(entry, Folder) and entry._has_runs for entry in self._entries)

    @cached_property
    def _entries(self) -> list["str | Folder"]:
        try:
            above = (*self._above, self.path.resolve())
            with os.scandir(self.path) as listing:
                entries = [e for e in listing if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]
            return [
                Folder(self.path / entry.name, above) if entry.is_dir() else entry.path
                for entry in sorted(entries, key=lambda entry: entry.name)
                if not (entry.is_symlink() and entry.is_dir() and Path(entry).resolve() in above)  # A circle.
            ]
        except OSError as error:
            raise _unsearchable(self.path, error) from error


def suffix(path: str) -> str:
    """In lower case, with its dot."""
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


def is_image(path: str) -> bool:
    """By its name alone."""
    return path[path.rfind(".") :].lower() in _image_suffixes()


def tail(path: str, depth: int) -> list[str]:
    """The last `depth` names of a path, in one letter case and one Unicode form."""
    return ("/" * depth + unicodedata.normalize("NFC", path).lower().replace("\\", "/")).split("/")[-depth:]


def matching(paths: Sequence[str], include: Include) -> list[str]:
    """The paths whose last names match a glob. A `*` stays within one name, so folders higher up never count."""
    if not include:
        return list(paths)
    chosen: set[str] = set()
    for glob in _globs(include):
        depth = max(1, len(PurePosixPath(glob.replace("\\", "/").strip("/")).parts))
        tests = [re.compile(fnmatch.translate(name)).match for name in tail(glob, depth)]
        chosen.update(p for p in paths if all(test(name) for test, name in zip(tests, tail(p, depth), strict=True)))
    return [path for path in paths if path in chosen]


def require_match(paths: Sequence[str], include: Include, owner: Path) -> None:
    """Refuse an `include` that leaves none of `paths`."""
    if include and paths and not any(matching(paths[k : k + 1000], include) for k in range(0, len(paths), 1000)):
        examples = ["/".join(Path(path).parts[-2:]) for path in (*paths[:2], paths[-1])]
        raise InputError(
            f"--include {' '.join(map(repr, _globs(include)))} matches no image in {owner}, whose names are like "
            f"{few(dict.fromkeys(examples))}; give a glob that matches some, such as '*{suffix(paths[0])}'."
        )


def few(names: Iterable[str]) -> str:
    """The first names, for a message."""
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def _globs(include: Include) -> Sequence[str]:
    return [include] if isinstance(include, str) else include


@cache
def _image_suffixes() -> set[str]:
    return {ending for ending, name in Image.registered_extensions().items() if name not in _UNREADABLE_FORMATS}


def _unsearchable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be searched ({error.strerror}); check it and its permissions.")
