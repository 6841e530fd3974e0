"""One routing iteration in Triton. Votes are made a tile at a time, in registers, wherever they are needed.

A tile is one child's votes (samples, parents, dim). Where it holds all parents, it has its own softmax. Otherwise
`softmaxes` runs first.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

SIDE = tl.constexpr(16)  # tl.dot's minimum size: the samples in a tile, and the block size along d_in


class Sizes(NamedTuple):
    n_in: int
    n_out: int
    d_out: int
    d_in: int
    parents: int  # parents per tile, a power of two
    dim: int  # d_out, rounded up to a power of two


class Inputs(NamedTuple):
    children: Any
    weight: Any
    parent_sum: Any
    sums_grad: Any = None  # in a backward pass
    couplings_grad: Any = None
    softmaxes: Any = None  # (batch, n_in, 3): the max logit, the sum of exponentials, and the mean coupling gradient


@triton.jit
def _parent_offsets(samples: tl.tensor, parents: tl.tensor, batch: tl.tensor, size: tl.constexpr) -> tl.tuple:
    """Offsets into (batch, n_out, d_out), and which of them exist."""
    b, j, d = samples[:, None, None], parents[None, :, None], tl.arange(0, size.dim)[None, None, :]
    return (b * size.n_out + j) * size.d_out + d, (b < batch) & (j < size.n_out) & (d < size.d_out)


@triton.jit
def _child_offsets(
    samples: tl.tensor, child: tl.tensor, k: tl.tensor, batch: tl.tensor, size: tl.constexpr
) -> tl.tuple:
    b = samples[:, None]
    return (b * size.n_in + child) * size.d_in + k[None, :], (b < batch) & (k[None, :] < size.d_in)


@triton.jit
def _weight_offsets(child: tl.tensor, block: tl.tensor, k: tl.tensor, size: tl.constexpr) -> tl.tuple:
    """Offsets and mask of a weight tile, as a matrix (a block of d_in, parents × dim)."""
    column = tl.arange(0, size.parents * size.dim)[None, :]
    j, d = block * size.parents + column // size.dim, column % size.dim
    offsets = ((child.to(tl.int64) * size.n_out + j) * size.d_out + d) * size.d_in + k[:, None]
    return offsets, (j < size.n_out) & (d < size.d_out) & (k[:, None] < size.d_in)


@triton.jit
def _coupling_offsets(
    samples: tl.tensor, child: tl.tensor, parents: tl.tensor, batch: tl.tensor, size: tl.constexpr
) -> tl.tuple:
    b, j = samples[:, None], parents[None, :]
    return (b * size.n_in + child) * size.n_out + j, (b < batch) & (j < size.n_out)


@triton.jit
def _load(pointer: tl.tensor, offsets: tl.tuple) -> tl.tensor:
    return tl.load(pointer + offsets[0], offsets[1], other=0.0)


@triton.jit
def _store(pointer: tl.tensor, offsets: tl.tuple, values: tl.tensor) -> None:
    tl.store(pointer + offsets[0], values, offsets[1])


@triton.jit
def _tile(
    x: Inputs, samples: tl.tensor, child: tl.tensor, block: tl.tensor, batch: tl.tensor, size: tl.constexpr
) -> tl.tuple:
    """The votes, their logits, and in a backward pass the couplings' gradient."""
    flat = tl.full((SIDE, size.parents * size.dim), 0.0, tl.float32)
    for start in range(0, size.d_in, SIDE):
        k = start + tl.arange(0, SIDE)
        poses = _load(x.children, _child_offsets(samples, child, k, batch, size))
        flat = tl.dot(poses, _load(x.weight, _weight_offsets(child, block, k, size)), flat, input_precision="ieee")
    votes, parents = tl.reshape(flat, (SIDE, size.parents, size.dim)), block * size.parents + tl.arange(0, size.parents)
    offsets = _parent_offsets(samples, parents, batch, size)
    logits = tl.where(parents[None, :] < size.n_out, tl.sum(votes * _load(x.parent_sum, offsets), 2), -float("inf"))
    coupling_grads = tl.full((SIDE, size.parents), 0.0, tl.float32)
    if x.sums_grad is not None:
        coupling_grads += tl.sum(votes * _load(x.sums_grad, offsets), 2)
    if x.couplings_grad is not None:
        coupling_grads += _load(x.couplings_grad, _coupling_offsets(samples, child, parents, batch, size))
    return votes, logits, coupling_grads


@triton.jit
def _coupled(
    x: Inputs, samples: tl.tensor, child: tl.tensor, block: tl.tensor, batch: tl.tensor, size: tl.constexpr
) -> tl.tuple:
    """The votes, their couplings, and in a backward pass the logits' gradient."""
    votes, logits, coupling_grads = _tile(x, samples, child, block, batch, size)
    if x.softmaxes is None:
        exponentials = tl.exp(logits - tl.max(logits, 1)[:, None])
        couplings = exponentials / tl.sum(exponentials, 1)[:, None]
        mean = tl.sum(couplings * coupling_grads, 1)[:, None]
    else:
        row, exists = x.softmaxes + 3 * (samples[:, None] * size.n_in + child), samples[:, None] < batch
        couplings = tl.exp(logits - tl.load(row, exists, other=0.0)) / tl.load(row + 1, exists, other=1.0)
        mean = tl.load(row + 2, exists, other=0.0)
    return votes, couplings, couplings * (coupling_grads - mean)


@triton.jit
def softmaxes(x: Inputs, batch: tl.tensor, size: tl.constexpr) -> None:
    """A program takes one child of a few samples, and runs over all parents."""
    child = tl.program_id(0) % size.n_in
    samples = (tl.program_id(0) // size.n_in).to(tl.int64) * SIDE + tl.arange(0, SIDE)
    running_max = tl.full((SIDE,), -float("inf"), tl.float32)
    total, weighted_grad = tl.full((SIDE,), 0.0, tl.float32), tl.full((SIDE,), 0.0, tl.float32)
    for block in range((size.n_out + size.parents - 1) // size.parents):
        _, logits, coupling_grads = _tile(x, samples, child, block, batch, size)
        new_max = tl.maximum(running_max, tl.max(logits, 1))
        exponentials, rescale = tl.exp(logits - new_max[:, None]), tl.exp(running_max - new_max)
        running_max, total, weighted_grad = (
            new_max,
            total * rescale + tl.sum(exponentials, 1),
            weighted_grad * rescale + tl.sum(exponentials * coupling_grads, 1),
        )
    row = x.softmaxes + 3 * (samples * size.n_in + child)
    tl.store(row, running_max, samples < batch)
    tl.store(row + 1, total, samples < batch)
    tl.store(row + 2, weighted_grad / total, samples < batch)


@triton.jit
def sums(x: Inputs, partial: tl.tensor, out: tl.tensor, batch: tl.tensor, span: tl.tensor, size: tl.constexpr) -> None:
    """A program adds up a `span` of children's votes: by their couplings, or backward by their logits' gradient."""
    samples, block = tl.program_id(0).to(tl.int64) * SIDE + tl.arange(0, SIDE), tl.program_id(1)
    parents, first = block * size.parents + tl.arange(0, size.parents), tl.program_id(2) * span
    total, child = tl.full((SIDE, size.parents, size.dim), 0.0, tl.float32), first
    while child < tl.minimum(first + span, size.n_in):
        votes, couplings, logits_grad = _coupled(x, samples, child, block, batch, size)
        total += votes * (couplings if x.sums_grad is None else logits_grad)[:, :, None]
        if out is not None:
            _store(out, _coupling_offsets(samples, child, parents, batch, size), couplings)
        child += 1
    partial_slice = partial + tl.program_id(2).to(tl.int64) * batch * size.n_out * size.d_out
    _store(partial_slice, _parent_offsets(samples, parents, batch, size), total)


@triton.jit
def input_grads(x: Inputs, partial: tl.tensor, weight_grad: tl.tensor, batch: tl.tensor, size: tl.constexpr) -> None:
    """A program owns a piece of one child's matrices, and runs over the batch."""
    child, block, k = tl.program_id(0), tl.program_id(1), tl.program_id(2) * SIDE + tl.arange(0, SIDE)
    parents, piece = block * size.parents + tl.arange(0, size.parents), _weight_offsets(child, block, k, size)
    matrix, partial_slice = (
        tl.trans(_load(x.weight, piece)),
        partial + block.to(tl.int64) * batch * size.n_in * size.d_in,
    )
    total = tl.full((SIDE, size.parents * size.dim), 0.0, tl.float32)
    for start in range(0, batch, SIDE):
        samples = start + tl.arange(0, SIDE).to(tl.int64)
        _, couplings, logits_grad = _coupled(x, samples, child, block, batch, size)
        offsets, poses = _parent_offsets(samples, parents, batch, size), _child_offsets(samples, child, k, batch, size)
        grad = couplings[:, :, None] * _load(x.sums_grad, offsets) + logits_grad[:, :, None] * _load(
            x.parent_sum, offsets
        )
        votes_grad = tl.reshape(grad, (SIDE, size.parents * size.dim))
        total = tl.dot(tl.trans(_load(x.children, poses)), votes_grad, total, input_precision="ieee")
        _store(partial_slice, poses, tl.dot(votes_grad, matrix, input_precision="ieee"))
    _store(weight_grad, piece, total)
