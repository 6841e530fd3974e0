"""What the readers of arrays share: streaming, limits, the order of axes, and labels."""

import gzip
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from partwhole.data import rows
from partwhole.data.readers.images import MAX_PIXELS
from partwhole.errors import InputError

MAX_BYTES = 64 * 2**30
MAX_IMAGES = 100_000_000
MAX_CHANNELS = 4
MAX_DEFLATE_RATIO = 1032
UINT8 = np.dtype(np.uint8)

# Throughout the readers, `owner` is what an error message calls the data, such as a path or "The train data".
Shape = tuple[int, ...]
Labels = list[tuple[str, ...]]


def entries(path: Path) -> list[Path]:
    """A folder's entries that are not hidden, or the file itself."""
    try:
        found = sorted(path.iterdir()) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"{path} cannot be listed ({error.strerror}); check its permissions.") from error
    return [entry for entry in found if not entry.name.startswith(".")]


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a decoder raises for a damaged `kind` of file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory; use a smaller or intact file.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read ({error.strerror}); check it and its permissions.") from error
        raise InputError(f"{path} is a truncated or corrupt {kind} file; replace it with a new copy.") from error


@contextmanager
def unzipped(path: Path) -> Iterator[tuple[BufferedIOBase, int]]:
    """A stream of a file that may be gzipped, and an upper bound on its decompressed size."""
    with reading(path, "gzip"), path.open("rb") as file:
        size = path.stat().st_size
        # Browsers unzip files without renaming them, so the suffix proves nothing.
        if file.peek(2).startswith(b"\x1f\x8b"):
            yield gzip.GzipFile(fileobj=file), size * MAX_DEFLATE_RATIO
        else:
            yield file, size


def check_size(owner: object, content: str, shape: Shape, itemsize: int = 1, max_bytes: float = math.inf) -> None:
    """Refuse an array by its header. `max_bytes` bounds the size of the data that follows the header."""
    declared = f"{owner} declares {content} of size {size_text(shape)}"
    size = math.prod(shape) * itemsize
    if min(shape, default=0) < 1:
        raise InputError(f"{declared}, so it is empty; replace it with one that holds some.")
    if size > MAX_BYTES:
        raise InputError(f"{declared}, over the limit of {MAX_BYTES >> 30} GiB; use a smaller or intact one.")
    if shape[0] > MAX_IMAGES:
        raise InputError(f"{declared}, over the limit of {MAX_IMAGES:,} images; use a smaller or intact one.")
    if content == "images" and math.prod(image_shape(shape, owner)[1:]) > MAX_PIXELS:
        raise InputError(f"{declared}, over the limit of {MAX_PIXELS:,} pixels an image; shrink them first.")
    if size > max_bytes:
        raise InputError(f"{declared}, more than it can hold, so it is truncated; replace it with a new copy.")


def check_counts(images_owner: object, images: int, labels_owner: object, labels: int) -> None:
    if images != labels:
        raise InputError(
            f"{images_owner} has {images:,} images but {labels_owner} has {labels:,} labels; "
            "use images and labels from the same split of the same data set."
        )


def size_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "()"


def slices(count: int, row_bytes: int) -> Iterator[slice]:
    """Cuts `count` rows into chunks."""
    step = max(1, rows.CHUNK_BYTES // row_bytes)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def records(stream: BufferedIOBase, owner: object, shape: Shape, dtype: np.dtype = UINT8) -> Iterator[np.ndarray]:
    """The C-ordered array that fills the rest of `stream`, in read-only chunks along its first axis."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    size = shape[0] * row_bytes
    for part in slices(shape[0], row_bytes):
        chunk = stream.read((part.stop - part.start) * row_bytes)
        if (found := part.start * row_bytes + len(chunk)) < part.stop * row_bytes:
            raise InputError(
                f"{owner} is truncated, with {found:,} of {size:,} bytes of data; replace it with a new copy."
            )
        yield np.frombuffer(chunk, dtype).reshape(-1, *shape[1:])
    if stream.read(1):  # Reaching the end also makes gzip and zip test their checksums.
        raise InputError(
            f"{owner} goes on past the {size:,} bytes that its header declares; replace it with a new copy."
        )


def image_shape(shape: Shape, owner: object) -> Shape:
    """The (channels, height, width) of each image in an array of this shape."""
    match shape:
        case (_, height, width):
            return 1, height, width
        case (_, channels, height, width) if channels <= MAX_CHANNELS < width:
            return channels, height, width
        case (_, height, width, channels) if channels <= MAX_CHANNELS < height:
            return channels, height, width
        case (_, first, _, _) if first <= MAX_CHANNELS:
            problem = f"either end could be the channels; use images of over {MAX_CHANNELS} pixels a side"
        case (_, _):
            problem = "its images seem to be flattened; reshape it to (count, height, width)"
        case _:
            problem = (
                "it does not hold 2D images; give (count, height, width), (count, height, width, channels) or "
                f"(count, channels, height, width), with 1 to {MAX_CHANNELS} channels, and cut volumes into slices"
            )
    raise InputError(f"{owner} has the shape {size_text(shape)}, so {problem}.")


def as_images(array: np.ndarray, owner: object) -> Tensor:
    """A copy as (count, channels, height, width): uint8, or else float32 in the array's own units."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{owner} has pixels of type {array.dtype}; give integers or floats.")
    if array.ndim == 3:
        array = array[:, None]
    elif image_shape(array.shape, owner) != array.shape[1:]:
        array = array.transpose(0, 3, 1, 2)
    if array.dtype == bool:
        array = array * np.uint8(255)
    return torch.from_numpy(np.array(array, np.uint8 if array.dtype == np.uint8 else np.float32, order="C"))


def label_names(array: np.ndarray, owner: object) -> Labels:
    """Each image's classes. Rows of zeros and ones mark classes by column."""
    if array.shape[1:] in ((), (1,)):
        values, places = np.unique(array, return_inverse=True)
        names: Labels = [(label_name(value, owner),) for value in values.tolist()]
    elif array.ndim == 2 and array.dtype.kind in "buif" and np.isin(array, (0, 1)).all():
        values, places = np.unique(array != 0, axis=0, return_inverse=True)
        names = [tuple(map(str, np.flatnonzero(row))) for row in values]
    else:
        raise InputError(
            f"{owner} has {size_text(array.shape[1:])} values as each image's label; "
            "give one class for each image, or a row of only zeros and ones."
        )
    return [names[place] for place in places.ravel().tolist()]  # Shared, so each image costs one pointer.


def label_name(value: object, owner: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str) and value.strip():
        return value.strip()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    raise InputError(f"{owner} has the label {value!r:.60}, which names no class; give whole numbers or names.")
