"""Fused neighbourhood attention, for autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native
from partwhole.errors import BackendError


def neighbour_tables(mask: Tensor, offsets: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor, Tensor]:
    """The index tables of `attention.h`, over the padded and flattened grid.

    They are each cell's packed column or -1 (`grid`), each column's cell (`places`), and the flat offsets (`steps`).
    """
    radius = max(max(map(abs, offset)) for offset in offsets)
    padded = functional.pad(mask, [radius] * 4)
    places = padded.flatten().nonzero()[:, 0].contiguous()
    grid = torch.full((padded.numel(),), -1, device="cpu").index_copy_(
        0, places, torch.arange(len(places), device="cpu")
    )
    return grid, places, torch.tensor([y * padded.shape[2] + x for y, x in offsets], device="cpu")


class NeighbourhoodAttention(torch.autograd.Function):
    """Takes packed states (columns, dim).

    If the back end is `forced`, a backward pass that needs the reference raises.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        beta: Tensor,
        tables: tuple[Tensor, Tensor, Tensor],
        reference: Callable[[Tensor, Tensor], Tensor],
        forced: bool,
    ) -> Tensor:
        library = native.library()
        padded_states = _pad_to_multiple(states, library.STRIP)
        means, logsumexp = torch.empty_like(padded_states), padded_states.new_empty(len(padded_states))
        if len(padded_states):
            library.attend(padded_states, *tables, float(beta), means, logsumexp)
        means = means[:, : states.shape[1]].contiguous()
        ctx.save_for_backward(states, beta, means, logsumexp)
        ctx.library, ctx.tables, ctx.reference, ctx.forced = library, tables, reference, forced
        return means.clone()  # the caller may change it in place

    @staticmethod
    def backward(ctx: Any, means_grad: Tensor) -> tuple[Tensor | None, ...]:
        states, beta, means, logsumexp = ctx.saved_tensors
        if reason := native.unsupported_backward_reason(means_grad):
            if ctx.forced:
                raise BackendError.because("native", "neighbourhood_attention's backward pass", reason)
            needed = ctx.needs_input_grad[:2]
            grads = native.reference_grads(
                lambda *inputs: [ctx.reference(*inputs)], (states, beta), needed, [means_grad]
            )
            return *grads, None, None, None

        padded_states, means, means_grad = (
            _pad_to_multiple(tensor, ctx.library.STRIP) for tensor in (states, means, means_grad)
        )
        states_grad, beta_grads = torch.empty_like(padded_states), torch.empty_like(logsumexp)
        if len(padded_states):
            ctx.library.attend_backward(
                padded_states, *ctx.tables, float(beta), means, logsumexp, means_grad, states_grad, beta_grads
            )
        return states_grad[:, : states.shape[1]], beta_grads.cumsum(0)[-1:].sum(), None, None, None


def _pad_to_multiple(vectors: Tensor, multiple: int) -> Tensor:
    """Zero-pad vectors to the kernel's SIMD width, which changes no dot product."""
    plain, missing = native.materialize(vectors), -vectors.shape[1] % multiple
    assert plain is not None
    return (functional.pad(plain, (0, missing)) if missing else plain).contiguous()
