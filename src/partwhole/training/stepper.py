"""One update of the weights."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from partwhole.data import Split
from partwhole.evaluation.metrics import are_right
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.runtime.randomness import derived, seeded
from partwhole.runtime.team import Team
from partwhole.runtime.transfer import sent
from partwhole.training.optimizers import create_optimizers, rate_factor
from partwhole.training.options import Options


class Stepper:
    """Reads nothing back from the device, so a GPU never waits for the next batch."""

    def __init__(self, model: Model, recipe: Recipe, options: Options, team: Team) -> None:
        self.model, self.recipe, self.options, self.team = model, recipe, options, team
        self.optimizers = create_optimizers(model, recipe)
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=options.precision == "float16")
        self.momenta = {norm: norm.momentum or 0 for norm in model.modules() if isinstance(norm, nn.BatchNorm2d)}
        self.examiner: Any = _Examiner(model)
        if team.size > 1:
            self.examiner = nn.parallel.DistributedDataParallel(self.examiner, find_unused_parameters=True)

    def __call__(self, split: Split, batch: Tensor, step: int, progress: float) -> dict[str, Tensor]:
        """Learns from the `batch` of indices. Gives each measure's sum over this process's share of it."""
        # Their first statistics are arbitrary, and in a short run would never fade.
        for norm, momentum in self.momenta.items():
            norm.momentum = max(momentum, 1 / (step + 1))
        self.model.zero_grad()

        sums: dict[str, Tensor] = {}
        share = self.team.share(batch)
        pieces = share.tensor_split(max(min(self.options.accumulate, len(share)), 1))
        with seeded(derived(self.options.seed, step, self.team.rank), self.model.device):
            for piece in pieces:
                is_exchanged = self.team.size == 1 or piece is pieces[-1]
                with contextlib.nullcontext() if is_exchanged else self.examiner.no_sync():
                    # A process with no image still joins the exchange, with a weight of zero.
                    measures = self._measured(split, piece if len(piece) else batch[:1], progress)
                    self.scaler.scale(measures["loss"] * (self.team.size * len(piece) / len(batch))).backward()
                sums = {name: sums.get(name, 0) + len(piece) * mean.detach() for name, mean in measures.items()}

        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate_factor(self.recipe, step, progress)
            self.scaler.step(optimizer)
        self.scaler.update()
        return sums

    def _measured(self, split: Split, indices: Tensor, progress: float) -> dict[str, Tensor]:
        (images, targets), device = self.model.lesson(split, indices), self.model.device
        targets = sent(targets, device) if isinstance(targets, Tensor) else targets.to(device)
        images = images if self.model.mixes_on_cpu else sent(images, device)
        images = self.recipe.augmentation(images, torch.default_generator)
        with _autocast(device, self.options.precision):
            terms, scores = self.examiner(images, targets, progress)
        accuracy = {} if scores is None else {"accuracy": are_right(scores, targets).float().mean()}
        return {"loss": torch.stack([term.float() for term in terms.values()]).sum(), **terms, **accuracy}

    @property
    def learning_rate(self) -> float:
        return self.optimizers[0].param_groups[0]["lr"]

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"weights": self.model.state_dict(), "optimizers": optimizers, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.scaler.load_state_dict(state["scaler"])
        for optimizer, stored in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(stored)


class _Examiner(nn.Module):
    """DistributedDataParallel watches only `forward`, and the loss has weights of its own, such as a decoder's."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, targets: Any, progress: float) -> tuple[dict[str, Tensor], Tensor | None]:
        return self.model.examine(images, targets, progress)


def _autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[object]:
    return (
        contextlib.nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))
    )
