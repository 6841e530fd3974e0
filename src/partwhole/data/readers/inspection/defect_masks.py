"""Masks of defects: telling them from photos, finding each photo's, and reading them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from partwhole.data.readers.files import Folder
from partwhole.data.readers.images import decode
from partwhole.data.readers.masks.fitting import Mask, Masks, Size
from partwhole.data.readers.masks.names import (
    folded,
    level_of,
    mentions_masks,
    names_photos,
    photo_stem,
    split_of,
    stem_of,
    words_of,
)
from partwhole.data.readers.masks.png_values import read_values
from partwhole.errors import InputError

_MIN_FLAT_SHARE = 0.95  # of a mask's pixels, which are zero or its largest value

Key = tuple[str, ...]  # the folded names of a photo's folders, and its stem


def is_ground_truth(name: str) -> bool:
    return words_of(name) in (["masks"], ["gt"])  # `ground_truth` is the word `masks`


def looks_like_mask(file: str, names: Sequence[str]) -> bool:
    """Whether one of the names mentions masks, and the pixels agree: `label` and `solder_mask` are also defects."""
    if not any(mentions_masks(name) and not level_of(name) for name in names):
        return False
    try:
        pixels = decode(file)[0]
    except InputError:  # reported when the images are read
        return False
    return float(((pixels == 0) | (pixels == pixels.max())).float().mean()) >= _MIN_FLAT_SHARE


def masks_among(files: Sequence[str]) -> dict[str, str]:
    """The masks that lie in one folder with their photos, as `1_mask.png` does with `1.jpg`, and those photos."""
    photos = {_stem(file): file for file in files}
    return {mask: photos[stem] for stem, mask in _marked(files).items() if stem in photos}


def find_masks(photos: Sequence[str], folders: Sequence[Folder], beside: Mapping[str, str], source: Path) -> Masks:
    """The masks of defective photos, from the nearest folder of masks that has any, or from `masks_among`."""
    found = {photo: [mask] for mask, photo in beside.items()}
    are_together = len({Path(photo).parent for photo in photos}) == 1
    for folder in sorted(folders, key=lambda folder: -len(folder.path.parts)):
        index = _index(folder)
        for photo in photos:
            if files := next(filter(None, map(index.get, _keys(Path(photo), folder.path.parent, are_together))), None):
                found.setdefault(photo, files)
    masks = {photo: Mask(Path(files[0]), partial(_union, files)) for photo, files in found.items()}
    return Masks(None, source, masks, warnings.warn)


def _index(folder: Folder) -> dict[Key, list[str]]:
    """A photo's masks are NAME_mask.png (MVTec AD), or else NAME.png, or else all in the folder NAME (LOCO)."""
    index: dict[Key, list[str]] = {}
    for inner in reversed(list(folder.walk())):  # children first, so that a file replaces a folder of its name
        above = tuple(map(folded, inner.path.relative_to(folder.path).parts))
        files = {_stem(file): file for file in inner.own_images} | _marked(inner.own_images)
        index |= {above: inner.own_images} | {(*above, stem): [file] for stem, file in files.items()}
    return index


def _keys(photo: Path, top: Path, are_together: bool) -> Iterator[Key]:
    """Where a folder of masks in `top` may keep this photo's."""
    if not photo.is_relative_to(top):
        return
    above = tuple(map(folded, photo.parent.relative_to(top).parts))
    yield *above, _stem(photo.name)
    # Every folder may number its images from 0, so masks that name no split belong to the test images alone,
    # and those that name no kind of defect are matched only if there is just one.
    if any(split_of(name) in ("train", "validation") for name in above):
        return
    if above and (split_of(above[0]) or names_photos(above[0])):
        yield *above[1:], _stem(photo.name)
    if are_together:
        yield (_stem(photo.name),)


def _union(files: Sequence[str], size: Size) -> np.ndarray:
    masks = [read_values(Path(file)) != 0 for file in files]
    if len({mask.shape for mask in masks}) > 1:
        raise InputError(f"The masks in {Path(files[0]).parent} differ in size; save each at its photo's size.")
    return np.logical_or.reduce(masks)


def _marked(files: Sequence[str]) -> dict[str, str]:
    """The files that are named like `1_mask.png`, by their photos' stems."""
    return {photo_stem(stem): file for file in files if photo_stem(stem := _stem(file)) != stem}


def _stem(file: str) -> str:
    return stem_of(folded(Path(file).name))
