"""Opening photographs that may have masks among them."""

import os
from pathlib import Path

from partwhole.data.dataset import SPLITS, DataSet, LazyImages, unlabelled
from partwhole.data.readers import folders
from partwhole.data.readers.files import Folder, Include, is_image, matching, require_match, suffix
from partwhole.data.readers.masks.coco_file import image_entries, load_coco
from partwhole.data.readers.masks.layout import masks_within, without_masks
from partwhole.data.readers.masks.names import names_masks
from partwhole.data.readers.masks.pairing import pair
from partwhole.data.sources import KNOWN_NAMES, open_data
from partwhole.errors import InputError


def open_photographs(data: object, include: Include = ()) -> DataSet:
    """As `open_data` without labels, but masks are left out, and `data` may also be one image or a COCO file."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and data and data.lower() not in KNOWN_NAMES):
        path = Path(os.path.expanduser(data))  # noqa: PTH111
        if os.path.isdir(path) and (masks := list(masks_within(root := Folder(path.resolve())))):  # noqa: PTH112
            if not (photos := without_masks(root, masks)).images:
                raise InputError(f"{root.path} holds only masks; give the folder that has the photographs.")
            return folders.read_any(photos, SPLITS, include)
        if os.path.isfile(path):  # noqa: PTH113
            path = path.parent.resolve() / path.name
            if suffix(path.name) == ".json":
                return _listed_in(path, include)
            if is_image(path.name):
                return _of_files(path, [str(path)], include, "one image")
    return open_data(data, include=include, labelled=False)


def _listed_in(source: Path, include: Include) -> DataSet:
    coco = load_coco(source)
    if not coco.images:
        raise InputError(f"{source} lists no images; give a COCO file that does, or the folder of photographs.")
    folder = source.parent.parent if names_masks(source.parent.name) else source.parent
    if isinstance(coco.info, dict) and (saved_from := source.parent / str(coco.info.get("image_folder"))).is_dir():
        folder = saved_from.resolve()
    names = [image.file_name.replace("\\", "/") for image in coco.images]
    for start in (folder / "images", folder):
        files = [os.path.normpath(start / name) for name in names]
        if all(map(os.path.isfile, files)):
            return _of_files(source, list(dict.fromkeys(files)), include, "a COCO file")

    root = Folder(folder)
    found = pair(source, image_entries(coco, source), without_masks(root, list(masks_within(root))).images)
    if not found:
        raise InputError(
            f"No image that {source} lists, such as '{names[0]}', is in {folder}; give the folder of photographs, and "
            "this file as --masks."
        )
    notes: tuple[str, ...] = ()
    if missing := sorted(set(range(len(names))) - set(found.values())):
        notes = (f"Images that {source} lists are not in {folder}: {len(missing):,}, such as '{names[missing[0]]}'.",)
    return _of_files(source, sorted(found, key=found.__getitem__), include, "a COCO file", notes)


def _of_files(source: Path, files: list[str], include: Include, layout: str, notes: tuple[str, ...] = ()) -> DataSet:
    require_match(files, include, source)
    files = matching(files, include)
    return DataSet(str(source), (), train=unlabelled(LazyImages(files), files), layout=layout, notes=notes)
