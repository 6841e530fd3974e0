"""Arithmetic on grids of patches (batch, rows, columns, features)."""

import torch
from torch import Tensor
from torch.nn import functional


def blurred(grids: Tensor, radius: int = 1) -> Tensor:
    """By a triangular filter over rows and columns, which are axes 1 and 2."""
    for axis in (1, 2):
        places = torch.arange(grids.shape[axis], device=grids.device)
        weights = (radius + 1 - (places - places[:, None]).abs()).clamp(min=0).to(grids.dtype)
        grids = (grids.movedim(axis, -1) @ (weights / weights.sum(0))).movedim(-1, axis)
    return grids


def unit_layers(layers: list[Tensor]) -> Tensor:
    """The layers side by side, each with the same weight in a unit vector."""
    return torch.cat([functional.normalize(layer, dim=-1) for layer in layers], -1) / len(layers) ** 0.5


def principal_axes(vectors: Tensor, count: int) -> Tensor:
    """(features, count), the widest first, of vectors (..., features) that are already centred."""
    flat = vectors.flatten(0, -2)
    return torch.linalg.eigh(flat.T @ flat).eigenvectors.flip(1)[:, :count]


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Between vectors (..., n, features) and (m, features)."""
    return (first.square().sum(-1, keepdim=True) - 2 * first @ second.T + second.square().sum(1)).clamp(min=0)
