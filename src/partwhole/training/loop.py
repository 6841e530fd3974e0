"""The training loop."""

import math
import time
from collections import Counter

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import derive_seed
from partwhole.training.budget import Budget
from partwhole.training.checkpoint import TrainerState
from partwhole.training.checkpoint_manager import CheckpointManager
from partwhole.training.divergence import DivergenceGuard, all_finite
from partwhole.training.sampling import balanced_repeats, shuffled_batches
from partwhole.training.train_step import TrainStep

_LOG_STEPS = 20  # between readings of the loss, each of which synchronises a GPU
_UNTIL_STEPS = 50  # between validations, under `--until`
_WARNING_PROGRESS = 0.3  # before this much of a run, a model that looks broken may just be untrained


def fit(
    train_step: TrainStep,
    train: Split,
    validation: Split | None,
    budget: Budget,
    state: TrainerState,
    checkpoints: CheckpointManager,
    display: Display,
) -> None:
    """Train until the budget is spent, starting from `state` and updating it. The last epoch may be a partial one.

    If the loss stops being finite, the model goes back to weights whose loss was, and `DivergedError` is raised.
    """
    model, task, recipe, options = train_step.model, train_step.task, train_step.recipe, train_step.options
    context, epoch_size = train_step.context, recipe.epoch_size(len(train))
    repeats, guard, sums = balanced_repeats(train, recipe.balance), DivergenceGuard(model, state.step), _Sums(context)
    display.begin(state.progress, task.progress_formatter(train, validation))
    validation = validation or (train if task.generates_validation else None)
    start, has_warned = time.monotonic() - state.seconds, False
    model.train()

    def flush_metrics() -> None:
        """Read the running sums from the device, check that the loss is finite, and show them."""
        if means := sums.flush_to(state):
            guard.check(means["loss"], state.step)
            display.set_metrics(means)
        state.seconds = time.monotonic() - start

    def validate(split: Split) -> tuple[dict[str, float], str | None]:
        context.broadcast_buffers(model)
        return task.validate(model, split, context)

    def is_target_reached(metrics: dict[str, float]) -> bool:
        return options.until is not None and metrics[str(task.until_metric)] >= options.until

    while state.progress < 1:
        generator = torch.Generator().manual_seed(derive_seed(options.seed, len(state.history)))
        batches = shuffled_batches(repeats, epoch_size, recipe.batch_size, generator)
        while state.batch < len(batches) and state.progress < 1:
            if is_logged := state.step % _LOG_STEPS == 0:
                guard.snapshot(state.step)
            batch = batches[state.batch]
            sums.add(train_step(train, batch, state.step, state.progress), len(batch))
            state.step, state.batch = state.step + 1, state.batch + 1

            # Clocks and signals differ between processes, so all act on the maximum.
            state.progress, is_checkpoint_due, signal = context.all_max(
                budget.progress(state.step), checkpoints.is_due(), checkpoints.interruption.signal
            )
            if options.until and validation and state.step % _UNTIL_STEPS == 0:
                state.progress = max(state.progress, float(is_target_reached(validate(validation)[0])))
            if is_logged or is_checkpoint_due or signal:
                flush_metrics()
            if (is_checkpoint_due or signal) and state.progress < 1:
                guard.check(context.all_max(0 if all_finite(model.state_dict()) else math.inf)[0], state.step)
                checkpoints.save(state, is_interrupted=bool(signal))
            display.step(len(state.history) + 1, state.progress)

        flush_metrics()
        # The last update may have diverged, so without a validation split the last batch's loss is computed again.
        validated, warning = validate(validation or train.take(batches[state.batch - 1]))
        guard.check(validated["loss"] if all_finite(model.state_dict()) else math.inf, state.step)
        images = state.sums.pop("images")
        metrics = {
            "epoch": round(len(state.history) + images / epoch_size, 3),
            "step": state.step,
            "images": len(state.history) * epoch_size + int(images),
            "seconds": round(time.monotonic() - start, 2),
            "learning_rate": train_step.learning_rate,
            **{f"train_{name}": total / images for name, total in state.sums.items()},
            **({f"validation_{name}": value for name, value in validated.items()} if validation else {}),
        }
        state.history, state.batch, state.sums = [*state.history, metrics], 0, {}
        progress = max(state.progress, budget.progress(state.step), float(is_target_reached(validated)))
        (state.progress,) = context.all_max(progress)
        checkpoints.log(metrics)
        display.epoch(metrics, is_last=state.progress >= 1)
        if warning and (state.progress >= 1 or (state.progress >= _WARNING_PROGRESS and not has_warned)):
            display.warn(warning)
            has_warned = True


class _Sums:
    """Running sums of the training metrics, which stay on the device until they are flushed."""

    def __init__(self, context: DistributedContext) -> None:
        self.context, self.sums, self.images = context, dict[str, Tensor](), 0

    def add(self, sums: dict[str, Tensor], images: int) -> None:
        self.sums = {name: self.sums.get(name, 0) + total.float() for name, total in sums.items()}
        self.images += images

    def flush_to(self, state: TrainerState) -> dict[str, float]:
        """Add all processes' sums to the epoch's, and return the means since the last flush."""
        totals: Counter[str] = Counter()
        for theirs in self.context.all_gather({name: total.item() for name, total in self.sums.items()}):
            totals.update(theirs)
        for name, total in {**totals, "images": self.images}.items():
            state.sums[name] = state.sums.get(name, 0) + total
        means = {name: total / self.images for name, total in totals.items()}
        self.sums, self.images = {}, 0
        return means
