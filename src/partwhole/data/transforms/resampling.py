"""Pooling to a given size, and sampling beyond an image's border, from ops that every device and ONNX have.

PyTorch's adaptive pooling fails on MPS and in ONNX export unless the sizes divide (pytorch#96056), and older releases
lack `grid_sample`'s border padding on MPS.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.runtime.transfer import tensor_like


def average_pool(images: Tensor, size: int | Sequence[int]) -> Tensor:
    """What adaptive average pooling gives: (..., height, width) to (..., *size)."""
    pooled = images.to(torch.promote_types(images.dtype, torch.float32))
    for axis, cells in _axes(size):
        if pooled.shape[axis] % cells == 0:
            pooled = pooled.unflatten(axis, (cells, pooled.shape[axis] // cells)).mean(axis)
        else:
            windows, inside = _windows(pooled, axis, cells)
            pooled = windows.where(inside, 0).sum(axis - 1) / inside.sum(0)
    return pooled.to(images.dtype)


def max_pool(images: Tensor, size: int | Sequence[int]) -> Tensor:
    """What adaptive max pooling gives: (..., height, width) to (..., *size)."""
    for axis, cells in _axes(size):
        if images.shape[axis] != cells:
            images = _windows(images, axis, cells)[0].amax(axis - 1)
    return images


def sample(images: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples at `points` (batch, height, width, 2), whose x and y run from -1 to 1 across the image.

    Points outside take the value at the border, as with `grid_sample(padding_mode="border", align_corners=False)`.
    """
    height, width = images.shape[2:]
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    scale = tensor_like([width / (width + 2), height / (height + 2)], points)
    return functional.grid_sample(padded, points.clamp(-1, 1) * scale, align_corners=False)


def _axes(size: int | Sequence[int]) -> tuple[tuple[int, int], ...]:
    rows, columns = (size, size) if isinstance(size, int) else size
    return (-2, rows), (-1, columns)


def _windows(images: Tensor, axis: int, cells: int) -> tuple[Tensor, Tensor]:
    """Splits `axis` into (longest window, cells). A shorter window repeats its last element, which the mask marks."""
    length = images.shape[axis]
    longest = max(-(-(cell + 1) * length // cells) - cell * length // cells for cell in range(cells))
    edges = torch.arange(cells + 1, device=images.device) * length
    starts, ends = edges[:-1] // cells, (edges[1:] + cells - 1) // cells
    indices = starts + torch.arange(longest, device=images.device)[:, None]
    windows = images.index_select(axis, indices.minimum(ends - 1).flatten()).unflatten(axis, (longest, cells))
    inside = indices < ends
    return windows, inside[..., None] if axis == -2 else inside
