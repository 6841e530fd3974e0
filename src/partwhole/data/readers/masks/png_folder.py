"""A folder of PNG masks, with or without a subfolder for each level."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from partwhole.data.readers.files import Folder, suffix
from partwhole.data.readers.masks.fitting import Mask, Size
from partwhole.data.readers.masks.names import LEVELS, level_of, names_photos, split_of, stem_of
from partwhole.data.readers.masks.pairing import Entry, pair
from partwhole.data.readers.masks.png_values import WHITE, not_png, opened_png, read_values, solid_values
from partwhole.data.readers.own_outputs import is_drawn
from partwhole.errors import InputError

PHOTOGRAPH_KEYWORD = "Photograph"  # of the text chunk that names a saved mask's photograph, where its stem cannot

_MIN_SEGMENT_PIXELS = 100
_SAMPLED_MASKS = 16
_MAX_FIRST_NUMBER = 31  # greys that are chosen to be seen start higher


def read_png_folder(source: Path, photos: Sequence[str]) -> dict[str | None, dict[str, Mask]]:
    """For each level that any of the photographs has a mask of, their masks."""
    found: dict[str | None, dict[str, Mask]] = {}
    for level, entries in _entries_by_level(source, photos).items():
        pngs = [entry for entry in entries if suffix(entry.shown) == ".png"]
        paired = pair(source, pngs, photos)
        others = [entry for entry in entries if suffix(entry.shown) != ".png"]
        if refused := pair(source, others, [photo for photo in photos if photo not in paired]):
            file = others[min(refused.values())].shown
            raise not_png(Path(file), suffix(file)[1:].upper())
        ignores_white = cache(partial(_ignores_white, [entry.shown for entry in pngs]))
        files = {photo: Path(pngs[index].shown) for photo, index in paired.items()}
        found[level] = {
            photo: Mask(file, partial(_decode, file, level, ignores_white)) for photo, file in files.items()
        }
    return {level: found[level] for level in (*LEVELS, None) if found.get(level)}


def saved_masks(folder: Path) -> list[Path]:
    """The masks that partwhole saved directly in a level's folder, which a `Folder` does not list."""
    if not level_of(folder.name) or not folder.is_dir():
        return []
    listed = set(Folder(folder).files)
    return sorted(file for file in folder.glob("*.png") if str(file) not in listed and file.name[0] != ".")


def _entries_by_level(source: Path, photos: Sequence[str]) -> dict[str | None, list[Entry]]:
    source = source.resolve() if source.name in ("", "..") else source.absolute()
    own_level = level_of(source.name) or (level_of(source.parent.name) if split_of(source.name) else None)
    photo_files = set(map(os.path.realpath, photos))
    entries: dict[str | None, list[Entry]] = defaultdict(list)
    for folder in Folder(source).walk():
        inner = folder.path.relative_to(source).parts
        if any(map(names_photos, inner)):
            continue
        level = next(filter(None, map(level_of, reversed(inner))), own_level)
        entries[level] += [
            Entry("/".join((*inner, stem_of(Path(file).name))), file)
            for file in folder.own_images
            if os.path.realpath(file) not in photo_files
        ]
    for path in (source, *(source / level for level in LEVELS)):
        for file in saved_masks(path):
            with opened_png(file) as image:
                entries[level_of(path.name)].append(Entry(image.info.get(PHOTOGRAPH_KEYWORD, file.stem), str(file)))
    return entries


def _decode(file: Path, level: str | None, ignores_white: Callable[[], bool], size: Size) -> np.ndarray:
    values = read_values(file)
    # Beside 254, the value 255 is just the next instance.
    may_ignore = values.max() == WHITE and not (values == WHITE - 1).any() and not is_drawn(file)
    if may_ignore and (_has_numbers_and_white(values) or ignores_white()):
        values = np.where(values == WHITE, 0, values)
    ranks = np.searchsorted(np.union1d(values, 0), values)
    return ranks if level else _connected_regions(ranks)


def _has_numbers_and_white(values: np.ndarray) -> bool:
    """Whether it has 255 beside regions that are numbered 1, 2, 3 and so on, where 255 means "ignore"."""
    solid = solid_values(values)
    return bool(values.max() == WHITE and ((solid > 0) & (solid <= _MAX_FIRST_NUMBER)).any())


def _ignores_white(files: Sequence[str]) -> bool:
    """Whether 255 means "ignore" in a folder. A mask of only 0 and 255 may be binary, or have nothing labelled."""
    for file in files[:: math.ceil(len(files) / _SAMPLED_MASKS)]:
        with contextlib.suppress(InputError):  # which is raised when that mask is asked for
            if _has_numbers_and_white(read_values(Path(file))):
                return True
    return False


def _connected_regions(classes: np.ndarray) -> np.ndarray:
    """An id for each 4-connected region of one class, in the order of the classes. Small regions become 0."""
    from skimage.measure import label  # slow to import

    regions = label(classes, connectivity=1)
    sizes = np.bincount(regions.ravel())
    class_of = np.zeros_like(sizes)
    class_of[regions] = classes
    ids = class_of.argsort(kind="stable").argsort()
    return np.where(sizes >= _MIN_SEGMENT_PIXELS, ids, 0)[regions]
