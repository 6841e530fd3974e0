"""Finding the masks that lie with a folder of photographs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from partwhole.data.dataset import SPLITS
from partwhole.data.readers import folders
from partwhole.data.readers.files import Folder, is_image, suffix
from partwhole.data.readers.masks.coco_file import looks_like_coco
from partwhole.data.readers.masks.layout import is_mask_folder, masks_within, stems_of, without_masks
from partwhole.data.readers.masks.names import (
    LEVELS,
    innermost_split,
    mentions_masks,
    names_photos,
    split_of,
    subject_of,
)
from partwhole.data.readers.masks.png_folder import saved_masks
from partwhole.data.readers.own_outputs import is_drawn

_MAX_FOLDERS_UP = 2  # from `images/val2017` to the folder that has `annotations`

Sources = dict[Path, list[str]]  # each source's files


def find_masks(data: Path, split: str | None = None) -> list[Path]:
    """The sources for `open_masks` inside a folder of photographs, or else beside it.

    `split` is one of `open_photographs(data)`, and leaves out the sources that are named for another. Masks that
    partwhole saved are found only where there are no others, since they are not the truth.
    """
    data = Path(os.path.abspath(data.expanduser()))  # noqa: PTH100
    if data.is_dir():
        root = Folder(data)
        masks = list(masks_within(root))
        photos = _photos_of(without_masks(root, masks), split)
        if found := _for_photos(_inside(root, masks), photos, data):
            return found
    elif data.is_file() and is_image(data.name):
        photos = [str(data)]
    else:
        return [data] if suffix(data.name) == ".json" and data.is_file() else []

    above = _folders_above(data)
    for folder in above:
        if found := _for_photos(_directly_in(folder, photos), photos, folder):
            return found
    return next(filter(None, map(_saved_in, (data, *above))), [])


def _photos_of(folder: Folder, split: str | None) -> list[str]:
    if split is None or not folder.images:
        return folder.images
    splits = folders.read_any(folder, SPLITS).splits
    chosen = splits.get(split) or splits.get("train")  # from which a missing split is held out
    return list(chosen.names or ()) if chosen else folder.images


def _inside(root: Folder, masks: Sequence[Folder | str]) -> Sources:
    sources: Sources = {Path(file): [file] for file in root.other_files if suffix(file) == ".json"}
    for mask in masks:
        if isinstance(mask, Folder):
            sources[mask.path] = mask.images
        else:
            sources.setdefault(Path(mask).parent, []).append(mask)
    return sources


def _folders_above(data: Path) -> list[Path]:
    """Those that may hold its masks, since all between them and it is named like `images` or `val2017`."""
    above = [data.parent] if data.is_file() else []
    folder = above[0] if above else data
    for parent in folder.parents[:_MAX_FOLDERS_UP]:
        words = [word for word in subject_of(folder.name).split() if not word.isdigit()]
        if not (names_photos(folder.name) or words == [split_of(folder.name)]):
            break
        above.append(folder := parent)
    return above


def _directly_in(folder: Path, photos: list[str]) -> Sources:
    """It may be a home folder, so only its folders that are named for masks are searched."""
    _, subfolders, names = next(os.walk(folder), ("", [], []))
    files, stems = [str(folder / name) for name in sorted(names) if name[0] != "."], stems_of(photos)
    sources: Sources = {}
    for child in (Folder(folder / name) for name in sorted(subfolders) if mentions_masks(name)):
        if not any(photo.startswith(f"{child.path}{os.sep}") for photo in photos):
            files += child.other_files
            if is_mask_folder(child, stems):
                sources[child.path] = child.images
    return {Path(file): [file] for file in files if suffix(file) == ".json"} | sources


def _for_photos(sources: Sources, photos: list[str], top: Path) -> list[Path]:
    def splits(paths: Iterable[Path]) -> set[str | None]:
        return {innermost_split(path.relative_to(top).parts) for path in paths}

    wanted = splits(_folders_of(photos))
    coco_files: list[Path] = []
    png_folders: dict[frozenset[str | None], list[Path]] = defaultdict(list)
    for source, files in sources.items():
        its = splits(_folders_of(files) if source.is_dir() else [source])
        if wanted and None not in its | wanted and its.isdisjoint(wanted):
            continue
        if source.is_dir():
            png_folders[frozenset(its)].append(source)
        elif not is_drawn(source) and looks_like_coco(source):
            coco_files.append(source)

    # COCO's `annotations` also has keypoints, with the masks of people only, and PNG files of stuff.
    with_instances = {file.parent for file in coco_files if file.name.startswith("instances")}
    found = [file for file in coco_files if file.name.startswith("instances") or file.parent not in with_instances]
    for group in png_folders.values():
        group = [folder for folder in group if folder not in with_instances]
        # The masks of `cats/masks` and `dogs/masks` are one source.
        found += [Path(os.path.commonpath(group))] if len({folder.parent for folder in group}) > 1 else group
    return found


def _saved_in(folder: Path) -> list[Path]:
    coco_files = [file for file in sorted(folder.glob("*.json")) if is_drawn(file)]
    return [*coco_files, *(folder / level for level in LEVELS if saved_masks(folder / level))]


def _folders_of(files: Iterable[str]) -> Iterable[Path]:
    return map(Path, set(map(os.path.dirname, files)))
