"""Training a model that learns in one pass, with no gradient descent and so with no checkpoints."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from partwhole.errors import InputError
from partwhole.exporting.saving import write_run
from partwhole.models.abilities import FitsDirectly
from partwhole.models.base import Model
from partwhole.options import Options
from partwhole.runtime.display import Display
from partwhole.storage import replacement, run_folder
from partwhole.storage.run_config import RunConfig, Training
from partwhole.training.destination import Destination
from partwhole.training.illustration import draw_run
from partwhole.training.preparation import PreparedData

_FOR_DESCENT = ("epochs", "batch_size", "learning_rate", "weight_decay", "balance", "precision", "accumulate")
_FOR_DESCENT += ("schedule", "checkpoint_every", "tensorboard")  # type: ignore[assignment]


def check_options(name: str, options: Options, given: Mapping[str, Any], display: Display) -> None:
    if options.start_from:
        raise InputError(f"The {name} model cannot be fine-tuned; train a new one on the old and the new images.")
    if options.validation:
        raise InputError(f"The {name} model leaves out each image in turn, and holds out no others; set no validation.")
    if unused := [option for option in _FOR_DESCENT if given.get(option)]:
        display.warn(f"The {name} model learns in one pass, so {' and '.join(unused)} will have no effect.")


def fit(model: Model, prepared: PreparedData, display: Display) -> list[dict[str, Any]]:
    """The one row of metrics.jsonl."""
    assert isinstance(model, FitsDirectly)
    start = time.monotonic()
    metrics = model.eval().fit(prepared.train, display)
    model.eval()
    return [
        {"epoch": 1, "step": 0, "images": len(prepared.train), "seconds": round(time.monotonic() - start, 2), **metrics}
    ]


def save(
    model: Model,
    training: Training,
    seed: int,
    history: list[dict[str, Any]],
    prepared: PreparedData,
    destination: Destination,
) -> None:
    """The run appears whole, or not at all."""
    config = RunConfig.of(model, seed=seed, training=dataclasses.replace(training, finished=True))
    with replacement.staging(destination.out) as staged:
        run_folder.write_constants(staged, model, prepared.seen)
        write_run(staged, config, model, history)
        draw_run(staged, model, prepared.train, history)
        run_folder.replace_run(staged, destination.out)
