"""Checking that a run resumes with the options and the data that it began with, and restoring its state."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from partwhole.aliases import with_current_names
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models import model_class
from partwhole.models.base import Model
from partwhole.options import Options
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.storage import run_folder
from partwhole.storage.run_config import RunConfig
from partwhole.tasks import task_of
from partwhole.training.checkpoint import Checkpoint, TrainerState
from partwhole.training.preparation import PreparedData
from partwhole.training.train_step import TrainStep


def resumed_options(options: Options, given: Mapping[str, Any], config: RunConfig, folder: Path) -> Options:
    """The options that the run began with. Any that were `given` again must be the same."""
    assert config.training is not None
    began = validated(Options, config.training.options, str(folder))
    then, now = began.persistent(), options.persistent()
    for table in (then, now):  # either may use a field's alias
        table["model_options"] = with_current_names(model_class(config.model).config_class, table["model_options"])
    if given.get("model") == config.model:  # the options may have named it by its backbone
        now["model"] = then["model"]
    if changed := [name for name in now if given.get(name) not in (None, (), [], {}) and now[name] != then[name]]:
        name = changed[0]
        was = "not set" if then[name] in (None, [], {}) else json.dumps(then[name])
        raise InputError(
            f"{name} is {json.dumps(now[name])} now, and was {was} when {folder} began; leave it out to resume, or "
            f"train a new run with --from {folder}."
        )
    return replace(options, **{name: getattr(began, name) for name in then})


def check_same_model(instance: Model | None, config: RunConfig, folder: Path) -> None:
    if instance is None:
        return
    stored = validated(instance.config_class, config.model_config, str(folder))
    # `setup` may replace the config, but only an instance that has been set up before has those values.
    is_comparable = type(instance).setup is Model.setup
    for name, value in vars(instance.config).items() if is_comparable else ():
        if value != getattr(stored, name):
            raise InputError(
                f"The model's {name} is {value!r}, and was {getattr(stored, name)!r} when {folder} began; create it "
                "as before to resume."
            )


def check_same_data(
    prepared: PreparedData, resumed: Checkpoint | None, folder: Path, context: DistributedContext
) -> None:
    """All processes must have read the same images, and those of the run that they resume."""
    if len(set(context.all_gather((prepared.digest, prepared.validation_digest)))) > 1:
        raise InputError("The processes have read different images; give each machine the same data.")
    if resumed is None:
        return
    config = resumed.config
    assert config.training is not None
    training, classes, images = config.training, prepared.dataset.classes, len(prepared.dataset.train or ())
    if task_of(model_class(config.model)).needs_labels and (odd := sorted(set(classes) ^ set(config.classes))):
        difference = f"{'has the new' if odd[0] in classes else 'lacks the'} class {odd[0]!r}"
    elif images != training.images:
        difference = f"has {images:,} training images, and had {training.images:,}"
    elif prepared.digest != training.digest:
        difference = "has as many training images, but their pixels, labels or order differ"
    elif training.validation_digest not in ("", prepared.validation_digest):
        difference = "has the same training images, but the pixels, labels or order of its validation images differ"
    else:
        return
    raise InputError(
        f"The data {difference}, against {training.data or 'that'} with which {folder} began; give the same data to "
        f"resume, or train a new run with --from {folder}."
    )


def restore(train_step: TrainStep, resumed: Checkpoint | None, display: Display) -> TrainerState:
    """Load the checkpoint's weights and optimiser states, and return how far the run had come."""
    if resumed is None or resumed.state_dict is None or not resumed.state.step:
        display.say("Starting at step 0.")
        return TrainerState()
    train_step.load_state_dict(resumed.state_dict)
    display.say(f"Resuming at step {resumed.state.step:,}, {resumed.state.progress:.0%} of the way.")
    return resumed.state


def finished_model(folder: Path, instance: Model | None, context: DistributedContext) -> Model:
    """The model of a finished run. If the user passed an instance, that gets its weights and attributes."""
    stored = context.run_on_main(lambda: run_folder.load(folder))
    if instance is None:
        return stored
    instance.load_state_dict(stored.state_dict())
    for name in ("classes", "multi_label", "preprocessing", "task_state"):
        setattr(instance, name, getattr(stored, name))
    instance.trainable_module.multi_label = stored.multi_label
    return instance.eval()
