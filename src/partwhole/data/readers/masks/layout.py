"""Which of the files and folders among photographs are masks."""

from collections.abc import Iterator
from pathlib import Path

from partwhole.data.readers.files import Folder, suffix
from partwhole.data.readers.masks.names import folded, mentions_masks, names_masks, names_photos, photo_stem, stem_of


def masks_within(folder: Folder) -> Iterator[Folder | str]:
    """The folders of masks at any depth, and the masks that lie in one folder with their photographs."""
    stems = {file: _stem(file) for file in folder.own_images}
    known = set(stems.values())
    yield from (file for file, stem in stems.items() if photo_stem(stem) in known and photo_stem(stem) != stem)

    if any(mentions_masks(child.name) for child in folder.image_folders):
        known |= {
            _stem(file) for child in folder.image_folders if not mentions_masks(child.name) for file in child.images
        }
    for child in folder.image_folders:
        if is_mask_folder(child, known):
            yield child
        else:
            yield from masks_within(child)


def without_masks(folder: Folder, masks: list[Folder | str]) -> Folder:
    return folder.without({mask if isinstance(mask, str) else str(mask.path) for mask in masks})


def is_mask_folder(folder: Folder, photo_stems: set[str]) -> bool:
    """A name is not enough, since `parts` and `face_masks` may hold photographs of those things."""
    if not mentions_masks(folder.name) or any(names_photos(each.name) for each in folder.walk()):
        return False
    are_pngs = 2 * sum(suffix(file) == ".png" for file in folder.images) > len(folder.images)
    have_photos = any(photo_stem(_stem(file)) in photo_stems for file in folder.images)
    return (are_pngs or have_photos) if names_masks(folder.name) else (are_pngs and have_photos)


def stems_of(files: list[str]) -> set[str]:
    return set(map(_stem, files))


def _stem(file: str) -> str:
    return stem_of(folded(Path(file).name))
