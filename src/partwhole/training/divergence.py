"""Rolling back to finite weights when training diverges."""

import math

import torch
from torch import Tensor

from partwhole.errors import DivergedError
from partwhole.models.base import Model


class DivergenceGuard:
    """Keeps a snapshot of recent weights whose loss turned out to be finite."""

    def __init__(self, model: Model, step: int) -> None:
        self.model = model
        self.snapshot(step)
        self.good = self.candidate

    def snapshot(self, step: int) -> None:
        self.candidate = step, {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def check(self, loss: float, step: int) -> None:
        """Accept the last snapshot if `loss`, which was computed with it, is finite. Otherwise roll back and raise."""
        if not math.isfinite(loss):
            self.model.load_state_dict(self.good[1])
            raise DivergedError(
                f"The loss or the weights stopped being finite by step {step}, so the run keeps the weights of step "
                f"{self.good[0]}; try a lower learning rate."
            )
        if self.candidate is not self.good and all_finite(self.candidate[1]):
            self.good = self.candidate


def all_finite(weights: dict[str, Tensor]) -> bool:
    """Batch normalisation's statistics can overflow while the training loss, which ignores them, stays finite."""
    return bool(torch.stack([tensor.isfinite().all() for tensor in weights.values()]).all())
