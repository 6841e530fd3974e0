"""Binary scenes of wholes made of shared glyphs. They interleave, so proximity and connectivity cannot group them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch

from partwhole.data.synthetic.scenes import Scenes, check_scenes
from partwhole.errors import InputError

KINDS = 6  # the number of different glyphs, and also of different wholes
PARTS = 3  # the glyphs in a whole
_INK = 5  # how many pixels of a glyph's 3×3 box are set
_MAX_PART_OFFSET = 4  # pixels between a glyph's centre and its whole's, along each axis
_MAX_WHOLE_OFFSET = 6  # pixels between a whole and the first whole of its scene, along each axis
_TRIES = 1000

Placed = tuple[int, int, int]  # a whole's kind, row and column


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """`pixels` (kinds, parts, ink, 2) has each whole's rows and columns, from its centre."""

    pixels: np.ndarray

    @classmethod
    def random(cls, seed: int = 0, *, arrangement: int = 0) -> "Vocabulary":
        """Every glyph is in three kinds of whole. Another `arrangement` makes new wholes of the same glyphs."""
        boxes = (np.isin(np.arange(9), ink).reshape(3, 3) for ink in itertools.combinations(range(9), _INK))
        shapes = [np.argwhere(box) - 1 for box in boxes if _is_glyph(box)]
        glyphs = np.random.default_rng(seed).choice(shapes, KINDS, replace=False)
        random, wholes = np.random.default_rng([seed, arrangement]), list[np.ndarray]()
        while (kind := len(wholes)) < KINDS:
            centres = random.integers(-_MAX_PART_OFFSET, _MAX_PART_OFFSET + 1, (PARTS, 2))
            if all(np.abs(a - b).max() > 3 for a, b in itertools.combinations(centres, 2)):
                wholes.append(glyphs[(kind + np.array([0, 1, 3])) % KINDS] + centres[:, None])
        return cls(np.stack(wholes))

    def fits(self, whole: Placed, others: Sequence[Placed], size: int) -> bool:
        """Whether it lies in the frame, and covers no pixel of the others."""
        mine = self.pixels_of(whole).reshape(-1, 2)
        is_inside = mine.min() >= 0 and mine.max() < size
        return is_inside and not any((mine == self.pixels_of(other).reshape(-1, 1, 2)).all(2).any() for other in others)

    def pixels_of(self, whole: Placed) -> np.ndarray:
        return self.pixels[whole[0]] + whole[1:]

    def draw(self, scenes: Sequence[Sequence[Placed]], size: int) -> Scenes:
        """Each scene must have as many wholes as the others."""
        placed = np.array(scenes, np.int64).reshape(len(scenes), -1 if scenes else 0, 3)
        rows, columns = np.moveaxis(self.pixels[placed[..., 0]] + placed[..., None, None, 1:], -1, 0)
        ids = np.zeros((len(scenes), size, size), np.uint8)
        numbers = np.arange(1, placed.shape[1] * PARTS + 1).reshape(-1, PARTS, 1)
        ids[np.arange(len(scenes)).reshape(-1, 1, 1, 1), rows, columns] = numbers
        parts, kinds, places = map(torch.from_numpy, (ids, placed[..., 0], placed[..., 1:]))
        images, wholes = 255 * parts.sign()[:, None], (parts + PARTS - 1) // PARTS
        return Scenes(images, parts, wholes, kinds, places.float(), torch.zeros(kinds.shape))


def make_glyph_scenes(
    count: int,
    *,
    wholes: int = 4,
    seed: int = 0,
    size: int = 24,
    vocabulary: Vocabulary | int = 0,
    alike: bool = False,
) -> Scenes:
    """Draw scenes of wholes that may touch but never overlap.

    `vocabulary` is a `Vocabulary` or the seed of one. With `alike`, all wholes of a scene are of one kind.
    """
    check_scenes(count, wholes, size, min_size=2 * _MAX_PART_OFFSET + 3)
    vocabulary = Vocabulary.random(vocabulary) if isinstance(vocabulary, int) else vocabulary
    random, spread = np.random.default_rng(seed), _MAX_WHOLE_OFFSET * max(wholes / 4, 1)

    def scene() -> list[Placed]:
        placed: list[Placed] = []
        for attempt in range(_TRIES * wholes):
            if attempt % (50 * wholes) == 0:  # a first whole in a corner may leave no room
                placed = []
            place = placed[0][1:] + random.uniform(-spread, spread, 2) if placed else random.uniform(0, size, 2)
            kind = placed[0][0] if alike and placed else int(random.integers(KINDS))
            if vocabulary.fits(whole := (kind, round(place[0]), round(place[1])), placed, size):
                placed.append(whole)
            if len(placed) == wholes:
                return placed
        raise InputError(f"{wholes} wholes do not fit in {size}×{size} pixels; give fewer, or a larger size.")

    return vocabulary.draw([scene() for _ in range(count)], size)


def _is_glyph(box: np.ndarray) -> bool:
    """Connected, and as high and as wide as its box, so that no two are one shape in different places."""
    return bool(box.any(0).all() and box.any(1).all() and scipy.ndimage.label(box, np.ones((3, 3)))[1] == 1)
