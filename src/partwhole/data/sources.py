"""From what the user gave, a name, a path or a Python object, to a data set."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from partwhole.data.dataset import SPLITS, DataSet, SplitName
from partwhole.data.readers import python
from partwhole.data.readers.choice import open_file, open_folder, refuse_include
from partwhole.data.readers.downloads import PUBLISHED, data_folder, missing_files, open_cifar10, open_published
from partwhole.data.readers.files import Include
from partwhole.data.scan import scan_images
from partwhole.data.synthetic.digits import open_digits
from partwhole.data.synthetic.figures import open_figures
from partwhole.data.synthetic.scene_sets import SCENE_SETS, open_scenes
from partwhole.data.synthetic.solids import open_solids
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.data.transforms.resize import Shape
from partwhole.errors import InputError
from partwhole.fields import MAX_SIDE

_OPENERS: dict[str, Callable[[tuple[SplitName, ...]], DataSet]] = {
    "figures": open_figures,
    "solids": open_solids,
    **{name: partial(open_published, name) for name in PUBLISHED},
    "cifar10": open_cifar10,
    **{name: partial(open_digits, name) for name in ("multi-mnist", "affine-mnist")},
    **{name: partial(open_scenes, name) for name in SCENE_SETS},
}
KNOWN_NAMES = tuple(_OPENERS)


def needs_download(source: str) -> bool:
    """Whether it names a published set that is not on this machine, or one that is made from such a set."""
    name = "mnist" if source in ("multi-mnist", "affine-mnist", "digit-pairs") else source
    if name in PUBLISHED:
        return bool(missing_files(name))
    return name == "cifar10" and not os.path.exists(data_folder() / name)  # noqa: PTH110


def open_data(
    source: object,
    splits: tuple[SplitName, ...] = SPLITS,
    *,
    include: Include = (),
    labelled: bool = True,
    image_shape: Shape | None = None,
) -> DataSet:
    """Read `splits`, and no other, of a named set, a file, a folder or images in Python.

    A `str` that is a known name, in any letter case, means the named set. `"./mnist"` and
    `Path("mnist")` mean the folder. `include` is a glob, or several, that picks image files by name.
    Unless `labelled`, the images need no labels, and the data set has no classes if they have none.
    Image files are only listed, unless `image_shape` gives the (channels, height, width) to fit every image into.
    """
    found = _open_source(source, splits, include, labelled)
    return found if image_shape is None else _resize_splits(found, image_shape)


def _resize_splits(found: DataSet, shape: Shape) -> DataSet:
    if len(shape) != 3 or not 1 <= min(shape) <= max(shape) <= MAX_SIDE:
        raise InputError(f"image_shape is {shape}; give (channels, height, width), each from 1 to {MAX_SIDE:,}.")
    splits = found.splits | dict(found.others)
    preprocessing = (
        scan_images(next(iter(splits.values()))).preprocessing("pad") if splits else Preprocessing(resize="pad")
    )
    ready: dict[str, Any] = {}
    for name, split in splits.items():
        ready[name], errors = preprocessing.prepare(split, (shape[0], shape[1], shape[2]))
        for error in errors:
            warnings.warn(f"An image is left out. {error}", stacklevel=3)
    others = {name: ready.pop(name) for name in found.others}
    return replace(found, **ready, others=others)


def _open_source(source: object, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
    if not splits or not set(splits) <= set(SPLITS):
        raise InputError(f"The splits {splits!r} are not known; give a tuple of 'train', 'validation' or 'test'.")
    if not isinstance(source, str | os.PathLike):
        refuse_include(include, "data from Python")
        if not isinstance(source, DataSet):
            return python.read(source, splits, labelled)
        unwanted: dict[str, Any] = {name: None for name in source.splits if name not in splits}
        return replace(source, **unwanted) if unwanted else source
    if isinstance(source, str) and (name := source.lower()) in KNOWN_NAMES:
        refuse_include(include, name)
        return _OPENERS[name](splits)

    try:
        path = Path(source).expanduser()
        is_folder, exists = path.is_dir(), path.exists()
        # A link to a file keeps its own name and folder: they tell its format, and where its images are.
        path = path.resolve() if is_folder else path.parent.resolve() / path.name
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"'{source}' cannot be opened ({error}); check the path and its permissions.") from error
    if source == "" or not exists:
        raise InputError(
            f"'{source}' does not exist and is not a known data set; give the path of a folder or file, or one of "
            f"{', '.join(KNOWN_NAMES)}."
        )
    return (open_folder if is_folder else open_file)(path, splits, include, labelled)
