"""Sabour, Frosst and Hinton 2017, "Dynamic routing between capsules"."""

import torch
from torch import Tensor


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Equation 1, rearranged so that nothing is divided by the length."""
    square = (vectors * vectors).sum(dim, keepdim=True)
    # The floor keeps derivatives of every order finite at zero.
    length = square.clamp_min(torch.finfo(square.dtype).tiny).sqrt()
    return vectors * (length / (1 + square))


def dynamic_routing(children: Tensor, weight: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Procedure 1.

    Takes children (batch, n_in, d_in) and weight (n_in, n_out, d_out, d_in). Returns the parents
    (batch, n_out, d_out) and the couplings (batch, n_in, n_out) that made them.
    """
    _, n_out, d_out, _ = weight.shape
    votes = children.transpose(0, 1) @ weight.flatten(1, 2).mT  # equation 2
    # (batch, n_out, n_in, d_out), so that every sum below is one batched matrix product.
    votes = votes.unflatten(2, (n_out, d_out)).permute(1, 2, 0, 3).contiguous()

    couplings = votes.new_full((), 1 / n_out).expand(votes.shape[:3])  # the logits start at zero
    parents = squash(votes.sum(2) / n_out)
    history = torch.zeros_like(parents)
    for _ in range(iterations - 1):
        history = history + parents  # the logits are the votes' agreement with all parents so far
        couplings = (votes @ history.unsqueeze(3)).squeeze(3).softmax(1)  # equation 3, over parents
        parents = squash((couplings.unsqueeze(2) @ votes).squeeze(2))  # equations 2 and 1
    return parents, couplings.mT


def margin_loss(lengths: Tensor, present: Tensor, upper: float, lower: float, absent_weight: float) -> Tensor:
    """Equation 4 for lengths and 0-or-1 targets of (batch, classes), summed over classes."""
    too_short = present * (upper - lengths).relu() ** 2
    too_long = (1 - present) * (lengths - lower).relu() ** 2
    return (too_short + absent_weight * too_long).sum(1)
