"""The ways in which names of folders, files and cells say `train`, `validation` or `test`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from partwhole.data.dataset import SplitName

SPLIT_WORDS: dict[str, SplitName] = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}
# Hugging Face's other names. They are as likely to be classes, so they count only beside a training split, and each
# takes the first of its splits that has no other name there.
_OTHER_WORDS: dict[str, tuple[SplitName, ...]] = {
    "dev": ("validation",),
    "evaluation": ("test", "validation"),
    "eval": ("test", "validation"),
}
_ANYWHERE = re.compile(f"(?=({'|'.join(SPLIT_WORDS | _OTHER_WORDS)}))")  # matches overlap, as in `imageval`
_PLAIN = re.compile(rf"({'|'.join(SPLIT_WORDS)})[-_ ]?(set|data|images?|imgs?|photos)?[-_ ]?\d*")
_AS_A_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?:set|data|images)?(?![a-z])")


def exact_split(name: str) -> SplitName | None:
    return SPLIT_WORDS.get(name.strip().lower())


def mentioned_split(name: str) -> SplitName | None:
    """The one split that is a word of `name`, as in `seg_train` and `TestSet`, but also in `test_tube`."""
    words = _AS_A_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return SPLIT_WORDS[words[0]] if len(words) == 1 else None


def paired_splits(names: Iterable[str]) -> dict[str, SplitName]:
    """The splits of names that differ only in a split's word, such as `seg_train` and `seg_test`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for word in _ANYWHERE.finditer(lower := name.lower()):
            alike[f"{lower[: word.start(1)]}*{lower[word.end(1) :]}"][name] = word[1]
    groups = map(_meanings, alike.values())
    return {name: split for group in groups if len(set(group.values())) > 1 for name, split in group.items()}


def splits_among(names: Iterable[str]) -> dict[str, SplitName]:
    """Which names in a folder are splits, such as `TrainSet` and `test_images`. One alone does not count."""
    names = set(names)
    paired = paired_splits(names)
    named = {name: split for name in names if (split := paired.get(name) or mentioned_split(name))}
    plain = {split for name, split in named.items() if _PLAIN.fullmatch(name.lower())}
    are_sure = paired or ("train" in plain and len(plain) > 1)
    return named if are_sure or (len(named) == len(names) and len(set(named.values())) > 1) else {}


def splits_in_paths(paths: Sequence[str]) -> list[SplitName | None]:
    """The split that each path's folders name, at any depth, or else its file name if every file name has one."""
    parts = [path.replace("\\", "/").split("/") for path in paths]
    folders = {tuple(names[:-1]) for names in parts}
    children = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    named = {parent: splits_among(names) for parent, names in children.items()}
    splits = {
        folder: next(filter(None, (named[folder[:depth]].get(name) for depth, name in enumerate(folder))), None)
        for folder in folders
    }
    if any(splits.values()):
        return [splits[tuple(names[:-1])] for names in parts]
    return splits_in_file_names(paths)


def splits_in_file_names(paths: Sequence[str]) -> list[SplitName | None]:
    """The splits of names like `train_1.png`. All are None unless each has one, and they include train and another."""
    splits: list[SplitName | None] = []
    for path in paths:
        if not (split := mentioned_split(path.replace("\\", "/").rpartition("/")[2])):
            return [None] * len(paths)
        splits.append(split)
    return splits if "train" in splits and len(set(splits)) > 1 else [None] * len(paths)


def _meanings(words: dict[str, str]) -> dict[str, SplitName]:
    """The splits of names that differ only in these words."""
    splits = {name: SPLIT_WORDS[word] for name, word in words.items() if word in SPLIT_WORDS}
    if "train" in splits.values():
        for other, choices in _OTHER_WORDS.items():
            if free := [split for split in choices if split not in splits.values()]:
                splits |= {name: free[0] for name, word in words.items() if word == other}
    return splits
