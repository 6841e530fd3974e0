"""Neighbourhood attention in Triton. As in FlashAttention, it uses an online softmax and never stores the weights.

Neighbourhoods are symmetric, so the backward pass only gathers. It needs no atomics, and is deterministic.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from partwhole._kernels import gpu
from partwhole.runtime.transfer import to_device

_TILE = 1024  # elements per program


class Grid(NamedTuple):
    rows: Any  # (batch, height, width): each cell's row of the states, or -1
    offsets: Any  # (neighbours, 2)
    cells: Any
    height: Any
    width: Any
    neighbours: Any


class Sizes(NamedTuple):
    dim: int
    padded: int  # dim, rounded up to a power of two
    cells: int  # grid cells per program


@triton.jit
def _rows(grid: Grid, dy: tl.tensor, dx: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """The rows of the cells at one offset from this program's."""
    cell = tl.program_id(0).to(tl.int64) * size.cells + tl.arange(0, size.cells)
    y, x = cell // grid.width % grid.height + dy, cell % grid.width + dx
    is_inside = (cell < grid.cells) & (y >= 0) & (y < grid.height) & (x >= 0) & (x < grid.width)
    return tl.load(grid.rows + cell + dy * grid.width + dx, is_inside, other=-1)


@triton.jit
def _neighbours(grid: Grid, own: tl.tensor, k: tl.tensor, size: tl.constexpr) -> tl.tensor:
    return tl.where(own >= 0, _rows(grid, tl.load(grid.offsets + 2 * k), tl.load(grid.offsets + 2 * k + 1), size), -1)


@triton.jit
def _vectors(pointer: tl.tensor, rows: tl.tensor, size: tl.constexpr) -> tl.tensor:
    d = tl.arange(0, size.padded)[None, :]
    return tl.load(pointer + rows[:, None] * size.dim + d, (rows[:, None] >= 0) & (d < size.dim), other=0.0)


@triton.jit
def _store(pointer: tl.tensor, rows: tl.tensor, vectors: tl.tensor, size: tl.constexpr) -> None:
    d = tl.arange(0, size.padded)[None, :]
    tl.store(pointer + rows[:, None] * size.dim + d, vectors, (rows[:, None] >= 0) & (d < size.dim))


@triton.jit
def forward(
    states: tl.tensor, beta: tl.tensor, grid: Grid, means: tl.tensor, logsumexp: tl.tensor, size: tl.constexpr
) -> None:
    own, scale = _rows(grid, 0, 0, size), tl.load(beta)
    state, mean = _vectors(states, own, size), tl.full((size.cells, size.padded), 0.0, tl.float32)
    running_max, total = tl.full((size.cells,), -3e38, tl.float32), tl.full((size.cells,), 0.0, tl.float32)
    for k in range(grid.neighbours):
        other = _neighbours(grid, own, k, size)
        neighbour = _vectors(states, other, size)
        logit = tl.where(other >= 0, scale * tl.sum(state * neighbour, 1), -float("inf"))
        new_max = tl.maximum(running_max, logit)
        exponential, rescale = tl.exp(logit - new_max), tl.exp(running_max - new_max)
        running_max, total, mean = (
            new_max,
            total * rescale + exponential,
            mean * rescale[:, None] + exponential[:, None] * neighbour,
        )
    total = tl.maximum(total, 1.0)  # avoids 0 / 0 without neighbours; otherwise it is already at least 1
    _store(means, own, mean / total[:, None], size)
    tl.store(logsumexp + own, running_max + tl.log(total), own >= 0)


@triton.jit
def _weights(logsumexp: tl.tensor, rows: tl.tensor, logit: tl.tensor) -> tl.tensor:
    return tl.exp(logit - tl.load(logsumexp + rows, rows >= 0, other=0.0))


@triton.jit
def backward(
    states: tl.tensor,
    beta: tl.tensor,
    grid: Grid,
    logsumexp: tl.tensor,
    means_grad: tl.tensor,
    deltas: tl.tensor,  # each output's dot product with its gradient
    states_grad: tl.tensor,
    beta_grads: tl.tensor,
    size: tl.constexpr,
) -> None:
    own, scale = _rows(grid, 0, 0, size), tl.load(beta)
    state, grad = _vectors(states, own, size), _vectors(means_grad, own, size)
    delta = tl.load(deltas + own, own >= 0, other=0.0)
    total, beta_total = tl.full((size.cells, size.padded), 0.0, tl.float32), tl.full((size.cells,), 0.0, tl.float32)
    for k in range(grid.neighbours):
        other = _neighbours(grid, own, k, size)
        neighbour, neighbour_grad = _vectors(states, other, size), _vectors(means_grad, other, size)
        product = tl.sum(state * neighbour, 1)
        logit = tl.where(other >= 0, scale * product, -float("inf"))
        received = _weights(logsumexp, other, logit)
        outward = _weights(logsumexp, own, logit) * (tl.sum(grad * neighbour, 1) - delta)
        inward = received * (tl.sum(neighbour_grad * state, 1) - tl.load(deltas + other, other >= 0, other=0.0))
        total += received[:, None] * neighbour_grad + (scale * (outward + inward))[:, None] * neighbour
        beta_total += outward * product
    _store(states_grad, own, total, size)
    tl.store(beta_grads + own, beta_total, own >= 0)


class NeighbourhoodAttention(torch.autograd.Function):
    """Takes contiguous states (count, dim), and `rows` as in `Grid`. A state outside `rows` gives zeros."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, beta: Tensor, rows: Tensor, offsets: tuple[tuple[int, int], ...]) -> Tensor:
        padded, (_, height, width) = triton.next_power_of_2(states.shape[1]), rows.shape
        ctx.sizes = Sizes(states.shape[1], padded, max(_TILE // padded, 1))
        ctx.grid = Grid(rows, _on_device(offsets, states.device), rows.numel(), height, width, len(offsets))
        ctx.programs = (triton.cdiv(rows.numel(), ctx.sizes.cells),)
        means, logsumexp = torch.zeros_like(states), states.new_empty(len(states))
        if len(states):
            with torch.cuda.device_of(states):
                forward[ctx.programs](states, beta, ctx.grid, means, logsumexp, ctx.sizes)
        ctx.save_for_backward(states, beta, means, logsumexp)
        return means.clone()  # the caller may change it in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (states, beta, means, logsumexp), [means_grad] = ctx.saved_tensors, gpu.checked_grads("attention", grad)
        grads, deltas = (torch.zeros_like(states), torch.zeros_like(logsumexp)), (means * means_grad).sum(1)
        if len(states):
            with torch.cuda.device_of(states):
                backward[ctx.programs](states, beta, ctx.grid, logsumexp, means_grad, deltas, *grads, ctx.sizes)
        return grads[0], grads[1].sum(), None, None


@functools.lru_cache(64)
def _on_device(offsets: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    return to_device(torch.tensor(offsets, device="cpu"), device)
