"""The training loop."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.errors import DivergedError
from partwhole.models.base import Model, Recipe
from partwhole.training.budget import Budget
from partwhole.training.display import Display
from partwhole.training.evaluation import measure
from partwhole.training.optimizers import create_optimizers, rate_factor

_SNAPSHOT_STEPS = 20


def fit(
    model: Model,
    train: Split,
    validation: Split | None,
    recipe: Recipe,
    budget: Budget,
    *,
    seed: int,
    bfloat16: bool,
    display: Display,
) -> Iterator[dict[str, Any]]:
    """Train until the budget is spent, and yield the metrics of each epoch. The last may be a partial one.

    If the loss stops being finite, the model goes back to weights whose loss was, and `DivergedError` is raised.
    """
    device = model.device
    generator = torch.Generator().manual_seed(seed)
    optimizers = create_optimizers(model, recipe)
    good_step, good_weights = 0, _snapshot(model)
    step, progress, start = 0, 0.0, time.monotonic()
    model.train()

    for epoch in itertools.count(1):
        totals: Counter[str] = Counter()
        seen = 0
        for indices in shuffled_batches(len(train), recipe.batch_size, generator):
            images, labels = (tensor.to(device) for tensor in train.batch(indices))
            images = recipe.augmentation(images, generator)
            candidate = _snapshot(model) if step % _SNAPSHOT_STEPS == 0 else None

            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                output = model(images)
                terms = model.loss_of(output, images, labels, progress)
            loss = torch.stack(list(terms.values())).sum()
            if not loss.isfinite() or (candidate is not None and not all_finite(candidate)):
                raise _roll_back(model, good_weights, good_step, step)
            if candidate is not None:
                good_step, good_weights = step, candidate

            model.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = optimizer.defaults["lr"] * rate_factor(recipe, step, progress)
                optimizer.step()

            accuracy = (output.scores.argmax(1) == labels).float().mean()
            values = {name: value.item() for name, value in {"loss": loss, **terms, "accuracy": accuracy}.items()}
            totals.update({name: value * len(labels) for name, value in values.items()})
            step, seen = step + 1, seen + len(labels)
            progress = budget.progress(step)
            display.step(epoch, progress, values["loss"], values["accuracy"])
            if progress >= 1:
                break

        # No later step may come to check the last update, so the last batch does without a validation split.
        checked = measure(model, validation or Split(train.images[indices], train.labels[indices]))
        if not math.isfinite(checked["loss"]) or not all_finite(model.state_dict()):
            raise _roll_back(model, good_weights, good_step, step)
        yield {
            "epoch": round(epoch - 1 + seen / len(train), 3),
            "step": step,
            "seconds": round(time.monotonic() - start, 2),
            "learning_rate": optimizers[0].param_groups[0]["lr"],
            **{f"train_{name}": total / seen for name, total in totals.items()},
            **({f"validation_{name}": checked[name] for name in ("loss", "accuracy")} if validation else {}),
        }
        progress = budget.progress(step)
        if progress >= 1:
            return


def shuffled_batches(count: int, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Every image once, in batches of nearly one size: a last batch of a few would make a noisy step."""
    return torch.randperm(count, generator=generator).tensor_split(math.ceil(count / batch_size))


def all_finite(weights: dict[str, Tensor]) -> bool:
    """Batch normalisation's statistics can overflow while the training loss, which ignores them, stays finite."""
    return all(tensor.isfinite().all() for tensor in weights.values())


def _snapshot(model: Model) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _roll_back(model: Model, weights: dict[str, Tensor], good_step: int, step: int) -> DivergedError:
    model.load_state_dict(weights)
    return DivergedError(
        f"The loss or the weights stopped being finite at step {step}, so the run keeps the weights of step "
        f"{good_step}; try a lower learning rate."
    )
