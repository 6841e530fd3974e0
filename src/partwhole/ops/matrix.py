"""The ops of matrix capsules."""

from typing import NamedTuple

import torch
from torch import Tensor

from partwhole._kernels import em, native
from partwhole._reference import matrix
from partwhole.aliases import accepts_aliases
from partwhole.ops import backends
from partwhole.ops.capsules import Reduction, check_iterations, class_mask, reduce_loss
from partwhole.ops.precision import upcast, without_autocast


class MatrixParents(NamedTuple):
    poses: Tensor  # (batch, positions, types, 4, 4)
    activations: Tensor  # (batch, positions, types)
    assignments: Tensor | None  # (batch, positions, slots, types), without gradients


@accepts_aliases
def em_routing(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    beta_u: Tensor,
    beta_a: Tensor,
    iterations: int = 3,
    *,
    windows: Tensor | None = None,
    offsets: Tensor | None = None,
    inverse_temperature: float = 0.01,
    min_variance: float = 0.01,
    return_assignments: bool = False,
) -> MatrixParents:
    """Fit a Gaussian to the votes for each parent, and activate the parents whose votes cluster.

    Args:
        poses: (batch, children, 4, 4).
        activations: (batch, children), from 0 to 1.
        weight: (slots, types, 4, 4). A vote is a pose times the matrix of its slot and its parent's type.
        beta_u, beta_a: (types,), the costs of a child's vote and of an inactive parent.
        windows: int64 (positions, slots): the child in each slot of each position's window. By default one position
            sees all the children. A child's assignments sum to one over all the parents, at every position.
        offsets: (slots, 4, 4), constants that are added to the votes.
        inverse_temperature: λ is this times 1 − 0.95^i in iteration i, from 1.
        min_variance: added to every variance, since a parent with one child has none.
    """
    windows = torch.arange(poses.shape[1:2].numel(), device=poses.device)[None] if windows is None else windows
    if (
        poses.ndim != 4
        or weight.ndim != 4
        or windows.ndim != 2
        or 0 in (*poses.shape[1:], *weight.shape, *windows.shape)
    ):
        raise ValueError(
            "Expected poses (batch, children, 4, 4), weight (slots, types, 4, 4) and windows (positions, slots), but "
            f"received {tuple(poses.shape)}, {tuple(weight.shape)} and {tuple(windows.shape)}."
        )
    slots, types = windows.shape[1], weight.shape[1]
    offsets = weight.new_zeros(slots, 4, 4) if offsets is None else offsets
    expected = {
        "poses": (poses, (*poses.shape[:2], 4, 4)),
        "activations": (activations, poses.shape[:2]),
        "weight": (weight, (slots, types, 4, 4)),
        "beta_u": (beta_u, (types,)),
        "beta_a": (beta_a, (types,)),
        "offsets": (offsets, (slots, 4, 4)),
    }
    for name, (tensor, shape) in expected.items():
        if tensor.shape != shape:
            raise ValueError(f"Expected {name} of shape {tuple(shape)}, but received {tuple(tensor.shape)}.")
    # The kernel trusts the indices. On a GPU, or in a trace, PyTorch's own indexing checks them without a sync.
    is_eager_cpu = native.unsupported_reason(poses.new_empty(0, dtype=torch.float32)) is None
    if windows.dtype != torch.long or (is_eager_cpu and (windows.min() < 0 or windows.max() >= poses.shape[1])):
        raise ValueError(f"Expected windows to hold int64 indices of children, below {poses.shape[1]}.")
    if offsets.requires_grad:
        raise ValueError("Expected offsets to be constants, but they require a gradient; detach them.")
    check_iterations(iterations)
    if not min_variance > 0:
        raise ValueError(f"Expected min_variance to be above 0, but received {min_variance}.")

    dtype = torch.promote_types(poses.dtype, weight.dtype)
    inputs = [upcast(name, t).to(torch.promote_types(dtype, torch.float32)) for name, (t, _) in expected.items()]
    settings = matrix.EmSettings(iterations, inverse_temperature, min_variance)
    with without_autocast(poses.device):
        if backends.runs_native("em_routing", *inputs):
            result = em.em_routing(*inputs, windows, settings, return_assignments, backends.is_forced())  # type: ignore[call-arg,arg-type]
        else:
            result = matrix.em_routing(*inputs, windows, settings)  # type: ignore[call-arg,arg-type]
    assignments = result[2].detach().to(dtype) if return_assignments and result[2] is not None else None
    return MatrixParents(result[0].to(dtype), result[1].to(dtype), assignments)


def spread_loss(activations: Tensor, targets: Tensor, margin: float = 0.9, *, reduction: Reduction = "mean") -> Tensor:
    """Push each wrong class's activation (batch, classes) at least `margin` below the true one's.

    `targets` and `reduction` are as for `margin_loss`. With several true classes, the least active one is used.
    """
    if activations.ndim != 2:
        raise ValueError(f"Expected activations of shape (batch, classes), but received {tuple(activations.shape)}.")
    activations = upcast("activations", activations)
    present = class_mask(targets, *activations.shape).to(activations.dtype)
    return reduce_loss(matrix.spread_loss(activations, present, margin), reduction)
