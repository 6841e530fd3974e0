"""EM routing on the fused kernel. The kernel does the work per vote, and PyTorch the work per parent."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native
from partwhole._reference.matrix import EPSILON, MEAN_ASSIGNMENT, EmSettings, softmax_over_parents
from partwhole.errors import BackendError

_MAX_GROUPS = 8  # the batch is split into this many groups, each with a partial sum of the weight's gradient
_ROWS = (16, 16, 1)  # a Gaussian's means, precisions and log weight, as in em.h
_PADDING_LOGIT = -1e30  # for the dummy parent types that pad a block to the SIMD width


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
    forced: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `_reference.matrix.em_routing`. Inside, the last three axes are (blocks of types, rows, SIMD lanes)."""
    children, types, lanes = activations.shape[1], weight.shape[1], native.library().STRIP // 2

    def in_blocks(rows: Tensor, filler: float = 0.0) -> Tensor:
        """From (..., rows, types) to (..., blocks, rows, lanes)."""
        return functional.pad(rows, (0, -types % lanes), value=filler).unflatten(-1, (-1, lanes)).transpose(-3, -2)

    weight, beta_u, beta_a = map(in_blocks, (weight.flatten(2).mT, beta_u[None], beta_a[None]))
    padding_logits = in_blocks(poses.new_zeros(1, types), _PADDING_LOGIT)
    offsets, counts = offsets.flatten(1).contiguous(), windows.flatten().bincount(minlength=children)
    # For each child, the (position, slot) pairs in which it occurs, in compressed sparse row form.
    tables = offsets, functional.pad(counts.cumsum(0), (1, 0)), windows.flatten().argsort(stable=True)
    inputs = [tensor.contiguous() for tensor in (poses.flatten(2), activations, weight)]
    data_scale = MEAN_ASSIGNMENT * len(windows) * types / children

    centre = _initial_means(poses.detach(), activations.detach() / counts, weight.detach(), offsets, windows)
    gaussians = torch.cat([centre, torch.zeros_like(centre), padding_logits.expand(*centre.shape[:3], 1, lanes)], 3)
    for iteration in range(settings.iterations):
        is_last = iteration + 1 == settings.iterations
        sums, assignments = _EmIteration.apply(
            *inputs, gaussians, tables, windows, forced, return_assignments and is_last
        )
        differences, squares, weights = sums.split(_ROWS, 3)
        inverse_total = (total := weights + EPSILON).reciprocal()
        # The sums are centred on the previous means, which avoids catastrophic cancellation in the variance.
        mean_shift = (differences - EPSILON * centre) * inverse_total
        raw_variance = squares.addcmul(mean_shift, mean_shift * weights - 2 * differences) * inverse_total
        variance, centre = raw_variance.relu() + settings.min_variance, centre + mean_shift
        log_sigmas = variance.log().sum(3, keepdim=True) / 2
        activation_logits = settings.lambda_at(iteration) * (beta_a - (16 * beta_u + log_sigmas) * total * data_scale)
        if not is_last:
            gaussians = torch.cat(
                [centre, 0.5 / variance, functional.logsigmoid(activation_logits) - log_sigmas + padding_logits], 3
            )
    parents = centre.mT.flatten(2, 3)[:, :, :types].unflatten(3, (4, 4))
    fractions = None if assignments is None else assignments.flatten(3)[..., :types]
    return parents, activation_logits.flatten(2)[..., :types].sigmoid(), fractions


def _initial_means(poses: Tensor, per_window: Tensor, weight: Tensor, offsets: Tensor, windows: Tensor) -> Tensor:
    """The first assignments are uniform, so one matrix product gives the means without computing the votes."""
    fractions = per_window[:, windows]
    fractions = fractions / (fractions.sum(2, keepdim=True) + EPSILON)
    weighted = poses[:, windows] * fractions[..., None, None]
    means = torch.einsum("bpsrk,snkct->bpnrct", weighted, weight.unflatten(2, (4, 4))).flatten(3, 4)
    return means + (fractions @ offsets)[:, :, None, :, None]


class _EmIteration(torch.autograd.Function):
    """One E-step, and the sums that the next M-step needs.

    If the back end is `forced`, a backward pass that needs the reference raises.
    """

    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        gaussians: Tensor,
        tables: tuple[Tensor, Tensor, Tensor],  # em.h's offsets, starts and edges
        windows: Tensor,
        forced: bool,
        return_assignments: bool,
    ) -> tuple[Tensor, Tensor | None]:
        ctx.library, ctx.tables, ctx.windows, ctx.forced = native.library(), tables, windows, forced
        sums = torch.zeros_like(gaussians)
        assignments = poses.new_empty(len(poses), *windows.shape, *weight.shape[1::2]) if return_assignments else None
        inputs = poses, activations, weight, gaussians
        if len(poses):
            ctx.library.em_round(tuple(map(native.materialize, (*inputs, *ctx.tables))), sums, assignments)
        ctx.save_for_backward(*inputs)
        if assignments is not None:
            ctx.mark_non_differentiable(assignments)
        return sums, assignments

    @staticmethod
    def backward(ctx: Any, sums_grad: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
        poses, activations, weight, gaussians = inputs = ctx.saved_tensors
        if reason := native.unsupported_backward_reason(sums_grad):
            if ctx.forced:
                raise BackendError.because("native", "em_routing's backward pass", reason)
            reference = functools.partial(_reference_iteration, ctx.tables[0], ctx.windows)
            return *native.reference_grads(reference, inputs, ctx.needs_input_grad[:4], [sums_grad]), *[None] * 4

        poses_grad, activations_grad = torch.empty_like(poses), torch.empty_like(activations)
        gaussians_grad = torch.zeros_like(gaussians)
        weight_grads = weight.new_zeros(min(len(poses), _MAX_GROUPS), *weight.shape)
        grads = poses_grad, activations_grad, gaussians_grad, weight_grads
        if len(poses):
            arrays = tuple(map(native.materialize, (*inputs, *ctx.tables)))
            ctx.library.em_round_backward(arrays, native.materialize(sums_grad.contiguous()), *grads)
        return poses_grad, activations_grad, weight_grads.sum(0), gaussians_grad, *[None] * 4


def _reference_iteration(
    offsets: Tensor, windows: Tensor, poses: Tensor, activations: Tensor, weight: Tensor, gaussians: Tensor
) -> list[Tensor]:
    means, precisions, log_weights = gaussians.unsqueeze(2).split(_ROWS, 4)
    votes = torch.einsum("bpsrk,snkct->bpsnrct", poses[:, windows].unflatten(3, (4, 4)), weight.unflatten(2, (4, 4)))
    differences = votes.flatten(4, 5) + offsets[:, None, :, None] - means
    logits = log_weights - (precisions * differences.square()).sum(4, keepdim=True)
    fractions = softmax_over_parents(logits.flatten(3), windows, poses.shape[1]) * activations[:, windows, None]
    weights = fractions.view_as(logits)
    return [torch.cat([weights * differences, weights * differences.square(), weights], 4).sum(2)]
