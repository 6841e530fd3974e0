"""The optimisers and learning-rate schedules that recipes name."""

from collections.abc import Iterable

import torch
from torch import Tensor

from partwhole.models.base import Model
from partwhole.models.recipes import Recipe

_WARM_UP = 0.1


def rate_factor(recipe: Recipe, step: int, progress: float) -> float:
    """The factor on the learning rate, when `progress` (0 to 1) of the run is over."""
    if recipe.schedule == "exponential":
        # Sabour et al. decay by 0.96 every 2,000 steps. A short run decays faster, so that it still ends near 0.05.
        return 0.96 ** max(step // 2000, int(75 * progress))
    return min(0.01 + progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP), 1.0)


def create_optimizers(model: Model, recipe: Recipe) -> list[torch.optim.Optimizer]:
    hidden = model.hidden_weights() if recipe.muon_learning_rate else []
    others = [parameter for parameter in model.parameters() if all(parameter is not other for other in hidden)]
    adam = torch.optim.AdamW(others, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    return [adam, Muon(hidden, recipe.muon_learning_rate)] if hidden else [adam]


class Muon(torch.optim.Optimizer):
    """Jordan et al. 2024: momentum, made nearly orthogonal. For matrices, and filters under batch normalisation.

    `torch.optim.Muon` takes only matrices, and multiplies in bfloat16, which most processors emulate slowly.
    """

    # With this flag `GradScaler` sets the two attributes below, instead of synchronising to check for an overflow.
    _step_supports_amp_scaling = True
    grad_scale: Tensor
    found_inf: Tensor

    def __init__(self, weights: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                grad, is_finite = weight.grad, self.found_inf == 0 if hasattr(self, "found_inf") else None
                if is_finite is not None:
                    grad = (grad / self.grad_scale).where(is_finite, average)
                average.lerp_(grad, 1 - group["momentum"])
                update = _orthogonalised(grad.lerp(average, group["momentum"]).flatten(1))
                update = update if is_finite is None else update * is_finite
                if weight.ndim > 2:  # batch norm ignores a filter's norm, so fix it to make the step size relative
                    weight.mul_(len(weight) ** 0.5 / weight.norm())
                weight.sub_(update.view_as(weight), alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Three Newton-Schulz steps, with Muon's coefficients, which push every singular value towards one."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
