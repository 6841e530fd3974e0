"""The lateral attention of Hinton 2021, arXiv:2102.12627."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def neighbourhood_attention(states: Tensor, beta: Tensor, offsets: Sequence[tuple[int, int]], mask: Tensor) -> Tensor:
    """The attention-weighted mean of each column's neighbours, for states (batch, height, width, dim)."""
    states = states.where(mask.unsqueeze(3), 0)
    neighbours = _shifted(states, offsets)
    means = torch.zeros_like(states)
    for weight, neighbour in zip(_softmax(states, neighbours, beta, offsets, mask), neighbours, strict=True):
        means = means.addcmul(weight.unsqueeze(3), neighbour)
    return means


def attention_weights(states: Tensor, beta: Tensor, offsets: Sequence[tuple[int, int]], mask: Tensor) -> Tensor:
    """The weights of that mean, (offsets, batch, height, width)."""
    states = states.where(mask.unsqueeze(3), 0)
    return _softmax(states, _shifted(states, offsets), beta, offsets, mask)


def _softmax(
    states: Tensor, neighbours: list[Tensor], beta: Tensor, offsets: Sequence[tuple[int, int]], mask: Tensor
) -> Tensor:
    """Equation 1, with zeros for neighbours that are masked or outside the grid."""
    is_neighbour = torch.stack(_shifted(mask, offsets)) & mask
    logits = beta * torch.stack([(states * neighbour).sum(3) for neighbour in neighbours])
    return logits.masked_fill(~is_neighbour, torch.finfo(logits.dtype).min).softmax(0) * is_neighbour


def _shifted(grid: Tensor, offsets: Sequence[tuple[int, int]]) -> list[Tensor]:
    """A grid (batch, height, width, ...) at each offset, as views of one zero-padded copy."""
    (height, width), radius = grid.shape[1:3], max(max(map(abs, offset)) for offset in offsets)
    padded = functional.pad(grid, [0, 0] * (grid.ndim - 3) + [radius] * 4)
    return [padded[:, radius + y : radius + y + height, radius + x : radius + x + width] for y, x in offsets]


def dense_attention(states: Tensor, beta: Tensor, adjacency: Tensor, mask: Tensor) -> Tensor:
    """The same as masked dense attention, for tracing: states (batch, cells, dim), and `adjacency` (cells, cells)."""
    is_neighbour = adjacency & mask[:, :, None] & mask[:, None]
    logits = beta * (states @ states.mT)
    return (logits.masked_fill(~is_neighbour, torch.finfo(logits.dtype).min).softmax(2) * is_neighbour) @ states
