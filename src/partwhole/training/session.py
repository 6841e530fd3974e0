"""From data and options to a finished run folder."""

import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from partwhole.data import hold_out, open_data
from partwhole.data.augment import Augmentation
from partwhole.data.ground import common_ground
from partwhole.errors import InputError
from partwhole.models import build_model, model_class
from partwhole.models.base import Model, Recipe, validated
from partwhole.training import run_folder
from partwhole.training.budget import Budget, StepBudget, TimeBudget
from partwhole.training.devices import choose_device, has_bfloat16
from partwhole.training.display import Display
from partwhole.training.loop import all_finite, fit
from partwhole.training.options import Options
from partwhole.training.run_pictures import draw_run

_CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model = field(repr=False)  # in evaluation mode
    history: list[dict[str, Any]] = field(repr=False)  # the rows of metrics.jsonl


def train(
    data: str | Path,
    *,
    model: str = "compact",
    out: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    augment: bool = True,
    validation: float = 0.05,
    model_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "float32",
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Train a model on the training split of `data`, and leave a run folder. The test split is never read.

    The options are those of `partwhole train`. What is left as None comes from the model's recipe.
    """
    started = time.monotonic()
    given: dict[str, object] = {"epochs": epochs, "minutes": minutes, "seed": seed, "batch_size": batch_size}
    given |= {"learning_rate": learning_rate, "validation": validation, "precision": precision}
    options = validated(Options, given, "the training options")
    if epochs is not None and minutes is not None:
        raise InputError("Both epochs and minutes are set; give only one of them.")
    recipe = _adjusted(model_class(model).recipe, options, augment)
    chosen_device = choose_device(device)
    if precision == "bfloat16" and not has_bfloat16(chosen_device):
        raise InputError(f"This {chosen_device} has no bfloat16 instructions, so it would be slower; use float32.")
    folder = _unused_folder(f"{Path(data).resolve().name}-{model}") if out is None else Path(out).expanduser()
    run_folder.require_free(folder, overwrite)

    found = open_data(data, ("train",))
    assert found.train is not None
    rest, held = hold_out(found.train, options.validation, options.seed) if options.validation else (found.train, None)

    # Every random number is drawn on the CPU, and the caller gets their own stream back afterwards.
    with torch.random.fork_rng(devices=[]), Display(quiet) as display:
        torch.default_generator.manual_seed(options.seed)
        network = build_model(model, found.image_shape, len(found.classes), model_options or {}).to(chosen_device)
        network.classes, network.ground = found.classes, common_ground(rest.images)
        training = run_folder.Training(
            data=found.source,
            epochs=None if options.minutes else recipe.epochs,
            minutes=options.minutes,
            validation=options.validation,
            precision=precision,
            recipe=recipe,
        )
        config = run_folder.RunConfig.of(network, seed=options.seed, training=training)
        run_folder.make_folder(folder)
        display.say(
            f"{found.source}: {len(rest):,} images to train on and {len(held or ()):,} to validate, "
            f"{'×'.join(map(str, found.image_shape))}, {len(found.classes)} classes\n"
            f"{model}: {sum(p.numel() for p in network.parameters()):,} parameters, on {chosen_device}, into {folder}"
        )

        budget: Budget = StepBudget(recipe.epochs * math.ceil(len(rest) / recipe.batch_size))
        if options.minutes:
            seconds = 60 * options.minutes
            budget = TimeBudget(started + seconds, seconds, len(held or ()) / recipe.batch_size)
        epochs_run = fit(
            network, rest, held, recipe, budget, seed=options.seed, bfloat16=precision == "bfloat16", display=display
        )
        history = _record(epochs_run, folder, config, network, display)

    draw_run(folder, network.eval(), held or rest, history)
    return Run(folder, network, history)


def _record(
    epochs: Iterator[dict[str, Any]], folder: Path, config: run_folder.RunConfig, model: Model, display: Display
) -> list[dict[str, Any]]:
    """Run the epochs, and keep the folder up to date however they end."""
    history: list[dict[str, Any]] = []
    saved = time.monotonic()
    try:
        for metrics in epochs:
            display.epoch(metrics)
            history.append(metrics)
            if time.monotonic() - saved >= _CHECKPOINT_SECONDS:
                run_folder.write_run(folder, config, model, history)
                saved = time.monotonic()
    finally:
        if all_finite(model.state_dict()):  # only an interrupt can leave them otherwise
            run_folder.write_run(folder, config, model, history)
            display.say(f"Saved the run in {folder}")
    return history


def _adjusted(recipe: Recipe, options: Options, augment: bool) -> Recipe:
    learning_rate = options.learning_rate or recipe.learning_rate
    return dataclasses.replace(
        recipe,
        epochs=options.epochs or recipe.epochs,
        batch_size=options.batch_size or recipe.batch_size,
        learning_rate=learning_rate,
        muon_rate=recipe.muon_rate * learning_rate / recipe.learning_rate,
        augmentation=recipe.augmentation if augment else Augmentation(),
    )


def _unused_folder(name: str) -> Path:
    return Path("runs", run_folder.unused_name(name, lambda candidate: Path("runs", candidate).exists()))
