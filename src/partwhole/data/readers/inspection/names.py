"""What the name of a folder or a class says about its pieces: good, defective, or nothing."""

import re
from collections.abc import Collection

from partwhole.data.readers.labels import class_key
from partwhole.data.readers.masks.names import words_of
from partwhole.data.readers.split_names import SPLIT_WORDS

_GOOD = r"goods?|ok|okay|o k|normals?|nominal|pass(ed)?|accept(ed|able)?|conform(ing)?|intact|healthy|flawless|i o"
_DEFECT = (
    r"bad|defect(s|ive|ed)?|def|ng|nok|ko|nio|anomal(y|ies|ous)|abnormal|fail(s|ed|ures?)?|reject(s|ed)?|scrap"
    r"|fault[sy]?|flaw(s|ed)?|invalid|positive|damaged?|broken|scratch(e[sd])?|crack(s|ed)?|dent(s|ed)?|bent"
    r"|stain(s|ed)?|contaminat(ion|ed)|missing|misplaced"
)
_NOT = r"(no|non|not|without|un) ?"
_GOOD_NAME = re.compile(rf"\b({_NOT}({_DEFECT})|({_DEFECT}) ?free|{_GOOD})\b")
_DEFECT_NAME = re.compile(rf"\b(({_NOT}|n )({_GOOD})|{_DEFECT})\b")
_NOT_GOOD = re.compile(rf"\b({_NOT}|n )({_GOOD})\b")
_FILLERS = {*SPLIT_WORDS, "images", "imgs", "photos", "pictures", "samples", "examples", "parts", "pieces", "ones"}


def is_good(name: str) -> bool:
    """Whether it says good and nothing more, as `OK`, `0_good` and `defect-free images` do."""
    return bool(_GOOD_NAME.fullmatch(_phrase(name)))


def is_defect(name: str) -> bool:
    """Whether it says defective and nothing more, as `NG` and `not ok` do, but not `defect_detection`."""
    return bool(_DEFECT_NAME.fullmatch(_phrase(name)))


def mentions_good(name: str) -> bool:
    """True of `good_red`, but also of `normal_wear`, so such a name decides nothing."""
    return bool(_GOOD_NAME.search(_NOT_GOOD.sub("", _phrase(name))))


def mentions_defect(name: str) -> bool:
    phrase = _phrase(name)
    return bool(_NOT_GOOD.search(phrase) or _DEFECT_NAME.search(_GOOD_NAME.sub("", phrase)))


def good_among(names: Collection[str], good: str | None = None) -> set[str]:
    """The names that mean good: the one that the user chose, or else the usual ones, or 0 beside 1."""
    if good is not None:
        return {name for name in names if class_key(name) == class_key(good)}
    return {"0"} if set(names) == {"0", "1"} else set(filter(is_good, names))


def _phrase(name: str) -> str:
    """Its words, without a leading class number and those that say nothing about the pieces."""
    return " ".join(word for word in words_of(name.lstrip("0123456789")) if word not in _FILLERS)
