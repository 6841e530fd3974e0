"""The good and defective images on which an inspector is scored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from partwhole.data.dataset import SPLITS, DataSet, LazyImages, Source
from partwhole.data.readers.files import Folder, Include, matching, require_match, short_list
from partwhole.data.readers.folders.non_classes import suspect_class_warnings
from partwhole.data.readers.inspection import names
from partwhole.data.readers.inspection.defect_masks import find_masks
from partwhole.data.readers.inspection.layout import Group, Label, Layout
from partwhole.data.readers.inspection.opening import kinds_of, open_source
from partwhole.data.readers.masks.fitting import Masks
from partwhole.data.readers.masks.names import mentions_masks
from partwhole.data.readers.split_names import exact_split, mentioned_split
from partwhole.errors import InputError

_DEFAULT_SPLITS = ("test", "validation", "all", "train")


@dataclass(frozen=True, eq=False)
class InspectionSet:
    source: str  # empty for data from Python
    split: str  # "all" for images in no split
    images: Sequence[Source]
    kinds: Sequence[str | None]  # each image's kind of defect, or None if it is good
    notes: tuple[str, ...] = ()  # the reader's warnings
    masks: Masks | None = None  # if any defect has one

    @property
    def has_masks(self) -> bool:
        return self.masks is not None

    def mask(self, index: int, size: tuple[int, int]) -> Tensor | None:
        """bool, true on the defect, at `size`: the upright image's (height, width). None for a defect without one."""
        if self.kinds[index] is None:
            return torch.zeros(size, dtype=torch.bool)
        ids = self.masks.read(str(self.images[index]), size) if self.masks else None
        return None if ids is None else ids != 0


def open_inspection_set(
    data: object, split: str | None = None, include: Include = (), good: str | None = None
) -> InspectionSet:
    """One split of labelled images: by default test, or else validation, or else all that there are.

    `good` names the folder or class of the good images, in place of the usual names.
    """
    notes: list[str] = []
    found = open_source(data, SPLITS, include, notes)
    if isinstance(found, Folder):
        return _from_folders(Layout(found, good), split, include, good, notes)
    return _from_labels(found, split, good)


def _from_folders(
    layout: Layout, split: str | None, include: Include, good: str | None, notes: list[str]
) -> InspectionSet:
    root = layout.root.path
    by_split: dict[str, list[Group]] = {}
    for group in layout.groups:
        by_split.setdefault(group.split or "all", []).append(group)
    if layout.own_split and by_split.keys() == {"all"}:
        by_split = {layout.own_split: layout.groups}
    name = _choose_split(by_split, split, str(root))
    if name != "all" and (beside := by_split.get("all")):
        listed = layout.listed(group.folder.path for group in beside)
        notes.append(f"In {root}, the images in {listed} are left out, since they are in no split.")
    if good is not None and not any(group.label and group.label.is_good for group in layout.groups):
        listed = layout.listed(group.folder.path for group in by_split[name])
        raise InputError(
            f"{root} has no folder of images named {good!r}, only {listed}; give --good one of its folders."
        )

    labels = _labels(layout, by_split[name], notes)
    require_match(list(labels), include, root)
    kinds = {photo: None if labels[photo].is_good else labels[photo].name for photo in matching(list(labels), include)}

    # Masks are matched before --include applies, since which kinds of defect there are decides how.
    mask_folders = [*layout.mask_folders, *layout.outer_mask_folders()]
    masks = find_masks(
        [photo for photo in labels if not labels[photo].is_good], mask_folders, layout.masks_beside, root
    )
    defects = [photo for photo, kind in kinds.items() if kind]
    missing = [photo for photo in defects if photo not in masks]
    if missing and (mask_folders or layout.masks_beside):
        notes.append(
            f"{len(missing):,} of {len(defects):,} defective images have no mask, such as {missing[0]}; a mask is "
            "named like ground_truth/KIND/NAME_mask.png."
        )
    has_masks = len(missing) < len(defects)
    return InspectionSet(
        str(root), name, list(map(Path, kinds)), list(kinds.values()), tuple(notes), masks if has_masks else None
    )


def _labels(layout: Layout, groups: list[Group], notes: list[str]) -> dict[str, Label]:
    """The label of each photo in one split."""
    root, known = layout.root.path, [group.label for group in groups if group.label]
    strays = [group for group in groups if not group.label and group.folder.image_folders]
    if unknown := [group for group in groups if not group.label and group not in strays]:
        folders = [group.folder for group in unknown]
        listed = layout.listed(folder.path for folder in folders)
        if not known and any(folder is layout.root or mentioned_split(folder.name) for folder in folders):
            raise _no_labels(str(folders[0].path))
        # With no good folder here, they are defects if something shows that this data is sorted by verdict.
        is_sorted = layout.mask_folders or layout.outer_mask_folders() or any(group.label for group in layout.groups)
        is_doubtful = any(names.mentions_good(folder.name) or mentioned_split(folder.name) for folder in folders)
        if not is_sorted or is_doubtful or any(label.is_good for label in known):
            raise InputError(
                f"In {root}, the names do not say whether the images in {listed} are good; name the good folder with "
                "--good, or put the images in folders named good and bad, or run `partwhole inspect` on images "
                "without labels."
            )
        notes.append(f"In {root}, the images in {listed} are taken to be defective; name any good folder with --good.")
    elif not known:
        raise _no_labels(str(root))
    if strays:
        count = sum(len(group.photos) for group in strays)
        notes.append(f"Images in no good or defect folder are left out: {count:,}, such as {strays[0].photos[0]}.")
    labelled = [(group, group.label or Label(group.folder.name, False)) for group in groups if group not in strays]
    classes = {label.name: group.folder for group, label in labelled}
    notes += suspect_class_warnings({name: classes[name] for name in classes if not mentions_masks(name)})
    return {photo: label for group, label in labelled for photo in group.photos}


def _from_labels(dataset: DataSet, split: str | None, good: str | None) -> InspectionSet:
    owner, splits = dataset.source or "The data", dataset.splits
    if dataset.train and len(splits) == 1 and split in (None, "all"):  # images in no split are read as `train`
        splits = {"all": dataset.train}
    chosen = splits[name := _choose_split(splits, split, owner)]
    if not chosen.has_labels:
        raise _no_labels(owner)
    if (kinds := kinds_of(chosen, dataset.classes, good)) is None:
        raise InputError(
            f"{owner} has no class named {good or 'good'!r}, only {short_list(dataset.classes)}; name the class of "
            "the good images with --good."
        )
    rows = chosen.images
    sources = [rows[index] for index in range(len(rows))] if isinstance(rows, LazyImages) else list(rows[:])
    images = [Path(source) if isinstance(source, str) else source for source in sources]
    return InspectionSet(dataset.source, name, images, kinds, dataset.notes)


def _choose_split(present: Collection[str], split: str | None, owner: str) -> str:
    for name in _DEFAULT_SPLITS if split is None else [exact_split(split) or split]:
        if name in present:
            return name
    way_out = f", or ask for the split {' or '.join(map(repr, present))}" if present else ""
    raise InputError(f"{owner} has no {split or 'test'} split; give other images to score{way_out}.")


def _no_labels(owner: str) -> InputError:
    return InputError(
        f"{owner} has images but no labels; put the good ones in a folder named good and each kind of defect in a "
        "folder beside it, or run `partwhole inspect` to get a result for each image."
    )
