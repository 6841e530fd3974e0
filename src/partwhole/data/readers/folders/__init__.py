"""Class folders, with or without split folders above them."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from partwhole.data.dataset import SPLITS, DataSet, LazyImages, SplitName, unlabelled
from partwhole.data.readers.files import Folder, Include, matching, require_match, short_list, suffix
from partwhole.data.readers.folders.layout import MASK_FOLDERS, PHOTO_FOLDERS, Classes, find_classes
from partwhole.data.readers.folders.non_classes import suspect_class_warnings
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.data.readers.skipped import unread_containers, unread_files
from partwhole.data.readers.split_names import exact_split, paired_splits, splits_in_file_names
from partwhole.errors import InputError

LAYOUT = "class folders"

# The parts in which a mask's path differs from its photo's: a folder, the end of the name, or the suffix.
_MASK_MARKS = re.compile(
    rf"[/\\](?:{'|'.join(PHOTO_FOLDERS + MASK_FOLDERS)})(?=[/\\])|(?:[-_. ](?:mask|label|gt|seg|segmentation))?\.\w+$"
)


def read(root: Folder, splits: tuple[SplitName, ...], include: Include = ()) -> DataSet:
    require_match(root.images, include, root.path)
    notes: list[str] = []
    found = {}
    layout = find_classes(root, notes)
    by_name = _splits_by_name(layout, include)
    wanted = {split: layout[split] for split in (("train",) if by_name else splits) if split in layout}
    for split, (folder, classes) in wanted.items():
        if not classes and split == "train":
            raise _no_classes(folder)
        if not classes:
            notes.append(f"{folder.path} is left out, since its images are in no class folders.")
        images = {name: matching(child.images, include) for name, child in classes.items()}
        if split == "train" and (empty := [classes[name] for name, files in images.items() if not files]):
            raise _empty_class(empty)
        paths = [path for files in images.values() for path in files]
        found[split] = Labelled(LazyImages(paths), [(name,) for name, files in images.items() for _ in files], paths)
    if by_name:
        found = {split: _named_for(found["train"], by_name, split) for split in splits}
    by_split = [classes for _, classes in wanted.values()]
    if not include:
        notes += _file_warnings(root, [folder for classes in by_split for folder in classes.values()])
    if by_split:
        notes += [*_nested_class_warnings(by_split[0], include), *suspect_class_warnings(by_split[0])]
    notes += unread_containers(root)
    return assemble(str(root.path), LAYOUT, found, notes=notes)


def read_any(root: Folder, splits: tuple[SplitName, ...], include: Include = ()) -> DataSet:
    """Read as class folders if those hold every image, and otherwise as images without labels, at any depth."""
    require_match(root.images, include, root.path)
    with contextlib.suppress(InputError):
        whole = read(root, SPLITS, include)
        if len(whole.classes) > 1 and sum(map(len, whole.splits.values())) == len(matching(root.images, include)):
            return whole if splits == SPLITS else read(root, splits, include)

    folder = root
    while len(folder.image_folders) == 1 and folder.image_folders[0].images == root.images:
        folder = folder.image_folders[0]
    paired = paired_splits(child.name for child in folder.image_folders)
    found: dict[SplitName, list[str]] = {}
    for child in folder.image_folders:
        found.setdefault(paired.get(child.name) or exact_split(child.name) or "train", []).extend(child.images)
    found.setdefault("train", []).extend(folder.own_images)
    chosen = {split: paths for split in splits if (paths := matching(found.get(split, []), include))}
    train, validation, test = (unlabelled(LazyImages(chosen[s]), chosen[s]) if s in chosen else None for s in SPLITS)
    notes = (*(() if include else _file_warnings(root, [root])), *unread_containers(root))
    return DataSet(
        str(root.path), (), train=train, validation=validation, test=test, layout="a folder of images", notes=notes
    )


def _splits_by_name(layout: dict[SplitName, tuple[Folder, Classes]], include: Include) -> dict[str, SplitName | None]:
    """The split of each image, where no folder is a split but all files are named like `cat/train_1.png`."""
    if list(layout) != ["train"] or exact_split(layout["train"][0].name):
        return {}
    paths = matching([path for folder in layout["train"][1].values() for path in folder.images], include)
    splits = splits_in_file_names(paths)
    return dict(zip(paths, splits, strict=True)) if any(splits) else {}


def _named_for(whole: Labelled, by_name: dict[str, SplitName | None], split: SplitName) -> Labelled:
    chosen = {
        path: label for path, label in zip(whole.names or (), whole.labels, strict=True) if by_name[path] == split
    }
    return Labelled(LazyImages(list(chosen)), list(chosen.values()), list(chosen))


def _no_classes(folder: Folder) -> InputError:
    without_labels = "or train without labels, with --model inspector if all are good pieces, or else --model glom"
    if not (inside := [child.name for child in folder.image_folders]):
        return InputError(
            f"{folder.path} holds images ({len(folder.images):,}) but no class folders; put the images of each class "
            f"in a folder of its own, or give a CSV table of their paths and labels, {without_labels}."
        )
    return InputError(
        f"{folder.path} holds {short_list(inside)}, and no folders named after classes; give the folder that has a "
        f"folder for each class, or a CSV table of paths and labels, {without_labels}."
    )


def _empty_class(empty: list[Folder]) -> InputError:
    first = empty[0]
    owner = f"The class {first.path}" + (f" (like {short_list(f.path.name for f in empty[1:])})" if empty[1:] else "")
    if first.images:
        return InputError(
            f"{owner} has no image that matches --include, only names like {Path(first.images[0]).name}; "
            "widen the glob, or move the folder away."
        )
    kinds = short_list(sorted({suffix(file) or Path(file).name for file in first.all_files}))
    return InputError(
        f"{owner} has no images{f', only {kinds} files' if kinds else ''}; add some in a format such as PNG or "
        "JPEG, or move the folder away."
    )


def _file_warnings(root: Folder, folders: list[Folder]) -> Iterator[str]:
    yield from unread_files(root, folders)
    if pairs := [pair for folder in folders for pair in _image_mask_pairs(folder)]:
        yield (
            f"Some images look like masks of others, and are read as examples too: {len(pairs):,}, such as "
            f"{' and '.join(pairs[0])}; pick the photos with --include and a glob like '*.jpg', 'images/*' "
            "or '*[0-9].png'."
        )


def _nested_class_warnings(classes: Classes, include: Include) -> Iterator[str]:
    """Warn if all classes have the same subfolders, as `color/cat` and `grayscale/cat` do."""
    inner = [[child.name for child in folder.folders if matching(child.images, include)] for folder in classes.values()]
    if len(inner) > 1 and len(inner[0]) > 1 and all(names == inner[0] for names in inner):
        yield (
            f"The classes are {short_list(classes)}, but each holds the folders {short_list(inner[0])}; if those are "
            f"the classes, give the path of only one of {short_list(classes)}."
        )


def _image_mask_pairs(folder: Folder) -> Iterator[tuple[str, str]]:
    start = len(str(folder.path))
    seen: dict[str, str] = {}
    for path in folder.images:
        if (first := seen.setdefault(_MASK_MARKS.sub("", path[start:].lower()), path)) != path:
            yield first, path
