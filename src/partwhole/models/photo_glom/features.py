"""A photograph as a grid of a frozen backbone's patch features, and the folder that keeps those between runs."""

import hashlib
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.transforms.resize import unpadded
from partwhole.errors import InputError
from partwhole.runtime.files import make_folder, write_file


def cell_positions(grid: Sequence[int]) -> Tensor:
    """Each cell's centre (cells, 2) as (x, y) from the grid's centre, in units that give the grid an area of 1."""
    y, x = (torch.arange(side) + 0.5 - side / 2 for side in grid)
    return torch.cartesian_prod(y, x).flip(1) / math.sqrt(math.prod(grid))


def photograph(split: Split, index: int) -> Tensor:
    """An image of a prepared split, without its padding."""
    image = split.batch(slice(index, index + 1))[0][0]
    if split.original_sizes is None:
        return image
    height, width = split.original_sizes[index].tolist()
    return unpadded(image, (height, width))


class ArrayCache:
    """Files named by a digest of all that their contents depend on, so that none can be stale."""

    def __init__(self, folder: str | None) -> None:
        """Without a folder, nothing is kept."""
        self.folder = None if folder is None else Path(folder).expanduser()

    def get(self, image: Tensor, keys: Sequence[object], compute: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """A tensor for each key. If any is missing, `compute` gives them all. A key's `repr` identifies it."""
        if self.folder is None:
            return list(compute())
        pixels = digest([image])
        paths = [self.folder / f"{hashlib.sha256(repr((pixels, key)).encode()).hexdigest()[:32]}.npy" for key in keys]
        if all(path.exists() for path in paths):
            return list(map(_read, paths))
        tensors = list(compute())
        make_folder(self.folder)
        for path, tensor in zip(paths, tensors, strict=True):
            np.save(buffer := io.BytesIO(), tensor.numpy())
            write_file(path, buffer.getvalue())
        return tensors


def digest(tensors: Sequence[Tensor]) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(repr(tuple(tensor.shape)).encode())
        hashed.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return hashed.hexdigest()


def _read(path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(path))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read ({error}); delete it, and it will be made again.") from error
