"""Fused dynamic routing, for autograd."""

from typing import Any

import torch
from torch import Tensor

from partwhole import _reference
from partwhole._kernels import native
from partwhole.errors import BackendError


class DynamicRouting(torch.autograd.Function):
    """Takes contiguous tensors, and None as the `iterations` of attention routing.

    If the back end is `forced`, a backward pass that needs the reference raises.
    """

    @staticmethod
    def forward(
        ctx: Any, children: Tensor, weight: Tensor, iterations: int | None, return_couplings: bool, forced: bool
    ) -> tuple[Tensor, Tensor | None]:
        library = native.library(len(children))
        batch, (n_in, n_out, d_out, _) = len(children), weight.shape
        lanes = batch + -batch % library.STRIP
        # Attention routing runs as two iterations, with the scaled sum of votes in place of the first parents.
        ctx.iterations, ctx.attention = iterations, 0.0 if iterations else n_out / d_out**0.5
        # Each iteration's parents before the squash: all that the backward pass needs besides the inputs.
        totals = children.new_zeros(iterations or 2, lanes * n_out * d_out)
        parents = children.new_zeros(batch, n_out, d_out)
        couplings = children.new_empty(batch, n_in, n_out) if return_couplings else None
        if children.numel():
            library.route(*map(native.materialize, (children, weight, totals, parents, couplings)), ctx.attention)
        ctx.save_for_backward(children, weight, totals)
        if couplings is not None and iterations == 1:
            ctx.mark_non_differentiable(couplings)  # they are uniform, whatever the inputs
        ctx.set_materialize_grads(False)
        ctx.library, ctx.forced = library, forced
        return parents, couplings

    @staticmethod
    def backward(ctx: Any, parents_grad: Tensor | None, couplings_grad: Tensor | None) -> tuple[Tensor | None, ...]:
        children, weight, totals = ctx.saved_tensors
        needed = ctx.needs_input_grad[:2]
        if parents_grad is None:
            parents_grad = children.new_zeros(len(children), *weight.shape[1:3])
        incoming = [parents_grad, couplings_grad]

        if reason := native.unsupported_backward_reason(*(grad for grad in incoming if grad is not None)):
            if ctx.forced:
                raise BackendError.because("native", "dynamic_routing's backward pass", reason)
            grads = native.reference_grads(
                lambda *inputs: _reference.routing(inputs[0], inputs[1], ctx.iterations),
                (children, weight),
                needed,
                incoming,
            )
            return *grads, None, None, None

        allocate = children.new_empty if children.numel() else children.new_zeros
        grads = [allocate(like.shape) if need else None for like, need in zip((children, weight), needed, strict=True)]
        if children.numel():
            dense = [None if t is None else t.contiguous() for t in (children, weight, totals, *incoming)]
            ctx.library.route_backward(*map(native.materialize, dense), *grads, ctx.attention)
        return *grads, None, None, None
