"""Writing a command's pictures into a folder that may also hold its inputs and the user's other files."""

import itertools
import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from partwhole.data.readers.own_outputs import is_drawn
from partwhole.errors import InputError
from partwhole.runtime.files import make_folder, write_file

_MAX_NAME_BYTES = 255  # on ext4; APFS and NTFS allow at least as much


class OutputFolder:
    """Names the pictures of each input `STEM.SUFFIX`, such as `cat.parse.png` for `cat.jpg`.

    The first input with a stem keeps it. A later one gets a number, as in `cat-2`, that gives it no other input's
    stem. No picture takes an input's place. Names are compared as macOS compares them, whatever the system.

    Attributes:
        inputs: those given, less the pictures that an earlier command left in the folder, which `*.png` also matches.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path], suffixes: Sequence[str]) -> None:
        self.folder = folder.expanduser()
        make_folder(self.folder)
        self._suffixes = [f".{suffix}" for suffix in suffixes]
        self.inputs = [path for path in inputs if not (self._stems_replacing(path) and is_drawn(path))]

        taken = {stem for path in self.inputs for stem in self._stems_replacing(path)}
        reserved = {_folded(path.stem) for path in self.inputs}
        longest = max(self._suffixes, key=len)
        candidates: dict[str, Iterator[str]] = {}  # kept between inputs, or n equal stems would take n² tries
        self._stems: dict[Path, str] = {}
        for path in dict.fromkeys(self.inputs):
            own = _folded(path.stem)
            names = candidates.setdefault(path.stem, _numbered(path.stem, longest))
            stem = next(
                stem
                for stem in (name.removesuffix(longest) for name in names)
                if _folded(stem) not in taken and (_folded(stem) == own or _folded(stem) not in reserved)
            )
            taken.add(_folded(stem))
            self._stems[path] = stem

    def stem(self, source: Path) -> str | None:
        """The stem of its pictures, or None if it is not one of `inputs`."""
        return self._stems.get(source)

    def write(self, source: Path, pictures: Mapping[str, bytes]) -> list[Path]:
        """Write the pictures of one of `inputs`, which are keyed by their suffixes, and return their paths."""
        stem = self._stems[source]
        paths = [self.folder / f"{stem}.{suffix}" for suffix in pictures]
        if stem != source.stem:
            warnings.warn(f"{source} is drawn as {paths[0]}, since its own name is taken or too long.", stacklevel=2)
        for path, content in zip(paths, pictures.values(), strict=True):
            write_picture(path, content)
        return paths

    def _stems_replacing(self, path: Path) -> list[str]:
        """The stems whose pictures would replace `path`, or the file that it links to."""
        return [
            _folded(file.name).removesuffix(suffix)
            for file in ([path, path.resolve()] if path.is_symlink() else [path])
            for suffix in self._suffixes
            if _folded(file.name).endswith(suffix) and file.parent.samefile(self.folder)
        ]


def write_picture(path: Path, content: bytes, kind: str = "a picture") -> None:
    """Warns if it replaces a different picture that partwhole drew. Any other file there is kept, as `NAME.bak`."""
    if path.is_file() and is_drawn(path):
        if path.read_bytes() != content:
            write_file(path, content)
            warnings.warn(f"{path} was replaced; it held {kind} from an earlier command.", stacklevel=2)
        return
    if path.is_file():
        backups = (path.with_name(name) for name in _numbered(path.name, ".bak"))
        backup = next(itertools.filterfalse(os.path.lexists, backups))
        try:
            path.rename(backup)
        except OSError as error:
            raise InputError(f"{path} is in the way ({error.strerror}); choose another folder.") from error
        warnings.warn(f"{path} held another file, which is now {backup}.", stacklevel=2)
    write_file(path, content)


def _numbered(stem: str, suffix: str) -> Iterator[str]:
    """`stem`, `stem-2`, `stem-3` and so on, each with `suffix`, and with the stem cut to fit a file name."""
    for number in itertools.count(1):
        ending = suffix if number == 1 else f"-{number}{suffix}"
        while len(os.fsencode(stem + ending)) > _MAX_NAME_BYTES:
            stem = stem[:-1]
        yield stem + ending


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
