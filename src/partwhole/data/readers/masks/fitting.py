"""One level's masks, each fitted to its upright photograph as it is read."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from partwhole.data.readers.images import read_orientation, upright
from partwhole.data.readers.own_outputs import is_drawn
from partwhole.errors import InputError

Size = tuple[int, int]  # height and width
Warn = Callable[[str], object]


class Mask(NamedTuple):
    """A mask that has not been decoded."""

    file: Path
    decode: Callable[[Size], np.ndarray]  # from the photograph's size, to ids at the mask's own


class Masks:
    """The masks of one level in one source. `level` is None if the source names none."""

    def __init__(self, level: str | None, source: Path, by_photo: Mapping[str, Mask], warn: Warn) -> None:
        self.level, self.source = level, source
        self._by_photo, self._warn = by_photo, warn
        self._has_warned = False

    def __contains__(self, name: str) -> bool:
        return name in self._by_photo

    def read(self, name: str, size: Size) -> Tensor | None:
        """int64 ids from 1, with 0 where nothing is labelled, at `size`: the upright photograph's (height, width).

        Ids may have gaps. None if the photograph has no mask.
        """
        if (mask := self._by_photo.get(name)) is None:
            return None
        height, width = size
        ids = self._upright(mask.decode((height, width)).astype(np.int32), name, mask.file, size)
        if not _has_proportions(ids, size):
            raise InputError(
                f"The mask in {mask.file} is {ids.shape[1]}×{ids.shape[0]}, but {name} is {width}×{height}; give a "
                "mask with the photograph's proportions."
            )
        resized = Image.fromarray(ids).resize((width, height), Image.Resampling.NEAREST)
        return torch.from_numpy(np.array(resized, dtype=np.int64))

    def _upright(self, ids: np.ndarray, name: str, file: Path, size: Size) -> np.ndarray:
        """Some tools draw on a photograph as it is stored, and others as it is shown. Only proportions tell which."""
        orientation = read_orientation(name) if Path(name).is_file() else 1
        if orientation not in range(2, 9) or is_drawn(file):
            return ids
        turned = upright(torch.from_numpy(ids)[None], orientation)[0].numpy()
        if not _has_proportions(turned, size):
            return ids
        is_shown = _has_proportions(ids, size)
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"{name} has an EXIF orientation, and its mask in {file} is taken to be drawn on it as it is "
                f"{'shown' if is_shown else 'stored'}; if not, save the photograph as it was drawn on, without EXIF."
            )
        return ids if is_shown else turned


def _has_proportions(ids: np.ndarray, size: Size) -> bool:
    """To within one pixel of the smaller of the two."""
    (height, width), (photo_height, photo_width) = ids.shape, size
    return abs(height * photo_width - width * photo_height) <= max(height, width, *size)
