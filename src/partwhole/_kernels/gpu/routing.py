"""Dynamic routing from Triton kernels: one call for each iteration after the first, which is a matrix product."""

from typing import Any

import torch
import triton
from torch import Tensor

from partwhole._kernels import gpu
from partwhole._kernels.gpu import routing_kernels as kernels
from partwhole._kernels.gpu.routing_kernels import SIDE, Inputs, Sizes
from partwhole._reference import squash
from partwhole.errors import BackendError

MAX_PARENT_DIM = 512  # a tile holds whole parents, and must fit a multiprocessor's shared memory
_TILE_WIDTH, _TARGET_PROGRAMS, _MIN_SPAN = 256, 1024, 16


def routing(
    children: Tensor, weight: Tensor, iterations: int | None, return_couplings: bool
) -> tuple[Tensor, Tensor | None]:
    """As `_reference.routing`, for contiguous float32 tensors."""
    _, n_out, d_out, _ = weight.shape
    if d_out > MAX_PARENT_DIM:
        raise BackendError.because("triton", "routing", f"d_out is over {MAX_PARENT_DIM}")
    total = torch.einsum("bik,ijdk->bjd", children, weight)
    if iterations == 1 or not children.numel():
        return squash(total / n_out), total.new_full((), 1 / n_out).expand(*children.shape[:2], n_out)
    parent_sum = squash(total / n_out) if iterations else total / d_out**0.5
    for _ in range((iterations or 2) - 2):
        parent_sum = parent_sum + squash(CoupledSums.apply(children, weight, parent_sum.contiguous(), False)[0])
    total, couplings = CoupledSums.apply(children, weight, parent_sum.contiguous(), return_couplings)
    return squash(total), couplings


class CoupledSums(torch.autograd.Function):
    """Each parent's sum of votes, coupled by the softmax of their agreement with `parent_sum` (batch, n_out, d_out)."""

    @staticmethod
    def forward(
        ctx: Any, children: Tensor, weight: Tensor, parent_sum: Tensor, return_couplings: bool
    ) -> tuple[Tensor, Tensor | None]:
        ctx.save_for_backward(children, weight, parent_sum)
        ctx.set_materialize_grads(False)
        couplings = children.new_empty(*children.shape[:2], weight.shape[1]) if return_couplings else None
        with torch.cuda.device_of(children):
            return _Launcher(children, weight, parent_sum).sums(couplings), couplings

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (children, weight, parent_sum), (sums_grad, couplings_grad) = (
            ctx.saved_tensors,
            gpu.checked_grads("routing", *grads),
        )
        sums_grad = torch.zeros_like(parent_sum) if sums_grad is None else sums_grad
        with torch.cuda.device_of(children):
            launcher = _Launcher(children, weight, parent_sum, sums_grad, couplings_grad)
            return *launcher.input_grads(), launcher.sums(), None


class _Launcher:
    """Programs write partial sums and never add atomically, so the same inputs give the same bits."""

    def __init__(self, children: Tensor, weight: Tensor, parent_sum: Tensor, *grads: Tensor | None) -> None:
        (n_in, n_out, d_out, d_in), self.batch = weight.shape, len(children)
        dim = triton.next_power_of_2(d_out)
        parents = max(min(triton.next_power_of_2(n_out), _TILE_WIDTH // dim), SIDE.value // dim, 1)
        self.sizes = Sizes(n_in, n_out, d_out, d_in, parents, dim)
        self.tiles, self.blocks = triton.cdiv(self.batch, SIDE.value), triton.cdiv(n_out, parents)
        self.inputs = Inputs(children, weight, parent_sum, *grads)
        if self.blocks > 1:
            self.inputs = self.inputs._replace(softmaxes=children.new_empty(self.batch, n_in, 3))
            kernels.softmaxes[(self.tiles * n_in,)](self.inputs, self.batch, self.sizes)

    def sums(self, couplings: Tensor | None = None) -> Tensor:
        """The coupled sums, or in a backward pass the gradient of `parent_sum`."""
        parent_sum, n_in = self.inputs.parent_sum, self.sizes.n_in
        span = max(triton.cdiv(n_in, max(_TARGET_PROGRAMS // (self.tiles * self.blocks), 1)), _MIN_SPAN)
        partial = parent_sum.new_empty(triton.cdiv(n_in, span), *parent_sum.shape)
        grid = (self.tiles, self.blocks, len(partial))
        kernels.sums[grid](self.inputs, partial, couplings, self.batch, span, self.sizes)
        return partial.sum(0)

    def input_grads(self) -> tuple[Tensor, Tensor]:
        children, weight = self.inputs[:2]
        partial, weight_grad = children.new_empty(self.blocks, *children.shape), torch.empty_like(weight)
        grid = (self.sizes.n_in, self.blocks, triton.cdiv(self.sizes.d_in, SIDE.value))
        kernels.input_grads[grid](self.inputs, partial, weight_grad, self.batch, self.sizes, num_stages=1)
        return partial.sum(0), weight_grad
