"""Folders that lie beside class folders and are not classes: masks, copies and outputs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from partwhole.data.readers.files import Folder, short_list
from partwhole.data.readers.labels import class_key

_MASKS = r"masks?|labels?|annotations?|segmentations?|seg|ground[-_ ]?truths?|gt"
_MASK_NAME = re.compile(rf"(.+[-_ ])?({_MASKS})")
_ONLY_MASKS = re.compile(r"annotations?|segmentations?|ground[-_ ]?truths?")  # `mask` and `label` are also objects
_MASK_ENDING = re.compile(rf"[-_. ]({_MASKS})$")
_WORKING_NAME = re.compile(
    r"_*(outputs?|out|results?|predictions?|preds|overlays?|heatmaps?|visuali[sz]ations?|plots|logs|runs|checkpoints"
    r"|tensorboard|wandb|lightning[-_]logs|docs|originals|anno"
    r"|thumbnails?|thumbs|previews?|cache|te?mp|backups?|archive|duplicates|augmented|resized|cropped|(pre)?processed"
    r"|images|imgs|all|unlabell?ed|unsorted|to[-_ ]?(do|sort|label)|(new|untitled) folder)([-_ ]?\(?\d+\)?)?"
)
_COPY_NAME = re.compile(r"(?:copy of )?(.+?)(?:[-_ ]+(?:copy|backup|bak|old|aug|augmented))?(?: \(\d+\)| \d)?")


def without_non_classes(classes: dict[str, Folder], notes: list[str]) -> dict[str, Folder]:
    """Leave out the folders that only hold other versions of their neighbours' images."""
    flat = {class_key(name) for name, folder in classes.items() if folder.own_images}
    plain = {class_key(name) for name in classes if not _MASK_NAME.fullmatch(name.lower())}
    kept = {}
    for name, folder in classes.items():
        inner = {class_key(child.name) for child in folder.image_folders}
        is_mask = class_key(name) not in plain
        if (is_mask and inner & plain) or (inner and inner <= flat and not folder.own_images):
            reason = f"its folders are named after the classes {short_list(sorted(inner & (plain | flat)))}"
        elif is_mask and folder.images and _holds_masks(folder, classes.values()):
            reason = "it looks like a folder of masks"
        else:
            kept[name] = folder
            continue
        notes.append(f"{folder.path} is left out, since {reason}; rename it or its folders if it is a class.")
    return kept


def suspect_class_warnings(classes: dict[str, Folder]) -> Iterator[str]:
    """Warnings for classes that are named like masks, copies or a program's output."""
    names = {name.lower() for name in classes}
    # `mask` beside `no_mask` is a class.
    masks = {name for name in names if _MASK_NAME.fullmatch(name)}
    masks = set() if any(re.match(r"(no|non|not|with|without)[-_ ]", name) for name in masks) else masks
    for name, folder in classes.items():
        name = name.lower()
        original = _COPY_NAME.fullmatch(name)
        is_copy = original and original[1] != name and original[1] in names
        if len(classes) > 1 and (is_copy or name in masks or _WORKING_NAME.fullmatch(name)):
            yield f"{folder.path} is read as a class, though its name suggests that it is not one; if so, move it away."


def _holds_masks(folder: Folder, classes: Iterable[Folder]) -> bool:
    """Whether a folder named like masks has files named after the other classes' images.

    Matching names prove nothing where every class numbers its images from 1.
    """
    others = [other for other in classes if not _MASK_NAME.fullmatch(other.name.lower())]
    if not others or _ONLY_MASKS.fullmatch(folder.name.lower()):
        return bool(others)
    photos = [Path(file).stem.lower() for other in others for file in other.images]
    stems = [Path(file).stem.lower() for file in folder.images]
    originals = [_MASK_ENDING.sub("", stem) for stem in stems]
    is_evidence = originals != stems or (len(others) > 1 and len(set(photos)) == len(photos))
    return is_evidence and set(originals) <= set(photos)
