"""Choosing the reader for a file or a folder, mostly by names."""

from pathlib import Path
from types import ModuleType

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.readers import arrays, cifar, folders, idx, matlab, norb, npz, table
from partwhole.data.readers.files import ARCHIVES, Folder, Include, is_image, short_list, suffix
from partwhole.data.readers.folders.layout import unreadable
from partwhole.data.readers.table.cells import NoLabelsError
from partwhole.data.readers.table.metadata import find_metadata, is_metadata
from partwhole.data.readers.tables_in_folder import (
    all_tables,
    choose_tables,
    holds_classes,
    read_metadata,
    read_tables,
    relative_names,
    with_unread_note,
)
from partwhole.errors import InputError

_ARRAY_FORMATS = (idx, npz, cifar, norb, matlab)
_WHAT_IS_READ = (
    "class folders of images, a CSV, TSV or JSON Lines table, or .npz, idx, CIFAR-10 binary, smallNORB or MATLAB files"
)


def open_file(path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
    if suffix(path.name) in (*table.SUFFIXES, ".jsonl", ".parquet"):
        return table.read(path, table.listing({path: None}), splits, include)
    if path.name.lower().endswith(ARCHIVES):
        raise InputError(f"{path} is an archive; unpack it first, and give the folder.")
    for reader in _ARRAY_FORMATS:
        if reader.matches(path):
            return _read_arrays(reader, path, splits, include, labelled)
    if is_image(path.name):
        wanted = "a folder of images for each class" if labelled else "the images"
        raise InputError(f"{path} is a single image; give the folder that has {wanted}.")
    raise InputError(f"{path} is in no format that partwhole reads; give {_WHAT_IS_READ}.")


def open_folder(path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
    """Try array files, then tables, and last image folders. A folder that holds just one other is looked through."""
    root = folder = Folder(path)
    read_images = folders.read if labelled else folders.read_any
    while True:
        tables = [Path(file) for file in folder.files if suffix(file) in table.SUFFIXES]
        if reader := _array_reader(folder, tables):
            return with_unread_note(tables, folder, _read_arrays(reader, folder.path, splits, include, labelled))
        inside = [child for child in folder.folders if child.all_files]
        try:
            chosen = choose_tables(folder, tables)
            if chosen and not all(map(is_metadata, chosen)):
                try:
                    return read_tables(folder, table.listing(chosen), splits, include, is_complete=False)
                except NoLabelsError:
                    if not find_metadata(folder):
                        raise
            metadata = find_metadata(folder)
            is_wrapper = len(inside) == 1 and not any(file.parent == folder.path for file in metadata)
            if metadata and not is_wrapper:
                if data := read_metadata(folder, metadata, splits, include, labelled):
                    return data
                break
        except InputError as error:
            if not labelled and root.images:  # such as a log or a table of metadata
                break
            if not holds_classes(folder):
                raise
            obstacles = all_tables(folder) if not tables or all(map(is_metadata, tables)) else tables
            raise InputError(f"{str(error).removesuffix('.')}{_class_folder_hint(folder, obstacles)}.") from error
        if len(inside) != 1:
            break
        folder = inside[0]
    if not root.images:
        raise _nothing_to_read(root)
    return with_unread_note(all_tables(folder), folder, read_images(root, splits, include))


def refuse_include(include: Include, owner: object) -> None:
    if include:
        raise InputError(f"--include picks image files by name, but {owner} has no such files; leave it out.")


def _array_reader(folder: Folder, tables: list[Path]) -> ModuleType | None:
    if not (readers := [reader for reader in _ARRAY_FORMATS if reader.matches(folder.path)]):
        return None
    layouts = [reader.LAYOUT for reader in readers]
    if tables and folder.images:
        layouts.append(tables[0].name)
    elif holds_classes(folder):
        layouts.append(folders.LAYOUT)
    if len(layouts) > 1:
        files = [file for file in arrays.entries(folder.path) if any(reader.matches(file) for reader in readers)]
        hint = _class_folder_hint(folder, files + tables) or ", or move each kind into a folder of its own"
        raise InputError(
            f"{folder.path} holds more than one kind of data ({', '.join(layouts)}); give the path of the file that "
            f"you mean{hint}."
        )
    return readers[0]


def _read_arrays(
    reader: ModuleType, path: Path, splits: tuple[SplitName, ...], include: Include, labelled: bool
) -> DataSet:
    refuse_include(include, path)
    return npz.read(path, splits, labelled) if reader is npz else reader.read(path, splits)


def _class_folder_hint(folder: Folder, obstacles: list[Path]) -> str:
    """The end of an error message, which suggests moving `obstacles` if the folder also has class folders."""
    names = relative_names(obstacles, folder)
    return f", or move {names} out of {folder.path} to read its class folders" if holds_classes(folder) else ""


def _nothing_to_read(folder: Folder) -> InputError:
    if archives := [file for file in folder.all_files if file.lower().endswith(ARCHIVES)]:
        return InputError(f"{folder.path} holds no images, but the archive {archives[0]}; unpack it first.")
    if others := unreadable(folder):
        return InputError(
            f"{folder.path} holds only pictures that partwhole cannot read, such as {others[0]}; convert them to PNG "
            "or JPEG."
        )
    if names := [str(Path(file).relative_to(folder.path)) for file in folder.all_files]:
        return InputError(
            f"{folder.path} holds no data set, only {short_list(names)}; give a folder with {_WHAT_IS_READ}."
        )
    return InputError(f"{folder.path} is empty; give a folder with {_WHAT_IS_READ}.")
