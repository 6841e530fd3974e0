"""From what the user typed, a name or a path, to a data set."""

from pathlib import Path
from typing import get_args

from partwhole.data.dataset import DataSet, SplitName
from partwhole.data.figures import open_figures
from partwhole.data.idx import open_idx_folder
from partwhole.data.published import PUBLISHED, open_published
from partwhole.errors import InputError

KNOWN_NAMES = ("figures", *PUBLISHED)


def open_data(source: str | Path, splits: tuple[SplitName, ...] = ("train", "test")) -> DataSet:
    """Read `splits`, and no other, of a named set or of a folder of idx files.

    A `str` that is a known name, in any letter case, means the named set. `"./mnist"` and
    `Path("mnist")` mean the folder.
    """
    if not splits or not set(splits) <= set(get_args(SplitName)):
        raise InputError(f"The splits {splits!r} are not known; give a tuple of 'train', 'test' or both.")
    name = source.lower() if isinstance(source, str) else None
    if name == "figures":
        return open_figures(splits)
    if name in PUBLISHED:
        return open_published(name, splits)

    try:
        folder = Path(source).expanduser().resolve()
        is_folder, exists = folder.is_dir(), folder.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"'{source}' cannot be opened ({error}); check the path and its permissions.") from error
    if source == "" or not exists:
        raise InputError(
            f"'{source}' is neither a folder nor a known data set; give a folder of idx files or one of "
            f"{', '.join(KNOWN_NAMES)}."
        )
    if not is_folder:
        raise InputError(f"{source} is a file; give the folder that holds the idx files of images and labels.")
    return open_idx_folder(folder, splits)
