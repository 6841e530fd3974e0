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

MAX_RADIUS = 256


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
    beta = torch.as_tensor(beta, dtype=wide.dtype, device=wide.device)
    if beta.ndim:
        raise ValueError(f"Expected beta to be a scalar, but received shape {tuple(beta.shape)}.")
    present = states.new_ones(states.shape[:3], dtype=torch.bool) if mask is None else mask
    near = Neighbourhood(present, radius, spacing, gap)
    if not backends.runs_native("neighbourhood_attention", wide, beta):
        with without_autocast(wide.device):
            return _reference.neighbourhood_attention(wide, beta, near.offsets, near.mask).to(states.dtype)
    if mask is None:
        return near.attend(wide.flatten(0, 2), beta).view(states.shape).to(states.dtype)
    return unpacked(near.attend(wide[mask], beta), mask).to(states.dtype)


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
        self.offsets = (_offsets if is_traced() else _known_offsets)(
            min(radius, max(*mask.shape[1:], gap + 1)), spacing, int(gap)
        )

    def attend(self, columns: Tensor, beta: Tensor) -> Tensor:
        wide = widened("columns", columns)
        if not backends.runs_native("neighbourhood_attention", wide, beta):
            return self._by_reference(wide, beta)
        return NeighbourhoodAttention.apply(wide, beta, self._tables, self._by_reference, backends.is_bound())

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

    def _by_reference(self, columns: Tensor, beta: Tensor) -> Tensor:
        with without_autocast(columns.device):
            return _reference.neighbourhood_attention(unpacked(columns, self.mask), beta, self.offsets, self.mask)[
                self.mask
            ]


def is_traced() -> bool:
    """Whether the call is compiled, exported or transformed, where no shape may depend on a tensor's values."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def unpacked(columns: Tensor, mask: Tensor) -> Tensor:
    """Packed columns (count, ...) back on their grid, with zeros where `mask` is false."""
    return columns.new_zeros(*mask.shape, *columns.shape[1:]).index_put((mask,), columns)


def _offsets(radius: int, spacing: int, gap: int) -> tuple[tuple[int, int], ...]:
    """The nearest ring, and a slanted lattice: unlike a square one, it reaches every row and every column."""
    slant, span = round(spacing**0.5), range(-radius, radius + 1)
    return tuple(
        (y, x)
        for y, x in itertools.product(span, span)
        if (ring := max(abs(y), abs(x)) - gap) == 1 or (ring > 1 and (slant * y + x) % spacing == 0)
    )


_known_offsets = functools.lru_cache(64)(_offsets)
