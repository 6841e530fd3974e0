"""Attention between the columns of one level."""

import functools
import itertools
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from partwhole import _reference
from partwhole._kernels.attention import NeighbourhoodAttention, neighbour_tables
from partwhole._reference.attention import attention_weights
from partwhole.ops import backends
from partwhole.ops.precision import upcast, without_autocast
from partwhole.runtime.transfer import tensor_like, to_device

MAX_RADIUS = 256
_OP = "neighbourhood_attention"


def neighbourhood_attention(
    states: Tensor,
    radius: int,
    beta: float | Tensor = 1.0,
    *,
    spacing: int = 1,
    gap: int = 0,
    mask: Tensor | None = None,
    return_weights: bool = False,
) -> Any:
    """Each column's mean of its neighbours, weighted by the softmax of `beta` times their dot products with it.

    Args:
        states: (batch, height, width, dim).
        radius: how far a neighbour may be, along each axis. A column is not its own neighbour.
        beta: a number, or a scalar tensor that may need a gradient.
        spacing: keeps one neighbour in `spacing`, evenly spread, so that far attention stays cheap.
        gap: columns within this distance, along both axes, are left out.
        mask: bool (batch, height, width). Where it is false, a column neither attends nor is attended to.
        return_weights: also return the weights, (batch, height, width, 2r + 1, 2r + 1), in a window centred on each
            column. r is `radius`, capped at the grid's longer side.

    Returns:
        The same shape as `states`, with zeros for a column that has no neighbours.
    """
    if states.ndim != 4 or not states.shape[3]:
        raise ValueError(f"Expected states of shape (batch, height, width, dim), but received {tuple(states.shape)}.")
    if mask is not None and (mask.shape != states.shape[:3] or mask.dtype != torch.bool):
        raise ValueError(
            f"Expected a bool mask of shape {tuple(states.shape[:3])}, but received {mask.dtype} of shape "
            f"{tuple(mask.shape)}."
        )
    values = upcast("states", states)
    beta = tensor_like(beta, values) if isinstance(beta, Tensor) else values.new_full((), beta)
    if beta.ndim:
        raise ValueError(f"Expected beta to be a scalar, but received shape {tuple(beta.shape)}.")
    active = states.new_ones(states.shape[:3], dtype=torch.bool) if mask is None else mask
    neighbourhood = Neighbourhood(active, radius, spacing, gap)
    if backends.runs_triton(_OP, values, beta):
        rows = torch.arange(active.numel(), device=values.device).view_as(active).where(active, -1)
        means = neighbourhood.attend_triton(values.flatten(0, 2), beta, rows).view(states.shape)
    elif not backends.runs_native(_OP, values, beta):
        with without_autocast(values.device):
            means = _reference.neighbourhood_attention(values, beta, neighbourhood.offsets, active)
    elif mask is None:
        means = neighbourhood.attend(values.flatten(0, 2), beta, Packing(active, values.device)).view(states.shape)
    else:
        packing = Packing(active, values.device)
        means = packing.unpack(neighbourhood.attend(packing.pack(values), beta, packing))
    means = means.to(states.dtype)
    return (means, neighbourhood.weights(states, beta)) if return_weights else means


class Packing:
    """Converts between a grid and its rows `grid[mask]` on `device`. A mask on the CPU avoids a GPU synchronisation."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self.shape, self.indices = mask.shape, to_device(mask.nonzero().T.contiguous(), device).unbind()

    def pack(self, grid: Tensor) -> Tensor:
        return grid[self.indices]

    def unpack(self, rows: Tensor) -> Tensor:
        """The grid, with zeros where the mask is false."""
        return rows.new_zeros(*self.shape, *rows.shape[1:]).index_put(self.indices, rows)


class Neighbourhood:
    """`neighbourhood_attention` on packed columns, `states[mask]`. It caches its index tables for repeated calls."""

    def __init__(self, mask: Tensor, radius: int, spacing: int = 1, gap: int = 0) -> None:
        for name, value in (("radius", radius), ("spacing", spacing)):
            if not isinstance(value, Integral) or not 1 <= value <= MAX_RADIUS:
                raise ValueError(
                    f"Expected {name} to be a whole number from 1 to {MAX_RADIUS}, but received {value!r}."
                )
        if gap not in range(radius):
            raise ValueError(f"Expected gap to be a whole number below the radius {radius}, but received {gap!r}.")
        self.mask, self.radius = mask, min(radius, max(mask.shape[1:]))
        offsets_of = _offsets if backends.is_traced() else _cached_offsets
        # At least one ring beyond the gap, so that the list is never empty.
        self.offsets = offsets_of(max(self.radius, gap + 1), spacing, int(gap))

    def attend(self, columns: Tensor, beta: Tensor, packing: Packing) -> Tensor:
        def attend_reference(columns: Tensor, beta: Tensor) -> Tensor:
            with without_autocast(columns.device):
                grid = _reference.neighbourhood_attention(packing.unpack(columns), beta, self.offsets, self.mask)
            return packing.pack(grid)

        values = upcast("columns", columns)
        if backends.runs_triton(_OP, values, beta):
            return self.attend_triton(values, beta, self._rows)
        if not backends.runs_native(_OP, values, beta):
            return attend_reference(values, beta)
        return NeighbourhoodAttention.apply(values, beta, self.tables, attend_reference, backends.is_forced())

    def weights(self, grid: Tensor, beta: Tensor) -> Tensor:
        """The attention weights of states (batch, height, width, dim), in a window centred on each column.

        The kernels never store weights, so these come from the reference.
        """
        with without_autocast(grid.device):
            by_offset = attention_weights(upcast("states", grid), beta, self.offsets, self.mask)
        side = 2 * self.radius + 1
        kept = [k for k, offset in enumerate(self.offsets) if max(map(abs, offset)) <= self.radius]
        cells = [(self.offsets[k][0] + self.radius) * side + self.offsets[k][1] + self.radius for k in kept]
        windows = by_offset.new_zeros(*self.mask.shape, side * side)
        windows[..., cells] = by_offset[kept].movedim(0, 3)
        return windows.unflatten(3, (side, side)).to(grid.dtype)

    def attend_triton(self, columns: Tensor, beta: Tensor, rows: Tensor) -> Tensor:
        from partwhole._kernels.gpu import attention

        return attention.NeighbourhoodAttention.apply(columns.contiguous(), beta, rows.contiguous(), self.offsets)

    def adjacency(self) -> Tensor:
        """bool (cells, cells): which cells of the flattened grid are neighbours, ignoring the mask."""
        (rows, columns), device = self.mask.shape[1:], self.mask.device
        by_offset = [[False] * (2 * columns - 1) for _ in range(2 * rows - 1)]
        for y, x in self.offsets:
            if abs(y) < rows and abs(x) < columns:
                by_offset[y + rows - 1][x + columns - 1] = True
        indices = (
            torch.arange(rows, device=device)[:, None] * (2 * columns - 1) + torch.arange(columns, device=device)
        ).flatten()
        return torch.tensor(by_offset, device=device).flatten()[indices - indices[:, None] + indices[-1]]

    @functools.cached_property
    def tables(self) -> tuple[Tensor, Tensor, Tensor]:
        return neighbour_tables(self.mask, self.offsets)

    @functools.cached_property
    def _rows(self) -> Tensor:
        """Each cell's index among the packed columns, or -1."""
        return self.mask.flatten().cumsum(0).view_as(self.mask) * self.mask - 1


def _offsets(radius: int, spacing: int, gap: int) -> tuple[tuple[int, int], ...]:
    """The neighbours' (y, x) offsets: the whole ring just outside `gap`, and one cell in `spacing` beyond it.

    Those lie on a sheared lattice which, unlike a square one, has points in every row and every column.
    """
    shear, span = round(spacing**0.5), range(-radius, radius + 1)
    return tuple(
        (y, x)
        for y, x in itertools.product(span, span)
        if (ring := max(abs(y), abs(x)) - gap) == 1 or (ring > 1 and (shear * y + x) % spacing == 0)
    )


_cached_offsets = functools.lru_cache(64)(_offsets)
