"""Choosing the reader for a file or a folder, by names alone."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.files import Folder, Include, few, is_image, suffix
from partwhole.data.formats import arrays, cifar, folders, idx, matlab, norb, npz, table
from partwhole.data.formats.folders.layout import has_classes, unreadable
from partwhole.data.formats.split_names import exact_split, mentioned_split, paired_splits
from partwhole.errors import InputError

_ARRAY_FORMATS = (idx, npz, cifar, norb, matlab)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_WHAT_IS_READ = "class folders of images, a CSV or TSV table, or .npz, idx, CIFAR-10 binary, smallNORB or MATLAB files"


def open_file(path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
    if suffix(path.name) in table.SUFFIXES:
        return table.read(path, {"train": path}, splits, include)
    if path.name.lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive; unpack it first, and give the folder.")
    for reader in _ARRAY_FORMATS:
        if reader.matches(path):
            return _read_arrays(reader, path, splits, include, labelled)
    if is_image(path.name):
        wanted = "a folder of images for each class" if labelled else "the images"
        raise InputError(f"{path} is a single image; give the folder that has {wanted}.")
    raise InputError(f"{path} is in no format that partwhole reads; give {_WHAT_IS_READ}.")


def open_folder(path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
    root = folder = Folder(path)
    read_images = folders.read if labelled else folders.read_any
    while True:
        tables = [Path(file) for file in folder.files if suffix(file) in table.SUFFIXES]
        if reader := _array_reader(folder, tables):
            return _noting(tables, folder, _read_arrays(reader, folder.path, splits, include, labelled))
        try:
            if chosen := _choose_tables(folder, tables):
                unread = [file for file in tables if file not in chosen.values()]
                return _noting(unread, folder, table.read(folder.path, chosen, splits, include))
        except InputError as error:
            if not labelled and root.images:  # such as a log or a table of metadata
                break
            raise InputError(f"{str(error).removesuffix('.')}{_way_to_classes(folder, tables)}.") from error
        if len(inside := [child for child in folder.folders if child.all_files]) != 1:
            break
        folder = inside[0]
    if not root.images:
        raise _nothing_to_read(root)
    return _noting(tables, folder, read_images(root, splits, include))


def refuse_include(include: Include, owner: object) -> None:
    if include:
        raise InputError(f"--include picks image files by name, but {owner} has no such files; leave it out.")


def _noting(unread: list[Path], folder: Folder, data: DataSet) -> DataSet:
    if not unread:
        return data
    note = f"{folder.path} is read as {data.layout}, without {few(file.name for file in unread)}"
    return replace(data, notes=(*data.notes, f"{note}; give a table's own path to read it instead."))


def _array_reader(folder: Folder, tables: list[Path]) -> ModuleType | None:
    if not (readers := [reader for reader in _ARRAY_FORMATS if reader.matches(folder.path)]):
        return None
    layouts = [reader.LAYOUT for reader in readers]
    if tables and folder.images:
        layouts.append(tables[0].name)
    elif _holds_classes(folder):
        layouts.append(folders.LAYOUT)
    if len(layouts) > 1:
        files = [file for file in arrays.entries(folder.path) if any(reader.matches(file) for reader in readers)]
        way_out = _way_to_classes(folder, files + tables) or ", or move each kind into a folder of its own"
        raise InputError(
            f"{folder.path} holds more than one kind of data ({', '.join(layouts)}); give the path of the file that "
            f"you mean{way_out}."
        )
    return readers[0]


def _read_arrays(
    reader: ModuleType, path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool
) -> DataSet:
    refuse_include(include, path)
    return npz.read(path, splits, labelled) if reader is npz else reader.read(path, splits)


def _holds_classes(folder: Folder) -> bool:
    return any(map(has_classes, (folder, *folder.folders)))


def _way_to_classes(folder: Folder, obstacles: list[Path]) -> str:
    """The end of a message, for files that may only be in the way."""
    names = few(file.name for file in obstacles)
    return f", or move {names} out of {folder.path} to read its class folders" if _holds_classes(folder) else ""


def _choose_tables(folder: Folder, tables: list[Path]) -> dict[SplitName, Path]:
    """Empty where the folder is to be read as class folders."""
    paired = paired_splits(file.stem for file in tables)
    named = [(split, file) for file in tables if (split := paired.get(file.stem) or exact_split(file.stem))]
    by_split = dict(named)
    if not tables or (has_classes(folder) and "train" not in by_split):
        return {}
    if len(tables) == 1:
        return {mentioned_split(tables[0].stem) or "train": tables[0]}
    # Beside labels.csv, a test.csv does not say where the training images are.
    if len(by_split) == len(named) and ("train" in by_split or len(named) == len(tables)):
        return by_split
    raise InputError(
        f"{folder.path} holds several tables ({few(file.name for file in tables)}); give the path of the one that "
        "you mean, or name them train.csv, val.csv and test.csv."
    )


def _nothing_to_read(folder: Folder) -> InputError:
    if archives := [file for file in folder.all_files if file.lower().endswith(_ARCHIVES)]:
        return InputError(f"{folder.path} holds no images, but the archive {archives[0]}; unpack it first.")
    if others := unreadable(folder):
        return InputError(
            f"{folder.path} holds only pictures that Pillow cannot read, such as {others[0]}; convert them to PNG "
            "or JPEG."
        )
    if names := [str(Path(file).relative_to(folder.path)) for file in folder.all_files]:
        return InputError(f"{folder.path} holds no data set, only {few(names)}; give a folder with {_WHAT_IS_READ}.")
    return InputError(f"{folder.path} is empty; give a folder with {_WHAT_IS_READ}.")
