"""Whether a piece has as much of each loose part as some good piece has."""

import torch
from torch import Tensor

from partwhole.models.inspector.grids import blurred

_MIN_SPREAD = 0.06  # of the square root of an area in patches: about what the patch grid alone causes


def composition_errors(parts: Tensor, examples: Tensor, fixed: Tensor, left_out: int | None = None) -> Tensor:
    """(batch, rows, columns), from the parts' probabilities (batch or examples, rows, columns, 1 + parts).

    Its peak is 1 plus the largest squared difference in area, in standard deviations, from the example whose areas
    fit best. It lies where that part is or, if it is gone, where good pieces have it. The parts up to the number
    `fixed` have a place, and are left to the arrangement, which can tell which of their instances is wrong.
    """
    own, good = (each.sum((1, 2)).sqrt() for each in (parts, examples))
    others = good if left_out is None else torch.cat([good[:left_out], good[left_out + 1 :]])
    variances = (others - others.mean(0)).square().mean(0) + _MIN_SPREAD**2
    is_loose = torch.arange(good.shape[1], device=good.device) > fixed
    errors = is_loose * (own[:, None] - others).square() / variances
    best = errors.amax(2).argmin(1)
    errors = errors.gather(1, best.view(-1, 1, 1).expand(-1, 1, good.shape[1]))
    places = is_loose * blurred(parts + 0.5 * (examples.mean(0) - parts).clamp(min=0))
    return (places / (places.amax((1, 2), keepdim=True) + 1e-6) * (1 + errors[:, None])).amax(3)
