"""One array of an .npz archive, in chunks. `numpy.load` would read it whole."""

import math
import tempfile
import zipfile
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from partwhole.data.readers import arrays
from partwhole.errors import InputError


class Array(NamedTuple):
    owner: str
    shape: arrays.Shape
    chunks: Iterator[np.ndarray]


def key(member: str) -> str:
    """The name under which the array was saved."""
    return member.removesuffix(".npy")


def open_array(archive: zipfile.ZipFile, file: Path, member: str, content: str) -> Array:
    """Reads and checks only the header."""
    owner, info = f"{file}[{key(member)}]", archive.getinfo(member)
    stream = cast(BufferedIOBase, archive.open(info))
    read_header = read_array_header_1_0 if read_magic(stream) == (1, 0) else read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{owner} holds pickled Python objects, which could run code when read; "
            "save it as an array of numbers or strings, with images of one size."
        )
    # The archive's directory declares a size too, and that may be as wrong as the header's.
    ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: arrays.MAX_DEFLATE_RATIO}.get(info.compress_type, math.inf)
    max_bytes = min(info.file_size, file.stat().st_size * ratio) - stream.tell()
    arrays.check_size(owner, content, shape, dtype.itemsize, max_bytes)
    return Array(owner, shape, (_fortran_records if is_fortran else arrays.records)(stream, owner, shape, dtype))


def _fortran_records(stream: BufferedIOBase, owner: str, shape: arrays.Shape, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Fortran order keeps each pixel of all the images together, so bands of pixels are transposed through a file."""
    count, pixels, bands = shape[0], math.prod(shape[1:]), []
    with tempfile.TemporaryFile() as scratch:
        for band in arrays.records(stream, owner, (pixels, count), dtype):
            bands.append((scratch.tell(), len(band) * dtype.itemsize))
            try:
                scratch.write(band.T.tobytes())
            except OSError as error:
                raise InputError(
                    f"{owner} cannot be reordered in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with more room."
                ) from error
        for part in arrays.slices(count, pixels * dtype.itemsize):
            length, pieces = part.stop - part.start, []
            for start, row_bytes in bands:
                scratch.seek(start + part.start * row_bytes)
                pieces.append(np.frombuffer(scratch.read(length * row_bytes), dtype).reshape(length, -1))
            yield np.hstack(pieces).reshape((length, *shape[1:]), order="F")
