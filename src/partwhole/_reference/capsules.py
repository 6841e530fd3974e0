"""Sabour, Frosst and Hinton 2017, "Dynamic routing between capsules"."""

import torch
from torch import Tensor


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Equation 1, rearranged so that nothing is divided by the length."""
    square = (vectors * vectors).sum(dim, keepdim=True)
    # The floor keeps derivatives of every order finite at zero.
    length = square.clamp_min(torch.finfo(square.dtype).tiny).sqrt()
    return vectors * (length / (1 + square))


def votes(children: Tensor, weight: Tensor) -> Tensor:
    """Equation 2, as (batch, n_in, n_out, d_out)."""
    return (children.transpose(0, 1) @ weight.flatten(1, 2).mT).unflatten(2, weight.shape[1:3]).transpose(0, 1)


def _votes_by_parent(children: Tensor, weight: Tensor) -> Tensor:
    """(batch, n_out, n_in, d_out), so that every sum over children is one batched matrix product."""
    return votes(children, weight).transpose(1, 2).contiguous()


def dynamic_routing(children: Tensor, weight: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Procedure 1.

    Takes children (batch, n_in, d_in) and weight (n_in, n_out, d_out, d_in). Returns the parents
    (batch, n_out, d_out) and the couplings (batch, n_in, n_out) that made them.
    """
    votes, n_out = _votes_by_parent(children, weight), weight.shape[1]
    couplings = votes.new_full((), 1 / n_out).expand(votes.shape[:3])  # the logits start at zero
    parents = squash(votes.sum(2) / n_out)
    parent_sum = torch.zeros_like(parents)
    for _ in range(iterations - 1):
        parent_sum = parent_sum + parents  # a logit is a vote's dot product with all earlier parents
        couplings = (votes @ parent_sum.unsqueeze(3)).squeeze(3).softmax(1)  # equation 3, over parents
        parents = squash((couplings.unsqueeze(2) @ votes).squeeze(2))  # equations 2 and 1
    return parents, couplings.mT


def attention_routing(children: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """After Mazzia et al. 2021, without their learned prior: logits are dot products with the sum of votes."""
    votes = _votes_by_parent(children, weight)
    couplings = (votes @ votes.sum(2).unsqueeze(3) / votes.shape[3] ** 0.5).squeeze(3).softmax(1)
    return squash((couplings.unsqueeze(2) @ votes).squeeze(2)), couplings.mT


def routing(children: Tensor, weight: Tensor, iterations: int | None) -> tuple[Tensor, Tensor]:
    """Dynamic routing, or attention routing if `iterations` is None."""
    return attention_routing(children, weight) if iterations is None else dynamic_routing(children, weight, iterations)


def margin_loss(lengths: Tensor, present: Tensor, upper: float, lower: float, absent_weight: float) -> Tensor:
    """Equation 4 for lengths and 0-or-1 targets of (batch, classes), summed over classes."""
    too_short = present * (upper - lengths).relu() ** 2
    too_long = (1 - present) * (lengths - lower).relu() ** 2
    return (too_short + absent_weight * too_long).sum(1)
