"""The ops of vector capsules."""

from numbers import Integral
from typing import Any, Literal, overload

import torch
from torch import Tensor

from partwhole import _reference
from partwhole._kernels.routing import DynamicRouting
from partwhole.ops import backends
from partwhole.ops.precision import upcast, without_autocast

Reduction = Literal["mean", "sum", "none"]


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Shrink each vector along `dim` to a length below one, keeping its direction."""
    return _reference.squash(upcast("vectors", vectors), dim).to(vectors.dtype)


@overload
def dynamic_routing(
    children: Tensor, weight: Tensor, iterations: int = ..., *, return_couplings: Literal[False] = ...
) -> Tensor: ...
@overload
def dynamic_routing(
    children: Tensor, weight: Tensor, iterations: int = ..., *, return_couplings: Literal[True]
) -> tuple[Tensor, Tensor]: ...
def dynamic_routing(
    children: Tensor, weight: Tensor, iterations: int = 3, *, return_couplings: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """Route children to the parents whose other votes agree with theirs.

    Args:
        children: (batch, n_in, d_in).
        weight: (n_in, n_out, d_out, d_in), the matrix by which each child votes for each parent.
        iterations: how many times the parents are computed. One means uniform couplings.
        return_couplings: also return the last iteration's couplings, (batch, n_in, n_out), which sum to
            one over parents.

    Returns:
        The parents, (batch, n_out, d_out). Gradients flow through every iteration.
    """
    check_iterations(iterations)
    return _route(children, weight, iterations, return_couplings)


def attention_routing(children: Tensor, weight: Tensor, *, return_couplings: bool = False) -> Any:
    """`dynamic_routing` in one step: couplings follow each vote's agreement with the sum of its parent's votes."""
    return _route(children, weight, None, return_couplings)


def early_exit_routing(
    children: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    tolerance: float = 0.1,
    return_couplings: bool = False,
    return_iterations: bool = False,
) -> Any:
    """`dynamic_routing`, in which a sample stops once its couplings converge.

    They have converged when an iteration changes a child's couplings by at most `tolerance` in total variation, on
    average. A sample that continues is routed again from the start, so this is faster only if most stop after two
    iterations. When traced or on a GPU it gives the same values but skips no work, which would need a synchronisation.

    With `return_iterations`, a last tensor (batch,) has the number of iterations that each sample took.
    """
    check_iterations(iterations)
    parents, couplings = dynamic_routing(children, weight, min(iterations, 2), return_couplings=True)
    used = torch.full(children.shape[:1], min(iterations, 2), device=children.device)
    active, is_active = torch.arange(children.shape[0], device=children.device), torch.ones_like(used, dtype=torch.bool)
    previous, latest = couplings.new_full((), 1 / weight.shape[1]), couplings.detach()
    for count in range(3, iterations + 1):
        is_changing = (latest - previous).abs_().sum((1, 2)) > 2 * tolerance * children.shape[1]
        if backends.is_traced() or children.device.type != "cpu":
            new_parents, new_couplings = dynamic_routing(children, weight, count, return_couplings=True)
            is_active, previous, latest = is_active & is_changing, latest, new_couplings.detach()
            parents, couplings = (
                new.where(is_active[:, None, None], old)
                for new, old in [(new_parents, parents), (new_couplings, couplings)]
            )
            used = used + is_active
            continue
        if not len(active := active[is_changing]):
            break
        # The kernel keeps no state between calls, so unconverged samples are routed again from the start.
        new_parents, new_couplings = dynamic_routing(children[active], weight, count, return_couplings=True)
        parents, couplings = parents.index_copy(0, active, new_parents), couplings.index_copy(0, active, new_couplings)
        previous, latest, used[active] = latest[is_changing], new_couplings.detach(), count
    extras = [couplings] * return_couplings + [used] * return_iterations
    return (parents, *extras) if extras else parents


def votes(children: Tensor, weight: Tensor) -> Tensor:
    """Each child's vote for each parent, (batch, n_in, n_out, d_out), for a routing rule of your own."""
    _check_shapes(children, weight)
    return _reference.votes(children, weight)


def check_iterations(iterations: int) -> None:
    if not isinstance(iterations, Integral) or iterations < 1:
        raise ValueError(f"Expected iterations to be a whole number from 1 up, but received {iterations!r}.")


def _check_shapes(children: Tensor, weight: Tensor) -> None:
    if weight.ndim != 4 or 0 in weight.shape[1:]:
        raise ValueError(
            "Expected weight of shape (n_in, n_out, d_out, d_in), the last three at least 1, "
            f"but received {tuple(weight.shape)}."
        )
    n_in, _, _, d_in = weight.shape
    if children.shape[1:] != (n_in, d_in):
        raise ValueError(
            f"Expected children of shape (batch, {n_in}, {d_in}) for weight of shape {tuple(weight.shape)}, "
            f"but received {tuple(children.shape)}."
        )
    if children.device != weight.device:
        raise ValueError(f"children is on {children.device} and weight on {weight.device}; move one of them.")


def _route(
    children: Tensor, weight: Tensor, iterations: int | None, return_couplings: bool
) -> Tensor | tuple[Tensor, Tensor]:
    _check_shapes(children, weight)
    dtype = torch.promote_types(children.dtype, weight.dtype)
    children, weight = upcast("children", children), upcast("weight", weight)
    if dtype == torch.float64:
        children, weight = children.double(), weight.double()
    if backends.runs_triton(op := "dynamic_routing" if iterations else "attention_routing", children, weight):
        from partwhole._kernels.gpu.routing import routing

        with without_autocast(children.device):
            parents, couplings = routing(children.contiguous(), weight.contiguous(), iterations, return_couplings)
    elif backends.runs_native(op, children, weight):
        parents, couplings = DynamicRouting.apply(
            children.contiguous(), weight.contiguous(), iterations, return_couplings, backends.is_forced()
        )
    else:
        with without_autocast(children.device):
            parents, couplings = _reference.routing(children, weight, iterations)
    if return_couplings and couplings is not None:
        return parents.to(dtype), couplings.to(dtype).contiguous()
    return parents.to(dtype)


def margin_loss(
    lengths: Tensor,
    targets: Tensor,
    *,
    upper: float = 0.9,
    lower: float = 0.1,
    absent_weight: float = 0.5,
    reduction: Reduction = "mean",
) -> Tensor:
    """Push the lengths of present classes above `upper`, and the others below `lower`.

    Args:
        lengths: (batch, classes).
        targets: class indices (batch,), or (batch, classes) with 1 for each class that is present.
        absent_weight: scales the loss of the absent classes (the paper's λ).
        reduction: over the batch. Classes are always summed, so "none" gives (batch,). An empty batch's mean is zero.
    """
    if lengths.ndim != 2:
        raise ValueError(f"Expected lengths of shape (batch, classes), but received {tuple(lengths.shape)}.")
    lengths = upcast("lengths", lengths)
    present = class_mask(targets, *lengths.shape).to(lengths.dtype)
    return reduce_loss(_reference.margin_loss(lengths, present, upper, lower, absent_weight), reduction)


def reduce_loss(losses: Tensor, reduction: Reduction) -> Tensor:
    """Apply a `reduction` to per-sample losses (batch,). The mean of an empty batch is zero, not NaN."""
    if reduction == "mean":
        return losses.sum() / max(losses.shape[0], 1)
    if reduction not in ("sum", "none"):
        raise ValueError(f"Expected reduction to be 'mean', 'sum' or 'none', but received {reduction!r}.")
    return losses.sum() if reduction == "sum" else losses


def class_mask(targets: Tensor, batch: int, classes: int) -> Tensor:
    """(batch, classes) with 1 where a class is present, from class indices or from such a mask."""
    if targets.shape == (batch, classes):
        return targets
    if targets.shape != (batch,) or targets.is_floating_point():
        raise ValueError(
            f"Expected targets to be integer class indices of shape ({batch},) or a mask of shape "
            f"({batch}, {classes}), but received {targets.dtype} of shape {tuple(targets.shape)}."
        )
    try:
        # Unlike a comparison, scatter checks its indices, and does so without a GPU synchronisation.
        return targets.new_zeros(batch, classes, dtype=torch.long).scatter(1, targets.long().unsqueeze(1), 1)
    except RuntimeError as error:
        raise ValueError(f"Expected class indices from 0 to {classes - 1}, but {error}.") from None
