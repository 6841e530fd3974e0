"""Warnings about the files of a folder that are not read."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from partwhole.data.readers.files import ARCHIVES, Folder, has_usual_suffix, is_other_picture, short_list, suffix

# What usually lies beside images and is not one: labels, notes, settings, code and weights.
_SIDECARS = re.compile(
    r"\.(txt|md|rst|html?|jsonl?|xml|[ct]sv|xlsx?|ods|docx?|ya?ml|toml|ini|cfg|log|url|lnk|db|xmp|aae|names|md5|sha256"
    r"|py|ipynb|sh|bat|m|r|pth?|ckpt|safetensors|onnx|cache|bak)"
)


def unread_files(root: Folder, classes: Iterable[Folder] = ()) -> Iterator[str]:
    """Files that may well hold images: known formats anywhere below `root`, and unknown ones in `classes`."""
    unknown = {
        file
        for folder in classes
        for file in folder.other_files
        if not (is_other_picture(file) or _is_archive(file) or _SIDECARS.fullmatch(suffix(file)))
    }
    nameless = {file for file in unknown if not has_usual_suffix(file)}
    if others := sorted((unknown - nameless).union(filter(is_other_picture, root.other_files))):
        suffixes = short_list(sorted(set(map(suffix, others))))
        yield (
            f"Files that partwhole cannot read are left out: {len(others):,} ({suffixes}), such as {others[0]}; "
            "if they are images, convert them to PNG, TIFF or JPEG."
        )
    if nameless:
        yield (
            f"Files with no extension are left out: {len(nameless):,}, such as {min(nameless)}; if they are images, "
            "add one such as .png to their names."
        )


def unread_containers(root: Folder) -> Iterator[str]:
    """Archives that have not been unpacked, and images that share a folder with a stored model."""
    packed = []
    for folder in root.walk():
        unpacked = {child.name.lower() for child in folder.image_folders}
        packed += [file for file in folder.files if _is_archive(file) and _unpacked_name(file) not in unpacked]
        for run in folder.runs:
            if len(images := Folder(run.path).images) > 1:  # one is more likely a plot than a class
                yield (
                    f"{run.path} is left out with its {len(images):,} images, since it holds a stored model; if they "
                    "are data, move its config.json and model.safetensors away."
                )
    if packed:
        names = short_list(str(Path(file).relative_to(root.path)) for file in packed)
        yield f"Archives in {root.path} are not read: {names}; unpack any that hold images to use."


def _is_archive(file: str) -> bool:
    return file.lower().endswith(ARCHIVES)


def _unpacked_name(archive: str) -> str:
    name = Path(archive).name.lower()
    return name.removesuffix(next(ending for ending in ARCHIVES if name.endswith(ending)))
