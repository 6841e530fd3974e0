"""EM routing on the fused kernel. What is done once for each parent, and not for each vote, stays in PyTorch."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native
from partwhole._reference.matrix import LEAST_WEIGHT, MEAN_DATA, EmSettings, over_all_parents
from partwhole.errors import BackendError

_MOST_GROUPS = 8  # of samples, each with its own sum for the weight's gradient
_ROWS = (16, 16, 1)  # as in em.h
_ABSENT = -1e30  # the log weight of the parent types that only fill a vector


def em_routing(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    beta_u: Tensor,
    beta_a: Tensor,
    offsets: Tensor,
    windows: Tensor,
    settings: EmSettings,
    return_assignments: bool,
    bound: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As the reference. Here the last three axes are blocks of parent types, rows, and the types within a block."""
    children, types, lanes = activations.shape[1], weight.shape[1], native.library().STRIP // 2

    def in_blocks(rows: Tensor, filler: float = 0.0) -> Tensor:
        return functional.pad(rows, (0, -types % lanes), value=filler).unflatten(-1, (-1, lanes)).transpose(-3, -2)

    weight, beta_u, beta_a = map(in_blocks, (weight.flatten(2).mT, beta_u[None], beta_a[None]))
    absent = in_blocks(poses.new_zeros(1, types), _ABSENT)
    offsets, counts = offsets.flatten(1).contiguous(), windows.flatten().bincount(minlength=children)
    tables = offsets, functional.pad(counts.cumsum(0), (1, 0)), windows.flatten().argsort(stable=True)
    inputs = [tensor.contiguous() for tensor in (poses.flatten(2), activations, weight)]
    data_scale = MEAN_DATA * len(windows) * types / children

    centre = _first_means(poses.detach(), activations.detach() / counts, weight.detach(), offsets, windows)
    gaussians = torch.cat([centre, torch.zeros_like(centre), absent.expand(*centre.shape[:3], 1, lanes)], 3)
    for iteration in range(settings.iterations):
        is_last = iteration + 1 == settings.iterations
        sums, assignments = _Round.apply(*inputs, gaussians, tables, windows, bound, return_assignments and is_last)
        differences, squares, weights = sums.split(_ROWS, 3)
        share = (total := weights + LEAST_WEIGHT).reciprocal()
        # The sums are about the last means, which keeps the subtraction below exact enough.
        step = (differences - LEAST_WEIGHT * centre) * share
        spread = squares.addcmul(step, step * weights - 2 * differences) * share
        variance, centre = spread.relu() + settings.least_variance, centre + step
        log_sigmas = variance.log().sum(3, keepdim=True) / 2
        odds = settings.at(iteration) * (beta_a - (16 * beta_u + log_sigmas) * total * data_scale)
        if not is_last:
            gaussians = torch.cat([centre, 0.5 / variance, functional.logsigmoid(odds) - log_sigmas + absent], 3)
    parents = centre.mT.flatten(2, 3)[:, :, :types].unflatten(3, (4, 4))
    shares = None if assignments is None else assignments.flatten(3)[..., :types]
    return parents, odds.flatten(2)[..., :types].sigmoid(), shares


def _first_means(poses: Tensor, per_window: Tensor, weight: Tensor, offsets: Tensor, windows: Tensor) -> Tensor:
    """The first assignments are even, so one product gives the means without any vote."""
    shares = per_window[:, windows]
    shares = shares / (shares.sum(2, keepdim=True) + LEAST_WEIGHT)
    weighted = poses[:, windows] * shares[..., None, None]
    means = torch.einsum("bpsrk,snkct->bpnrct", weighted, weight.unflatten(2, (4, 4))).flatten(3, 4)
    return means + (shares @ offsets)[:, :, None, :, None]


class _Round(torch.autograd.Function):
    """With `bound`, a backward pass that needs plain PyTorch is an error."""

    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        gaussians: Tensor,
        tables: tuple[Tensor, Tensor, Tensor],  # em.h's offsets, starts and edges
        windows: Tensor,
        bound: bool,
        return_assignments: bool,
    ) -> tuple[Tensor, Tensor | None]:
        ctx.library, ctx.tables, ctx.windows, ctx.bound = native.library(), tables, windows, bound
        sums = torch.zeros_like(gaussians)
        assignments = poses.new_empty(len(poses), *windows.shape, *weight.shape[1::2]) if return_assignments else None
        inputs = poses, activations, weight, gaussians
        if len(poses):
            ctx.library.em_round(tuple(map(native.memory, (*inputs, *ctx.tables))), sums, assignments)
        ctx.save_for_backward(*inputs)
        if assignments is not None:
            ctx.mark_non_differentiable(assignments)
        return sums, assignments

    @staticmethod
    def backward(ctx: Any, sums_grad: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
        poses, activations, weight, gaussians = inputs = ctx.saved_tensors
        if obstacle := native.backward_obstacle(sums_grad):
            if ctx.bound:
                raise BackendError.because("native", "em_routing's backward pass", obstacle)
            plain = functools.partial(_plain_round, ctx.tables[0], ctx.windows)
            return *native.reference_grads(plain, inputs, ctx.needs_input_grad[:4], [sums_grad]), *[None] * 4

        poses_grad, activations_grad = torch.empty_like(poses), torch.empty_like(activations)
        gaussians_grad = torch.zeros_like(gaussians)
        weight_grads = weight.new_zeros(min(len(poses), _MOST_GROUPS), *weight.shape)
        grads = poses_grad, activations_grad, gaussians_grad, weight_grads
        if len(poses):
            arrays = tuple(map(native.memory, (*inputs, *ctx.tables)))
            ctx.library.em_round_backward(arrays, native.memory(sums_grad.contiguous()), *grads)
        return poses_grad, activations_grad, weight_grads.sum(0), gaussians_grad, *[None] * 4


def _plain_round(
    offsets: Tensor, windows: Tensor, poses: Tensor, activations: Tensor, weight: Tensor, gaussians: Tensor
) -> list[Tensor]:
    means, precisions, log_weights = gaussians.unsqueeze(2).split(_ROWS, 4)
    votes = torch.einsum("bpsrk,snkct->bpsnrct", poses[:, windows].unflatten(3, (4, 4)), weight.unflatten(2, (4, 4)))
    differences = votes.flatten(4, 5) + offsets[:, None, :, None] - means
    logits = log_weights - (precisions * differences.square()).sum(4, keepdim=True)
    shares = over_all_parents(logits.flatten(3), windows, poses.shape[1]) * activations[:, windows, None]
    weights = shares.view_as(logits)
    return [torch.cat([weights * differences, weights * differences.square(), weights], 4).sum(2)]
