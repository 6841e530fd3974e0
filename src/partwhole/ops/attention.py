"""Attention between the columns of one level."""

import functools
import itertools
from numbers import Integral

import torch
from torch import Tensor

from partwhole import _reference
from partwhole._kernels.attention import NeighbourhoodAttention, neighbour_tables
from partwhole.ops import backends
from partwhole.ops.precision import widened, without_autocast
from partwhole.runtime.transfer import beside, sent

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
) -> Tensor:
    """Each column's mean of its neighbours, weighted by the softmax of `beta` times their dot products with it.

    Args:
        states: (batch, height, width, dim).
        radius: how far a neighbour may be, along each axis. A column is not its own neighbour.
        beta: a number, or a scalar tensor that may need a gradient.
        spacing: keeps one neighbour in `spacing`, evenly spread, so that far attention stays cheap.
        gap: columns within this distance, along both axes, are no neighbours.
        mask: bool (batch, height, width). Where it is false, a column neither attends nor is attended to.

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
    wide = widened("states", states)
    beta = beside(beta, wide) if isinstance(beta, Tensor) else wide.new_full((), beta)
    if beta.ndim:
        raise ValueError(f"Expected beta to be a scalar, but received shape {tuple(beta.shape)}.")
    present = states.new_ones(states.shape[:3], dtype=torch.bool) if mask is None else mask
    near = Neighbourhood(present, radius, spacing, gap)
    if backends.runs_triton(_OP, wide, beta):
        rows = torch.arange(present.numel(), device=wide.device).view_as(present).where(present, -1)
        return near.by_triton(wide.flatten(0, 2), beta, rows).view(states.shape).to(states.dtype)
    if not backends.runs_native(_OP, wide, beta):
        with without_autocast(wide.device):
            return _reference.neighbourhood_attention(wide, beta, near.offsets, near.mask).to(states.dtype)
    packing = Packing(present, wide.device)
    if mask is None:
        return near.attend(wide.flatten(0, 2), beta, packing).view(states.shape).to(states.dtype)
    return packing.unpacked(near.attend(packing.packed(wide), beta, packing)).to(states.dtype)


class Packing:
    """From a grid to the rows `grid[mask]` and back, on `device`. Given a mask on the CPU, it never waits for a GPU."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self.shape, self.places = mask.shape, sent(mask.nonzero().T.contiguous(), device).unbind()

    def packed(self, grid: Tensor) -> Tensor:
        return grid[self.places]

    def unpacked(self, rows: Tensor) -> Tensor:
        """With zeros where the mask is false."""
        return rows.new_zeros(*self.shape, *rows.shape[1:]).index_put(self.places, rows)


class Neighbourhood:
    """The same op on packed columns, `states[mask]`, for a caller that attends many times under one mask."""

    def __init__(self, mask: Tensor, radius: int, spacing: int = 1, gap: int = 0) -> None:
        for name, value in (("radius", radius), ("spacing", spacing)):
            if not isinstance(value, Integral) or not 1 <= value <= MAX_RADIUS:
                raise ValueError(
                    f"Expected {name} to be a whole number from 1 to {MAX_RADIUS}, but received {value!r}."
                )
        if gap not in range(radius):
            raise ValueError(f"Expected gap to be a whole number below the radius {radius}, but received {gap!r}.")
        self.mask = mask
        self.offsets = (_offsets if backends.is_traced() else _known_offsets)(
            min(radius, max(*mask.shape[1:], gap + 1)), spacing, int(gap)
        )

    def attend(self, columns: Tensor, beta: Tensor, packing: Packing) -> Tensor:
        def by_reference(columns: Tensor, beta: Tensor) -> Tensor:
            with without_autocast(columns.device):
                grid = _reference.neighbourhood_attention(packing.unpacked(columns), beta, self.offsets, self.mask)
            return packing.packed(grid)

        wide = widened("columns", columns)
        if backends.runs_triton(_OP, wide, beta):
            return self.by_triton(wide, beta, self._rows)
        if not backends.runs_native(_OP, wide, beta):
            return by_reference(wide, beta)
        return NeighbourhoodAttention.apply(wide, beta, self._tables, by_reference, backends.is_bound())

    def by_triton(self, columns: Tensor, beta: Tensor, rows: Tensor) -> Tensor:
        from partwhole._kernels.gpu import attention

        return attention.NeighbourhoodAttention.apply(columns.contiguous(), beta, rows.contiguous(), self.offsets)

    def are_near(self) -> Tensor:
        """bool (cells, cells), over the whole grid."""
        (rows, columns), device = self.mask.shape[1:], self.mask.device
        by_offset = [[False] * (2 * columns - 1) for _ in range(2 * rows - 1)]
        for y, x in self.offsets:
            if abs(y) < rows and abs(x) < columns:
                by_offset[y + rows - 1][x + columns - 1] = True
        places = (
            torch.arange(rows, device=device)[:, None] * (2 * columns - 1) + torch.arange(columns, device=device)
        ).flatten()
        return torch.tensor(by_offset, device=device).flatten()[places - places[:, None] + places[-1]]

    @functools.cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        return neighbour_tables(self.mask, self.offsets)

    @functools.cached_property
    def _rows(self) -> Tensor:
        return self.mask.flatten().cumsum(0).view_as(self.mask) * self.mask - 1


def _offsets(radius: int, spacing: int, gap: int) -> tuple[tuple[int, int], ...]:
    """The nearest ring, and a slanted lattice: unlike a square one, it reaches every row and every column."""
    slant, span = round(spacing**0.5), range(-radius, radius + 1)
    return tuple(
        (y, x)
        for y, x in itertools.product(span, span)
        if (ring := max(abs(y), abs(x)) - gap) == 1 or (ring > 1 and (slant * y + x) % spacing == 0)
    )


_known_offsets = functools.lru_cache(64)(_offsets)
