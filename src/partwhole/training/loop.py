"""The training loop."""

import math
import time
from collections import Counter

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.evaluation.tasks import task_of
from partwhole.runtime.display import Display
from partwhole.runtime.randomness import derived
from partwhole.runtime.team import Team
from partwhole.training.budget import Budget
from partwhole.training.checkpoint import Position
from partwhole.training.guard import Guard, all_finite
from partwhole.training.keeper import Keeper
from partwhole.training.sampling import balanced_repeats, shuffled_batches
from partwhole.training.stepper import Stepper

_LOOK_STEPS = 20  # between readings of the loss, each of which makes a GPU wait
_TARGET_STEPS = 50  # between validations, when there is an accuracy to reach
_PATIENCE = 0.3  # of a run, before a model is expected to make sense


def fit(
    stepper: Stepper,
    train: Split,
    validation: Split | None,
    budget: Budget,
    at: Position,
    keeper: Keeper,
    display: Display,
) -> None:
    """Train from `at`, which moves along, until the budget is spent. The last epoch may be a partial one.

    If the loss stops being finite, the model goes back to weights whose loss was, and `DivergedError` is raised.
    """
    model, recipe, options, team = stepper.model, stepper.recipe, stepper.options, stepper.team
    repeats, guard, tally = balanced_repeats(train, recipe.balance), Guard(model, at.step), _Tally(team)
    start, doubted = time.monotonic() - at.seconds, False
    model.train()

    def look() -> None:
        if means := tally.add_to(at):
            guard.check(means["loss"], at.step)
            display.scores(means["loss"], means.get("accuracy"))
        at.seconds = time.monotonic() - start

    def validate(split: Split) -> tuple[dict[str, float], str | None]:
        team.align_statistics(model)
        return task_of(model).measure(model, split, team)

    while at.progress < 1:
        order = torch.Generator().manual_seed(derived(options.seed, len(at.history)))
        batches = shuffled_batches(repeats, recipe.batch_size, order)
        while at.batch < len(batches) and at.progress < 1:
            if is_looked_at := at.step % _LOOK_STEPS == 0:
                guard.propose(at.step)
            tally.add(stepper(train, batches[at.batch], at.step, at.progress), len(batches[at.batch]))
            at.step, at.batch = at.step + 1, at.batch + 1

            at.progress, is_due, signal = team.highest(budget.progress(at.step), keeper.is_due(), keeper.signal)
            if options.until and validation and at.step % _TARGET_STEPS == 0:
                at.progress = max(at.progress, float(validate(validation)[0]["accuracy"] >= options.until))
            if is_looked_at or is_due or signal:
                look()
            if (is_due or signal) and at.progress < 1:
                guard.check(team.highest(0 if all_finite(model.state_dict()) else math.inf)[0], at.step)
                keeper.checkpoint(stepper, at, int(signal))
            display.step(len(at.history) + 1, at.progress)

        look()
        # No later step may come to check the last update, so the last batch does without a validation split.
        checked, doubt = validate(validation or train.take(batches[at.batch - 1]))
        guard.check(checked["loss"] if all_finite(model.state_dict()) else math.inf, at.step)
        seen = at.sums.pop("images")
        metrics = {
            "epoch": round(len(at.history) + seen / len(train), 3),
            "step": at.step,
            "images": len(at.history) * len(train) + int(seen),
            "seconds": round(time.monotonic() - start, 2),
            "learning_rate": stepper.learning_rate,
            **{f"train_{name}": total / seen for name, total in at.sums.items()},
            **({f"validation_{name}": value for name, value in checked.items()} if validation else {}),
        }
        at.history, at.batch, at.sums = [*at.history, metrics], 0, {}
        is_reached = options.until is not None and metrics["validation_accuracy"] >= options.until
        (at.progress,) = team.highest(max(at.progress, budget.progress(at.step), float(is_reached)))
        keeper.log(metrics)
        display.epoch(metrics, is_last=at.progress >= 1)
        if doubt and (at.progress >= 1 or (at.progress >= _PATIENCE and not doubted)):
            display.warn(doubt)
            doubted = True


class _Tally:
    """Sums that stay on the device until they are read."""

    def __init__(self, team: Team) -> None:
        self.team, self.sums, self.images = team, dict[str, Tensor](), 0

    def add(self, sums: dict[str, Tensor], images: int) -> None:
        self.sums = {name: self.sums.get(name, 0) + total.float() for name, total in sums.items()}
        self.images += images

    def add_to(self, at: Position) -> dict[str, float]:
        """Gives the means over all processes since the last reading."""
        totals: Counter[str] = Counter()
        for theirs in self.team.gathered({name: total.item() for name, total in self.sums.items()}):
            totals.update(theirs)
        for name, total in {**totals, "images": self.images}.items():
            at.sums[name] = at.sums.get(name, 0) + total
        means = {name: total / self.images for name, total in totals.items()}
        self.sums, self.images = {}, 0
        return means
