"""Hinton, Sabour and Frosst 2018, "Matrix capsules with EM routing"."""

from typing import NamedTuple

import torch
from torch import Tensor

EPSILON = 1e-6  # added to a parent's total assignment, so that a parent without active children stays finite
MEAN_ASSIGNMENT = 100  # every layer's total assignment per parent is rescaled to this mean (Gritzman 2019)


class EmSettings(NamedTuple):
    iterations: int
    inverse_temperature: float
    min_variance: float

    def lambda_at(self, iteration: int) -> float:
        """The paper's inverse temperature λ, which rises with the iteration."""
        return self.inverse_temperature * (1 - 0.95 ** (iteration + 1))


def em_routing(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    beta_u: Tensor,
    beta_a: Tensor,
    offsets: Tensor,
    windows: Tensor,
    settings: EmSettings,
) -> tuple[Tensor, Tensor, Tensor]:
    """Procedure 1. The axes are batch, position, slot in the position's window, parent type, and pose entry."""
    votes = (torch.einsum("bpsrk,stkc->bpstrc", poses[:, windows], weight) + offsets[:, None]).flatten(4)
    active = activations[:, windows].unsqueeze(3)
    data_scale = MEAN_ASSIGNMENT * len(windows) * weight.shape[1] / poses.shape[1]
    logits = votes.new_zeros(votes.shape[:4])
    for iteration in range(settings.iterations):
        assignments = softmax_over_parents(logits, windows, poses.shape[1])

        # M-step
        weights = (assignments * active).unsqueeze(4)
        total = weights.sum(2, keepdim=True) + EPSILON
        mean = (weights * votes).sum(2, keepdim=True) / total
        squares = (votes - mean).square()
        variance = (weights * squares).sum(2, keepdim=True) / total + settings.min_variance
        cost = (beta_u[:, None] + variance.log() / 2).sum(4) * total[..., 0] * data_scale
        activation_logits = settings.lambda_at(iteration) * (beta_a - cost)

        if iteration + 1 < settings.iterations:  # E-step, in logarithms
            logits = (
                torch.nn.functional.logsigmoid(activation_logits)
                - variance.log().sum(4) / 2
                - (squares / (2 * variance)).sum(4)
            )
    return mean[:, :, 0].unflatten(3, (4, 4)), activation_logits[:, :, 0].sigmoid(), assignments


def softmax_over_parents(logits: Tensor, windows: Tensor, children: int) -> Tensor:
    """The softmax of (batch, positions, slots, types) over every parent that sees a child, at every position."""
    child_index = windows.flatten().expand(logits.shape[0], -1)
    maxima = logits.new_full((logits.shape[0], children), -torch.inf)
    maxima = maxima.scatter_reduce(1, child_index, logits.detach().amax(3).flatten(1), "amax")
    exponentials = (logits - maxima[:, windows, None]).exp()
    totals = torch.zeros_like(maxima).scatter_add(1, child_index, exponentials.sum(3).flatten(1))
    return exponentials / totals[:, windows, None]


def spread_loss(activations: Tensor, present: Tensor, margin: float) -> Tensor:
    """Equation 3 for activations and 0-or-1 targets of (batch, classes), summed over the wrong classes."""
    weakest = activations.where(present > 0, 1).amin(1, keepdim=True)  # the true class, where there is one
    return ((1 - present) * (margin - (weakest - activations)).relu() ** 2).sum(1)
