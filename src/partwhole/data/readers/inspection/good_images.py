"""The good images from which an inspector learns."""

from collections.abc import Sequence

import torch

from partwhole.data.dataset import DataSet, LazyImages, Split, unlabelled
from partwhole.data.readers.files import Folder, Include, matching, require_match, short_list
from partwhole.data.readers.inspection import names
from partwhole.data.readers.inspection.layout import Group, Layout
from partwhole.data.readers.inspection.opening import kinds_of, open_source
from partwhole.errors import InputError

LAYOUT = "good images"


def open_good_images(data: object, include: Include = ()) -> DataSet:
    """The good training images of any data, as an unlabelled `train` split. Defects and masks are left out."""
    notes: list[str] = []
    found = open_source(data, ("train",), include, notes)
    if isinstance(found, Folder):
        photos = _good_photos(Layout(found), notes)
        require_match(photos, include, found.path)
        photos = matching(photos, include)
        return DataSet(
            str(found.path), (), train=unlabelled(LazyImages(photos), photos), layout=LAYOUT, notes=(*notes,)
        )
    owner = found.source or "The data"
    if not (train := found.train):
        raise InputError(f"{owner} has no images to train on; add a training split of good images.")
    if train.has_labels:
        train = _good_rows(train, found.classes, owner, notes)
    train = unlabelled(train.images, train.names)
    return DataSet(found.source, (), train=train, layout=found.layout, notes=(*found.notes, *notes))


def _good_photos(layout: Layout, notes: list[str]) -> list[str]:
    root, unsplit = layout.root.path, [group for group in layout.groups if group.split is None]
    if not (groups := [group for group in layout.groups if group.split == "train"] or unsplit):
        raise InputError(f"{root} has no images to train on; add train/good, or give a folder of good images itself.")

    def listed(some: Sequence[Group]) -> str:
        return layout.listed(group.folder.path for group in some)

    if not (used := [group for group in groups if group.label and group.label.is_good]):
        if defects := [group for group in groups if group.label]:
            raise InputError(
                f"{root} seems to hold defects (in {listed(defects)}), and has no folder named good; give a folder "
                "of good images alone, or put those in a folder named good."
            )
        used = groups
        if len(used) > 1:
            notes.append(f"All images in {root} are taken to be good ({listed(used)}); move any defects out of it.")
    elif len(used) > 1:
        notes.append(f"In {root}, the images in {listed(used)} are all taken to be good; move any defects out of them.")
    if unused := [group for group in layout.groups if group not in used and group.split in (None, "train")]:
        notes.append(f"In {root}, only the good images in {listed(used)} are used, and not those in {listed(unused)}.")
    # A ground_truth folder beside the splits is expected, and needs no warning.
    inside = [str(each.path) for each in layout.mask_folders if used[0].split is None or each.path.parent != root]
    if masks := [*inside, *layout.masks_beside]:
        notes.append(f"What looks like masks is left out, such as {masks[0]}; rename any that are photos.")
    return [photo for group in used for photo in group.photos]


def _good_rows(train: Split, classes: tuple[str, ...], owner: str, notes: list[str]) -> Split:
    kinds = kinds_of(train, classes)
    if kinds is None and not any(map(names.mentions_defect, classes)):
        if len(classes) > 1:
            notes.append(f"{owner} has the classes {short_list(classes)}, which are all taken to be good.")
        return train
    if kinds is None or None not in kinds:
        raise InputError(
            f"{owner} has the classes {short_list(classes)}, and no training image that is labelled good; give good "
            "images alone, or give them the label good."
        )
    if defects := [kind for kind in kinds if kind]:
        notes.append(
            f"Only the good images are used, and not the {len(defects):,} labelled {short_list(sorted(set(defects)))}."
        )
    return train.take(torch.tensor([index for index, kind in enumerate(kinds) if kind is None]))
