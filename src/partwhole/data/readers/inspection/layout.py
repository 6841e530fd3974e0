"""Which folders of a tree hold good pieces, defective ones and masks, and in which split."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import Folder, short_list
from partwhole.data.readers.inspection import names
from partwhole.data.readers.inspection.defect_masks import is_ground_truth, looks_like_mask, masks_among
from partwhole.data.readers.split_names import exact_split, splits_among
from partwhole.errors import InputError


class Label(NamedTuple):
    name: str  # of the folder that gives it
    is_good: bool


class Group(NamedTuple):
    """The photos directly in one folder."""

    folder: Folder
    photos: list[str]
    split: SplitName | None
    label: Label | None  # None if no name says what they are


class Layout:
    """A tree's `groups` of photos, and its masks. `good` names the good folders, in place of the usual names."""

    def __init__(self, root: Folder, good: str | None = None) -> None:
        self.root, self._good = root, good
        self.groups: list[Group] = []
        self.mask_folders: list[Folder] = []
        self.masks_beside: dict[str, str] = {}  # the photo of each mask that lies in its folder
        self._data_sets: list[Path] = []  # the folders that hold splits

        # The user may give a part of a data set, such as test or test/crack.
        self.own_split = exact_split(root.name) or exact_split(root.path.parent.name)
        self._walk(root, None, self._own_label())
        if not self.groups or looks_like_mask(first := self.groups[0].photos[0], Path(first).parts[-4:]):
            raise InputError(f"{root.path} holds only masks; give the folder that has the photos.")
        if len(self._data_sets) > 1:
            raise InputError(
                f"{root.path} holds several data sets ({self.listed(self._data_sets)}); give one of them, such as "
                f"{self._data_sets[0]}."
            )

    def outer_mask_folders(self) -> list[Folder]:
        """Those beside the split that the root is, or lies in."""
        if not self.own_split:
            return []
        split = self.root.path if exact_split(self.root.name) else self.root.path.parent
        return [Folder(path) for path in _folders_in(split.parent) if is_ground_truth(path.name)]

    def listed(self, paths: Iterable[Path]) -> str:
        """For a message."""
        inside = (path.relative_to(self.root.path).as_posix() for path in dict.fromkeys(paths))
        return short_list("the folder itself" if name == "." else name for name in inside)

    def _own_label(self) -> Label | None:
        name, parent = self.root.name, self.root.path.parent
        if self._holds_good(self.root):
            return None
        # `today` beside `good` is no defect, except in a split.
        beside = [path.name for path in _folders_in(parent)] if exact_split(parent.name) else []
        if name in (good := names.good_among([name, *beside], self._good)):
            return Label(name, True)
        return Label(name, False) if names.is_defect(name) or (good and not self._may_be_good(name)) else None

    def _walk(self, folder: Folder, split: SplitName | None, label: Label | None) -> None:
        self.masks_beside |= masks_among(folder.own_images)
        if photos := [file for file in folder.own_images if file not in self.masks_beside]:
            self.groups.append(Group(folder, photos, split, label))
        children = {}
        for child in folder.image_folders:
            if is_ground_truth(child.name) or looks_like_mask(child.images[0], [child.name]):
                self.mask_folders.append(child)
            else:
                children[child.name] = child
        chosen = names.good_among(children, self._good) if self._good else set()  # may be named `valid`
        splits = {name: found for name in children.keys() - chosen if (found := exact_split(name))}
        splits |= splits_among(children)
        if splits and not split and not label:
            self._data_sets.append(folder.path)
        labels = self._labels(children, splits) if label is None else {}
        for name, child in children.items():
            # Inside good/, a name such as `with_dent` may be a variant, but `rejects` is none.
            inner = Label(name, False) if label and label.is_good and names.is_defect(name) else label
            self._walk(child, split or splits.get(name), inner or labels.get(name))

    def _labels(self, children: dict[str, Folder], splits: Iterable[str]) -> dict[str, Label]:
        """Whatever lies beside a folder of good pieces is a kind of defect. Elsewhere, its own name must say so."""
        good = names.good_among(children, self._good)
        labels = {name: Label(name, True) for name in good}
        classes = children.keys() - set(splits)
        has_good = bool(good) or any(map(self._may_be_good, classes))
        for name in children.keys() - good:
            is_wrapper = not (good and name in classes) and self._holds_good(children[name])
            is_other = has_good and name in classes and not self._may_be_good(name)
            if not is_wrapper and (is_other or names.mentions_defect(name)):
                labels[name] = Label(name, False)
        return labels

    def _may_be_good(self, name: str) -> bool:
        return self._good is None and names.mentions_good(name)

    def _holds_good(self, folder: Folder) -> bool:
        return any(names.good_among([each.name for each in inner.image_folders], self._good) for inner in folder.walk())


def _folders_in(path: Path) -> list[Path]:
    """Unlike a `Folder`, this does not search them, which above the user's data could take very long."""
    try:
        return sorted(entry for entry in path.iterdir() if entry.is_dir())
    except OSError as error:
        raise InputError(f"{path} cannot be searched ({error.strerror}); check its permissions.") from error
