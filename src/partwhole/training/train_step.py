"""One update of the weights."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from partwhole.data import Split
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.options import Options
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import derive_seed, seeded
from partwhole.runtime.transfer import nested_to_device, to_device
from partwhole.tasks.base import Task
from partwhole.training.optimizers import create_optimizers, rate_factor


class TrainStep:
    """Reads nothing back from the device, so a GPU never waits for the next batch."""

    def __init__(self, model: Model, task: Task, recipe: Recipe, options: Options, context: DistributedContext) -> None:
        self.model, self.task, self.recipe, self.options, self.context = model, task, recipe, options, context
        self.optimizers = create_optimizers(model, recipe)
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=options.precision == "float16")
        self.momenta = {norm: norm.momentum or 0 for norm in model.modules() if isinstance(norm, nn.BatchNorm2d)}
        self.step_module: Any = _StepModule(model)
        if context.world_size > 1:
            self.step_module = nn.parallel.DistributedDataParallel(self.step_module, find_unused_parameters=True)

    def __call__(self, split: Split, batch: Tensor, step: int, progress: float) -> dict[str, Tensor]:
        """Train on the images with the indices `batch`, and return each metric's sum over this process's shard."""
        # Use a cumulative average at first, or in a short run batch normalisation's initial statistics would linger.
        for norm, momentum in self.momenta.items():
            norm.momentum = max(momentum, 1 / (step + 1))
        self.model.zero_grad()

        sums: dict[str, Tensor] = {}
        shard = self.context.shard(batch)
        micro_batches = shard.tensor_split(max(min(self.options.accumulate, len(shard)), 1))
        with seeded(derive_seed(self.options.seed, step, self.context.rank), self.model.device):
            for micro_batch in micro_batches:
                is_synced = self.context.world_size == 1 or micro_batch is micro_batches[-1]
                with contextlib.nullcontext() if is_synced else self.step_module.no_sync():
                    # A process with no image still joins the all-reduce, with a weight of zero.
                    metrics = self._forward(split, micro_batch if len(micro_batch) else batch[:1], progress)
                    self.scaler.scale(
                        metrics["loss"] * (self.context.world_size * len(micro_batch) / len(batch))
                    ).backward()
                sums = {name: sums.get(name, 0) + len(micro_batch) * mean.detach() for name, mean in metrics.items()}

        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate_factor(self.recipe, step, progress)
            self.scaler.step(optimizer)
        self.scaler.update()
        return sums

    def _forward(self, split: Split, indices: Tensor, progress: float) -> dict[str, Tensor]:
        (images, targets), device = self.model.get_batch(split, indices), self.model.device
        targets = nested_to_device(targets, device)
        images = images if self.model.loss_takes_cpu_images else to_device(images, device)
        images = self.recipe.augmentation(images, torch.default_generator).to(self.model.dtype)
        with _autocast(device, self.options.precision):
            terms, outputs = self.step_module(images, targets, progress)
        metrics = self.task.batch_metrics(outputs, targets)
        if not isinstance(terms, dict):
            raise TypeError(f'Expected the loss as named terms, such as {{"mse": ...}}, not a {type(terms).__name__}.')
        total = {"loss": torch.stack([term.float() for term in terms.values()]).sum()}
        return total | terms | metrics | total  # the sum is first, and takes the place of any term called "loss"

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


class _StepModule(nn.Module):
    """Exposes `training_step` as `forward`, the only method whose gradients DistributedDataParallel synchronises."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, targets: Any, progress: float) -> tuple[dict[str, Tensor], Any]:
        return self.model.training_step(images, targets, progress)


def _autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[object]:
    return (
        contextlib.nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))
    )
