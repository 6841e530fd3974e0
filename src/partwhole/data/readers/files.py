"""Finding image files. Paths are strings in here, since a `Path` for each of a million files takes seconds."""

import fnmatch
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from partwhole.data.readers import own_outputs
from partwhole.data.readers.decoders import image_suffixes
from partwhole.data.readers.own_outputs import is_drawn as is_drawn
from partwhole.errors import InputError

Include = str | Sequence[str]  # one glob or several; with none, every image is taken

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "lost+found", "$recycle.bin"}
_OTHER_PICTURES = re.compile(
    r"\.(arw|cr[23w]|dng|nef|nrw|orf|pef|raf|raw|rw2|rwl|sr[2fw]|x3f|3fr|iiq|erf|kdc|mrw"  # cameras
    r"|nii|nrrd|mh[ad]|svs|ndpi|mrxs|czi|nd2|lif|lsm|dm[34]|mrc"  # scanners and microscopes
    r"|avif|jxl|eps|wmf|emf|fits?|jxr|svg|exr|xcf|mp4|mov|avi|mkv|webm)(\.gz)?$",
    re.IGNORECASE,
)
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")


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
        else:
            images = _images_in(Folder(path), is_filtered=bool(include))
            require_match(images, include, path)
            found += map(Path, matching(images, include))
    return found


def _images_in(folder: "Folder", is_filtered: bool) -> list[str]:
    others = [file for file in folder.other_files if is_other_picture(file) or file.lower().endswith(ARCHIVES)]
    if not folder.images:
        if others:
            raise InputError(f"{folder.path} holds no images that can be read; unpack or convert {others[0]} first.")
        raise InputError(
            f"{folder.path} holds no images{' but those that partwhole drew' if folder.has_output else ''}; give "
            "image files, or a folder with files such as .png or .jpg."
        )
    if others and not is_filtered:
        warnings.warn(
            f"Files that partwhole cannot read are left out: {len(others):,}, such as {others[0]}; unpack or convert "
            "them to use them.",
            stacklevel=3,
        )
    return folder.images


class _Listing(NamedTuple):
    entries: list["str | Folder"]
    is_run: bool  # whether it is a run folder, and not also a class or a split
    has_output: bool


class Folder:
    """What a folder holds, sorted, without hidden and system files, runs and the pictures that partwhole drew.

    It is listed lazily, and only once.
    """

    def __init__(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        self.path, self.name = path, path.name
        self._above = above

    @cached_property
    def files(self) -> list[str]:
        """The files directly in it."""
        return [entry for entry in self._entries if isinstance(entry, str)]

    @cached_property
    def folders(self) -> list["Folder"]:
        """The folders directly in it, except those that are only there to hold what partwhole wrote."""
        return [folder for folder in self._children if folder.images or not folder.has_output]

    @cached_property
    def image_folders(self) -> list["Folder"]:
        """The folders directly in it that have images at some depth."""
        return [folder for folder in self.folders if folder.images]

    @cached_property
    def runs(self) -> list["Folder"]:
        """The run folders directly in it."""
        return [folder for folder in self._children if folder._listing.is_run]

    @cached_property
    def all_files(self) -> list[str]:
        """The files at every depth."""
        return [file for entry in self._entries for file in ([entry] if isinstance(entry, str) else entry.all_files)]

    @cached_property
    def images(self) -> list[str]:
        """The images at every depth."""
        if not self._children:
            return self.own_images
        own = set(self.own_images)
        found = []
        for entry in self._entries:
            if isinstance(entry, Folder):
                found += entry.images
            elif entry in own:
                found.append(entry)
        return found

    @cached_property
    def own_images(self) -> list[str]:
        """The images directly in it."""
        return [file for file in self.files if is_image(file) or _is_bare_dicom(file)]

    @cached_property
    def other_files(self) -> list[str]:
        """The files at every depth that are not images."""
        images = set(self.images) if len(self.images) < len(self.all_files) else None
        return [] if images is None else [file for file in self.all_files if file not in images]

    @cached_property
    def has_output(self) -> bool:
        """Whether partwhole has written in it, at any depth."""
        return self._listing.has_output or any(folder.has_output for folder in self._children)

    def walk(self) -> Iterator["Folder"]:
        """Itself, and its folders at every depth."""
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def without(self, paths: Collection[str]) -> "Folder":
        """A view that lacks these files and folders, at any depth."""
        view = Folder(self.path, self._above)
        entries = [
            entry if isinstance(entry, str) else entry.without(paths)
            for entry in self._listing.entries
            if (entry if isinstance(entry, str) else str(entry.path)) not in paths
        ]
        view._listing = self._listing._replace(entries=entries)
        return view

    @cached_property
    def _children(self) -> list["Folder"]:
        return [entry for entry in self._entries if isinstance(entry, Folder)]

    @property
    def _entries(self) -> list["str | Folder"]:
        # A run that the user names is searched like any folder.
        return [] if self._above and self._listing.is_run else self._listing.entries

    @cached_property
    def _listing(self) -> _Listing:
        try:
            above = (*self._above, self.path.resolve())
            with os.scandir(self.path) as listing:
                by_name = {entry.name: entry for entry in listing}
            shown = [by_name[name] for name in sorted(by_name) if name[0] != "." and name.lower() not in _SYSTEM_FILES]
            is_run = own_outputs.is_run(by_name)
            drawn = own_outputs.drawn_among(shown, is_run)
            entries = [
                Folder(self.path / entry.name, above) if entry.is_dir() else entry.path
                for entry in shown
                if entry.name not in drawn
                and not (entry.is_symlink() and entry.is_dir() and Path(entry).resolve() in above)  # a loop
            ]
        except OSError as error:
            raise _unsearchable(self.path, error) from error
        has_output = is_run or bool(drawn) or own_outputs.is_from_training(by_name)
        return _Listing(entries, is_run and not own_outputs.is_run_in_data(self.path), has_output)


def suffix(path: str) -> str:
    """The file extension in lower case, with its dot."""
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


def is_image(path: str) -> bool:
    """Whether its suffix is that of a readable image format."""
    return path[path.rfind(".") :].lower() in image_suffixes()


def has_usual_suffix(path: str) -> bool:
    """Whether it ends in what looks like a file extension, unlike IM0001, scan.001 and subject01.happy."""
    return bool(re.fullmatch(r"\.[a-z][a-z0-9]{0,3}", suffix(path)))


def is_other_picture(path: str) -> bool:
    """Whether its name is that of an image or a video in a format that is not read."""
    return not is_image(path) and bool(_OTHER_PICTURES.search(path))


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
            f"{short_list(dict.fromkeys(examples))}; give a glob that matches some, such as '*{suffix(paths[0])}'."
        )


def short_list(names: Iterable[str]) -> str:
    """The first four names and a count of the rest, for a message."""
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def _is_bare_dicom(path: str) -> bool:
    """Scanners write names with no extension, so only the content tells. A DICOMDIR is an index, and no image."""
    if has_usual_suffix(path) or path.upper().endswith("DICOMDIR") or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with Path(path).open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def _globs(include: Include) -> Sequence[str]:
    return [include] if isinstance(include, str) else include


def _unsearchable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be searched ({error.strerror}); check it and its permissions.")
