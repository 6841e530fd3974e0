"""True masks of photographs, from a COCO JSON file or from folders of PNG files."""

import os
from collections.abc import Sequence
from pathlib import Path

from partwhole.data.readers.files import is_image
from partwhole.data.readers.masks.coco_masks import read_coco_masks
from partwhole.data.readers.masks.fitting import Masks as Masks
from partwhole.data.readers.masks.fitting import Warn
from partwhole.data.readers.masks.photographs import open_photographs as open_photographs
from partwhole.data.readers.masks.png_folder import read_png_folder
from partwhole.data.readers.masks.search import find_masks as find_masks
from partwhole.errors import InputError


def open_masks(source: Path, names: Sequence[str], warn: Warn) -> list[Masks]:
    """The masks that a source has of the photographs with these paths, for each level from parts to wholes.

    `source` is a COCO JSON file, a folder of PNG files, or a folder with one of those for each level.
    """
    source, names = source.expanduser(), list(dict.fromkeys(names))
    if os.path.isdir(source):  # noqa: PTH112
        levels = read_png_folder(source, names)
        way_out = "name each mask after its photograph, as in cat.png for cat.jpg, or give a COCO JSON file"
    elif not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"{source} does not exist; give a COCO JSON file, or a folder of PNG masks.")
    elif is_image(source.name):
        raise InputError(f"{source} is a single image; give the folder that has the masks.")
    else:
        levels = read_coco_masks(source, names, warn)
        way_out = "give the COCO file that has their names as file_name"
    if not levels:
        example = f", such as {names[0]}" if names else ""
        raise InputError(f"{source} has no mask for any of the photographs{example}; {way_out}.")
    if missing := [name for name in names if any(name not in masks for masks in levels.values())]:
        warn(f"{source} lacks a mask for {len(missing):,} of the {len(names):,} photographs, such as {missing[0]}.")
    return [Masks(level, source, masks, warn) for level, masks in levels.items()]
