"""Arrays that may be larger than memory."""

import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import torch
from torch import Tensor

from partwhole.errors import InputError

IN_MEMORY_BYTES = 48 * 2**20  # MNIST fits
CHUNK_BYTES = 4 * 2**20


class _TemporaryFile:
    """A nameless temporary file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def read_into(self, buffer: Any, offset: int) -> None:
        if hasattr(os, "preadv"):  # a DataLoader's forked workers share the file's position, so seeking would race
            os.preadv(self.file.fileno(), [buffer], offset)
        else:  # Windows, which does not fork
            self.file.seek(offset)
            self.file.readinto(buffer)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class DiskArray:
    """Rows of a temporary file, indexed like a tensor. It is read, not mapped, so it never adds to resident memory."""

    storage: _TemporaryFile
    dtype: torch.dtype
    row_shape: tuple[int, ...]
    positions: Tensor  # each row's index in the file

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, indices: Tensor | slice) -> Tensor:
        positions = self.positions[indices]
        rows = torch.empty(len(positions), math.prod(self.row_shape), dtype=self.dtype)
        for position, row in zip(positions.tolist(), rows.numpy(), strict=True):
            self.storage.read_into(row, position * row.nbytes)
        return rows.unflatten(1, self.row_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a tensor, since another process cannot open a nameless file."""
        return torch.as_tensor, (self[:],)

    def take(self, indices: Tensor) -> "DiskArray":
        return replace(self, positions=self.positions[indices])


@dataclass(frozen=True, eq=False)
class GeneratedImages(DiskArray):
    """A stored sample from a generator that can make any number more. A subset or a resized copy is a plain array."""

    labels: Tensor  # of the stored images
    draw: Callable[[int], tuple[Tensor, Tensor]]  # new uint8 images and their labels, by PyTorch's global generator

    def take(self, indices: Tensor) -> DiskArray:
        return DiskArray(self.storage, self.dtype, self.row_shape, self.positions[indices])


def spool(chunks: Iterable[Tensor]) -> Tensor | DiskArray:
    """Concatenate one or more chunks: in memory if the result is small, or else in a temporary file."""
    chunks, held, size = iter(chunks), [], 0
    for chunk in chunks:
        held.append(chunk)
        size += chunk.nbytes
        if size > IN_MEMORY_BYTES:
            break
    else:
        return torch.cat(held)

    storage, count, dtype, row_shape = _TemporaryFile(), 0, held[0].dtype, tuple(held[0].shape[1:])
    for chunk in itertools.chain((held.pop(0) for _ in range(len(held))), chunks):
        try:
            storage.file.write(chunk.contiguous().numpy().data)
            storage.file.flush()
        except OSError as error:
            raise InputError(
                f"The images cannot be kept in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with more room."
            ) from error
        count += len(chunk)
    return DiskArray(storage, dtype, row_shape, torch.arange(count))


def in_chunks(array: Tensor | DiskArray) -> Iterator[Tensor]:
    step = max(1, CHUNK_BYTES // (array.dtype.itemsize * math.prod(array.shape[1:])))
    return (array[first : first + step] for first in range(0, len(array), step))
