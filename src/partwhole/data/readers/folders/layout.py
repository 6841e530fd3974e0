"""Which folders of a tree are wrappers, which are splits and which are classes."""

from collections.abc import Collection

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import Folder, is_other_picture, short_list
from partwhole.data.readers.folders.non_classes import without_non_classes
from partwhole.data.readers.labels import class_key
from partwhole.data.readers.split_names import exact_split, mentioned_split, paired_splits
from partwhole.errors import InputError

Classes = dict[str, Folder]

PHOTO_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "segmentations", "ground_truth", "gt")


def find_classes(root: Folder, notes: list[str]) -> dict[SplitName, tuple[Folder, Classes]]:
    """For each split, its folder and its class folders, of which there are none if its images have no labels."""
    root = _unwrapped(root, notes)
    if not (splits := _split_folders(root, notes)):
        return _splits_inside_classes(root) or {"train": (root, _classes(root, notes))}
    _warn_of_stray_images(root, notes)
    # A split may have one class only, and that must not be taken for a wrapper.
    of_several = [split for split in splits.values() if len(split.image_folders) > 1]
    known = {class_key(child.name) for split in of_several for child in split.folders}
    inner = {name: _unwrapped(folder, notes, known, within_split=True) for name, folder in splits.items()}
    return {name: (folder, _classes(folder, notes, known, within_split=True)) for name, folder in inner.items()}


def has_classes(folder: Folder) -> bool:
    """Whether several folders directly in it look like classes, or like splits of classes."""
    filled = folder.image_folders
    if splits := _named_splits(folder):
        return len(filled) > 1 and any(len(child.image_folders) > 1 for child in splits)
    return len(filled) > 1 and not _are_kinds_of_file(filled)


def unreadable(folder: Folder) -> list[str]:
    """Pictures in formats that are not read."""
    return sorted(filter(is_other_picture, folder.other_files))


def _unwrapped(folder: Folder, notes: list[str], known: Collection[str] = (), within_split: bool = False) -> Folder:
    """Descend through wrapper folders, each the only one with images. Annotations or code may lie beside them."""
    while len(folder.image_folders) == 1 and (only := folder.image_folders[0]).image_folders:
        beside = [child for child in folder.folders if child is not only]
        is_class = class_key(only.name) in known or any(not child.all_files or unreadable(child) for child in beside)
        is_split = not within_split and mentioned_split(only.name)
        holds_splits = paired_splits(child.name for child in only.folders) and has_classes(only)
        if (is_class or is_split) and not holds_splits:
            break
        _warn_of_stray_images(folder, notes)
        if beside:
            notes.append(
                f"Only {only.path} is read, since there are no images in {short_list(f.name for f in beside)}."
            )
        folder = only
    return folder


def _named_splits(folder: Folder) -> dict[Folder, SplitName]:
    """The subfolders that are splits. Empty where a name such as `train` or `valid` is more likely a class."""
    filled = folder.image_folders
    paired = paired_splits(child.name for child in filled)
    named = {child: split for child in filled if (split := paired.get(child.name) or mentioned_split(child.name))}
    all_are_named = len(named) == len(filled) and len(set(named.values())) > 1
    return named if paired or all_are_named or any(child.image_folders for child in named) else {}


def _split_folders(root: Folder, notes: list[str]) -> dict[SplitName, Folder]:
    named = _named_splits(root)
    if named and (others := [child.name for child in root.image_folders if child not in named]):
        names = short_list(child.name for child in named)
        if not paired_splits(child.name for child in named):
            raise InputError(
                f"{root.path} holds {names} beside {short_list(others)}, so its folders could be splits or classes; "
                "put every class inside a train, val or test folder, or rename a class that is named like a split."
            )
        notes.append(f"The images in {short_list(others)} are left out, since they lie beside the splits {names}.")
    return _one_each(named)


def _one_each(named: dict[Folder, SplitName]) -> dict[SplitName, Folder]:
    splits: dict[SplitName, Folder] = {}
    for folder, split in named.items():
        if splits.setdefault(split, folder) is not folder:
            raise InputError(
                f"{splits[split].path} and {folder.path} could both be the {split} split; keep one folder for each "
                "split, with a folder for each class inside it."
            )
    return splits


def _splits_inside_classes(root: Folder) -> dict[SplitName, tuple[Folder, Classes]]:
    """The layout `cats/train`, `cats/test`, `dogs/train` and so on. Empty for any other."""
    divided = [folder for folder in root.folders if paired_splits(child.name for child in folder.image_folders)]
    if not divided or _are_kinds_of_file(root.image_folders):
        return {}
    found: dict[SplitName, tuple[Folder, Classes]] = {"train": (root, {})}
    for folder in root.folders:
        leaves = [child for child in folder.folders if not child.image_folders]
        flat = {child: split for child in leaves if (split := exact_split(child.name))}
        if sum(len(child.images) for child in flat) < len(folder.images):
            raise InputError(
                f"{root.path} holds {short_list(f.name for f in root.folders)}, and {divided[0].name} has splits of "
                f"its own, so they could be classes or whole data sets; give one data set, such as {divided[0].path}, "
                "or arrange the images as train/CLASS and test/CLASS."
            )
        splits = _one_each(flat)
        if "train" not in splits and folder.images:
            raise InputError(f"The class {folder.path} has no train folder; add one, or move the class away.")
        for split, child in (splits or {"train": folder}).items():
            found.setdefault(split, (root, {}))[1][folder.name] = child
    return found


def _classes(folder: Folder, notes: list[str], known: Collection[str] = (), within_split: bool = False) -> Classes:
    filled = folder.image_folders
    if not filled or _are_kinds_of_file(filled):
        return {}
    if len(filled) == 1 and mentioned_split(filled[0].name) and class_key(filled[0].name) not in known:
        return {}  # Such as test/test/1.png.
    if paired := paired_splits(child.name for child in filled):
        raise InputError(
            f"{folder.path} is a split, but holds the splits {short_list(paired)}; give it as the data set."
        )
    _warn_of_stray_images(folder, notes)
    classes = {child.name: child for child in folder.folders}
    for name, child in list(classes.items()):
        if within_split or not (split := exact_split(name)):
            continue
        if split == "test" or not child.images:
            notes.append(f"{child.path} is left out, as a split without class folders; rename it if it is a class.")
            del classes[name]
        else:
            notes.append(f"{child.path} is read as a class, not as a split, since it has no class folders.")
    return without_non_classes(classes, notes)


def _are_kinds_of_file(folders: list[Folder]) -> bool:
    """Whether they are named for file types and not for classes: `images` alone, or `images` and `masks`."""
    names = {folder.name.lower() for folder in folders}
    return not names.isdisjoint(PHOTO_FOLDERS) and (len(names) == 1 or not names.isdisjoint(MASK_FOLDERS))


def _warn_of_stray_images(folder: Folder, notes: list[str]) -> None:
    if strays := folder.own_images:
        notes.append(f"Images in no class folder are left out: {len(strays):,}, such as {strays[0]}.")
