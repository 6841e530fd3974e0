"""Neighbourhood attention in Triton. Weights are made where they are needed, from each column's two softmax numbers.

Neighbourhood is mutual, so the backward pass only gathers, and the same inputs give the same bits.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from partwhole._kernels import gpu
from partwhole.runtime.transfer import sent

_TILE = 1024  # numbers


class Grid(NamedTuple):
    rows: Any  # (batch, height, width): each cell's row of the states, or -1
    offsets: Any  # (neighbours, 2)
    cells: Any
    height: Any
    width: Any
    neighbours: Any


class Sizes(NamedTuple):
    dim: int
    padded: int  # to a power of two
    cells: int  # of a tile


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
    states: tl.tensor, beta: tl.tensor, grid: Grid, means: tl.tensor, log_totals: tl.tensor, size: tl.constexpr
) -> None:
    own, scale = _rows(grid, 0, 0, size), tl.load(beta)
    mine, mean = _vectors(states, own, size), tl.full((size.cells, size.padded), 0.0, tl.float32)
    top, total = tl.full((size.cells,), -3e38, tl.float32), tl.full((size.cells,), 0.0, tl.float32)
    for k in range(grid.neighbours):
        other = _neighbours(grid, own, k, size)
        theirs = _vectors(states, other, size)
        logit = tl.where(other >= 0, scale * tl.sum(mine * theirs, 1), -float("inf"))
        higher = tl.maximum(top, logit)
        power, fade = tl.exp(logit - higher), tl.exp(top - higher)
        top, total, mean = higher, total * fade + power, mean * fade[:, None] + power[:, None] * theirs
    total = tl.maximum(total, 1.0)  # which changes it only where there is no neighbour
    _store(means, own, mean / total[:, None], size)
    tl.store(log_totals + own, top + tl.log(total), own >= 0)


@triton.jit
def _weights(log_totals: tl.tensor, rows: tl.tensor, logit: tl.tensor) -> tl.tensor:
    return tl.exp(logit - tl.load(log_totals + rows, rows >= 0, other=0.0))


@triton.jit
def backward(
    states: tl.tensor,
    beta: tl.tensor,
    grid: Grid,
    log_totals: tl.tensor,
    means_grad: tl.tensor,
    pulls: tl.tensor,  # each mean's product with its gradient
    states_grad: tl.tensor,
    beta_grads: tl.tensor,
    size: tl.constexpr,
) -> None:
    own, scale = _rows(grid, 0, 0, size), tl.load(beta)
    mine, my_grad = _vectors(states, own, size), _vectors(means_grad, own, size)
    my_pull = tl.load(pulls + own, own >= 0, other=0.0)
    total, beta_total = tl.full((size.cells, size.padded), 0.0, tl.float32), tl.full((size.cells,), 0.0, tl.float32)
    for k in range(grid.neighbours):
        other = _neighbours(grid, own, k, size)
        theirs, their_grad = _vectors(states, other, size), _vectors(means_grad, other, size)
        product = tl.sum(mine * theirs, 1)
        logit = tl.where(other >= 0, scale * product, -float("inf"))
        received = _weights(log_totals, other, logit)
        outward = _weights(log_totals, own, logit) * (tl.sum(my_grad * theirs, 1) - my_pull)
        inward = received * (tl.sum(their_grad * mine, 1) - tl.load(pulls + other, other >= 0, other=0.0))
        total += received[:, None] * their_grad + (scale * (outward + inward))[:, None] * theirs
        beta_total += outward * product
    _store(states_grad, own, total, size)
    tl.store(beta_grads + own, beta_total, own >= 0)


class NeighbourhoodAttention(torch.autograd.Function):
    """Takes contiguous states (count, dim), and `rows` as in `Grid`. A state that no cell names gives zeros."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, beta: Tensor, rows: Tensor, offsets: tuple[tuple[int, int], ...]) -> Tensor:
        padded, (_, height, width) = triton.next_power_of_2(states.shape[1]), rows.shape
        ctx.sizes = Sizes(states.shape[1], padded, max(_TILE // padded, 1))
        ctx.grid = Grid(rows, _on_device(offsets, states.device), rows.numel(), height, width, len(offsets))
        ctx.programs = (triton.cdiv(rows.numel(), ctx.sizes.cells),)
        means, log_totals = torch.zeros_like(states), states.new_empty(len(states))
        if len(states):
            with torch.cuda.device_of(states):
                forward[ctx.programs](states, beta, ctx.grid, means, log_totals, ctx.sizes)
        ctx.save_for_backward(states, beta, means, log_totals)
        return means.clone()  # the caller may change it in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (states, beta, means, log_totals), [means_grad] = ctx.saved_tensors, gpu.incoming("attention", grad)
        grads, pulls = (torch.zeros_like(states), torch.zeros_like(log_totals)), (means * means_grad).sum(1)
        if len(states):
            with torch.cuda.device_of(states):
                backward[ctx.programs](states, beta, ctx.grid, log_totals, means_grad, pulls, *grads, ctx.sizes)
        return grads[0], grads[1].sum(), None, None


@functools.lru_cache(64)
def _on_device(offsets: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    return sent(torch.tensor(offsets, device="cpu"), device)
