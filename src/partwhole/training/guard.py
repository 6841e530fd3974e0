"""Going back to sound weights when training diverges."""

import math

import torch
from torch import Tensor

from partwhole.errors import DivergedError
from partwhole.models.base import Model


class Guard:
    """Keeps recent weights whose loss was finite."""

    def __init__(self, model: Model, step: int) -> None:
        self.model = model
        self.propose(step)
        self.good = self.proposed

    def propose(self, step: int) -> None:
        self.proposed = step, {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def check(self, loss: float, step: int) -> None:
        """`loss` covers the proposed weights."""
        if not math.isfinite(loss):
            self.model.load_state_dict(self.good[1])
            raise DivergedError(
                f"The loss or the weights stopped being finite by step {step}, so the run keeps the weights of step "
                f"{self.good[0]}; try a lower learning rate."
            )
        if self.proposed is not self.good and all_finite(self.proposed[1]):
            self.good = self.proposed


def all_finite(weights: dict[str, Tensor]) -> bool:
    """Batch normalisation's statistics can overflow while the training loss, which ignores them, stays finite."""
    return bool(torch.stack([tensor.isfinite().all() for tensor in weights.values()]).all())
