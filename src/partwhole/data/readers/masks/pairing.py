"""Which mask belongs to which photograph, by their names and, where those repeat, by their folders."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from partwhole.data.readers.masks.names import folded, photo_stem, split_of, stem_of, subject_of
from partwhole.errors import InputError

Key = tuple[str, ...]  # a file's name, then the subjects of its folders from the innermost outwards
Subfolders = Callable[[Path], set[str]]


class Entry(NamedTuple):
    """A mask in a source."""

    path: str  # what it says of its photograph's path, such as "b/cat.jpg" or "b/cat_mask"
    shown: str  # for messages


def pair(source: Path, entries: Sequence[Entry], photos: Sequence[str]) -> dict[str, int]:
    """The index of each photograph's entry. `photos` may be only some of those that the entries describe."""
    subfolders = cache(_subfolders)
    photo_keys = {photo: _key(_absolute(photo)) for photo in _in_scope(source, photos)}
    entry_keys = {index: _key(entry.path) for index, entry in enumerate(entries)}
    found: dict[str, int] = {}
    # The closest names go first, so `cat.jpg.png` is for `cat.jpg` even beside `cat.png`.
    rounds: list[tuple[Callable[[str], str], ...]] = [(str, str), (stem_of, str), (stem_of, photo_stem)]
    for photo_name, entry_name in rounds:
        taken = set(found.values())
        found |= _pair_by_keys(
            {photo: (photo_name(key[0]), *key[1:]) for photo, key in photo_keys.items() if photo not in found},
            {index: (entry_name(key[0]), *key[1:]) for index, key in entry_keys.items() if index not in taken},
            entries,
            subfolders,
        )
    return found


def _pair_by_keys(
    photos: Mapping[str, Key], keys: Mapping[int, Key], entries: Sequence[Entry], subfolders: Subfolders
) -> dict[str, int]:
    """A photograph takes the entry that shares most of its key, and an entry the photograph that does."""
    equal: dict[Key, list[int]] = defaultdict(list)
    longer: dict[Key, list[int]] = defaultdict(list)
    for index, key in keys.items():
        for depth in range(1, len(key) + 1):
            (equal if depth == len(key) else longer)[key[:depth]].append(index)

    claims: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for photo, key in photos.items():
        for depth in range(len(key), 0, -1):
            if not (choices := equal.get(key[:depth])):
                choices = longer.get(key[:depth])
                if not choices or _is_other_folder(keys[choices[0]][depth], photo, key, depth, subfolders):
                    continue
            if len(choices) > 1:
                raise InputError(
                    f"{entries[choices[0]].shown} and {entries[choices[1]].shown} could both be the mask of {photo}; "
                    "keep one, or arrange the masks in the same folders as the photographs."
                )
            claims[choices[0]][depth].append(photo)
            break

    found = {}
    for index, by_depth in claims.items():
        photo, *others = by_depth[max(by_depth)]
        if others:
            raise InputError(
                f"{entries[index].shown} could be the mask of {photo} or of {others[0]}; rename one of the two, or "
                "arrange the masks in the same folders as the photographs."
            )
        found[photo] = index
    return found


def _is_other_folder(subject: str, photo: str, key: Key, depth: int, subfolders: Subfolders) -> bool:
    """Whether an entry's folder, which the photograph is not in, is another folder of photographs.

    Then `b/1.png` is not for `a/1.jpg`. Otherwise it is a folder such as one on the machine that made the masks.
    """
    if depth < len(key) and split_of(key[depth]) and split_of(subject) not in (None, split_of(key[depth])):
        return True
    for folder in Path(_absolute(photo)).parents:
        if subject in subfolders(folder):
            return True
        if depth == 0:
            break
        depth -= bool(subject_of(folder.name))
    return False


def _in_scope(source: Path, photos: Sequence[str]) -> Iterable[str]:
    """Leave out the photographs that only share their names with those that the source is for."""
    source = source.resolve()
    folders = source.parents if source.is_file() else (source, *source.parents)
    home = next((folder for folder in folders if subject_of(folder.name)), source)
    start = f"{home}{os.sep}"
    near = [photo for photo in photos if _absolute(photo).startswith(start)] or photos
    if not (split := split_of(source.name) or split_of(home.name)):
        return near

    @cache
    def counterpart(folder: Path) -> Path | None:
        """`train/images` for `test/images`, if the source is the training split's."""
        own = next((each for each in (folder, *folder.parents) if split_of(each.name)), None)
        if own is None or split_of(own.name) == split:
            return None
        subject = subject_of(own.name).replace(str(split_of(own.name)), split)
        others = (path / folder.relative_to(own) for path in own.parent.iterdir() if subject_of(path.name) == subject)
        return next((path for path in others if path.is_dir() and path != source), None)

    def has_namesake(photo: Path) -> bool:
        other = counterpart(photo.parent)
        return other is not None and (other / photo.name).exists()

    return [photo for photo in near if not has_namesake(Path(_absolute(photo)))]


def _subfolders(folder: Path) -> set[str]:
    """Their subjects, or none if the folder cannot be listed."""
    names: list[str] = next((names for _, names, _ in os.walk(folder)), [])
    return set(map(subject_of, names))


def _key(path: str) -> Key:
    *folders, name = path.replace("\\", "/").split("/")
    return folded(name), *filter(None, map(subject_of, reversed(folders)))


def _absolute(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100
