"""What the names of folders and files say about masks, levels and splits."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import is_image, suffix
from partwhole.data.readers.folders.layout import MASK_FOLDERS, PHOTO_FOLDERS
from partwhole.data.readers.split_names import SPLIT_WORDS

LEVELS = ("parts", "wholes")

_MASK_WORDS = {*MASK_FOLDERS, "annotation", "segmentation", "seg"}
_PHOTO_WORDS = {*PHOTO_FOLDERS, "photos", "photographs"}
_MASK_PHRASES = re.compile(r"ground[-_ ]?truths?|segmentation[-_ ]?(class|object)")  # the last two are PASCAL VOC's
_MARK = r"(masks?|labels?|gt|seg|segmentation)"
_MASK_MARK = re.compile(rf"^{_MARK}[-_ ]|[-_. ]{_MARK}$")


def folded(name: str) -> str:
    """In one letter case and one Unicode form."""
    return unicodedata.normalize("NFC", name).lower()


def stem_of(name: str) -> str:
    """A file's name without an image's suffix."""
    return name[: len(name) - len(suffix(name))] if is_image(name) else name


def photo_stem(mask_stem: str) -> str:
    """`cat` for the masks `cat.png`, `cat_mask.png`, `mask_cat.png` and `cat.jpg.png`, given their folded stems."""
    return stem_of(_MASK_MARK.sub("", mask_stem))


def names_masks(name: str) -> bool:
    """Whether a folder is named for masks alone, like `masks`, `parts` or `train_labels`."""
    words = set(words_of(name)) - set(SPLIT_WORDS)
    return bool(level_of(name)) or (bool(words) and words <= _MASK_WORDS)


def mentions_masks(name: str) -> bool:
    """Whether masks are one of the words in a name, as in `binary_masks`, but also in `face_masks`."""
    return names_masks(name) or not _MASK_WORDS.isdisjoint(words_of(name))


def names_photos(name: str) -> bool:
    """Whether a folder is named for photographs alone, like `images` or `train_images`."""
    words = set(words_of(name)) - set(SPLIT_WORDS)
    return bool(words) and words <= _PHOTO_WORDS


def level_of(name: str) -> str | None:
    """The level of a folder named like `parts` or `part_masks`. `car_parts` and `part` have none."""
    words = set(words_of(name))
    rest = " ".join(words - _MASK_WORDS - set(SPLIT_WORDS))
    return next((level for level in LEVELS if rest == level or (words & _MASK_WORDS and f"{rest}s" == level)), None)


def split_of(name: str) -> SplitName | None:
    """The one split that is a word of the name, as in `val2017` and `instances_train.json`."""
    splits = {SPLIT_WORDS[word] for word in words_of(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def innermost_split(names: Sequence[str]) -> SplitName | None:
    return next(filter(None, map(split_of, reversed(names))), None)


@lru_cache(maxsize=4096)
def subject_of(name: str) -> str:
    """What a folder of photographs and its folder of masks have in common.

    It is the same for `val_images` and `validation_masks`, and empty for `images`, `masks` and `parts`.
    """
    kinds = {*_MASK_WORDS, *_PHOTO_WORDS, *(("part", "whole", *LEVELS) if level_of(name) else ())}
    return " ".join(SPLIT_WORDS.get(word, word) for word in words_of(name) if word not in kinds)


def words_of(name: str) -> list[str]:
    spaced = folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return re.findall(r"[^\W\d_]+|\d+", _MASK_PHRASES.sub("masks", spaced))
