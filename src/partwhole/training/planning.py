"""From options and data to a model and its recipe: a new one, or the one that a checkpoint holds."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from partwhole.data.transforms.augment import Augmentation
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models import build_model, model_class, model_from
from partwhole.models.base import Model
from partwhole.models.pretrained import Pretrained
from partwhole.models.recipes import Recipe
from partwhole.runtime.display import Display
from partwhole.storage.run_config import RunConfig
from partwhole.training import fine_tuning
from partwhole.training.checkpoint import Checkpoint
from partwhole.training.intake import Intake
from partwhole.training.options import Options


def model_and_fields(options: Options) -> tuple[str, dict[str, Any]]:
    kind = model_class(options.model)
    fields = options.model_options | ({"routing": options.routing} if options.routing else {})
    if options.routing and options.model_options.get("routing", options.routing) != options.routing:
        raise InputError("The routing rule is set twice, in two ways; give only one of them.")
    if "routing" in fields and not hasattr(kind.config_class, "routing"):
        raise InputError(f"The {options.model} model has no routing rule to choose; compact and capsnet do.")
    if options.until and not kind.needs_labels:
        raise InputError(f"The {options.model} model has no accuracy to reach; give epochs or minutes.")
    if options.backbone is None:
        return options.model, fields
    if options.model not in (Options.model, Pretrained.name):
        raise InputError(f"The {options.model} model has a stem of its own; leave out the model or the backbone.")
    return Pretrained.name, {**fields, "backbone": options.backbone}


def planned(
    options: Options, intake: Intake, stored: Checkpoint | None, folder: Path, display: Display
) -> tuple[Model, Recipe]:
    (name, fields), profile, classes = model_and_fields(options), intake.profile, intake.found.classes
    if stored and stored.at.step:
        model = model_from(name, stored.config.model_config, str(folder), folder)
    elif options.start_from:
        model = fine_tuning.started_from(options.start_from, profile, classes, fields, display)
    else:
        model = build_model(name, profile.image_shape, len(classes), fields, profile)
    model.classes, model.preprocessing = classes, intake.preprocessing
    model.multi_label = model.learner.multi_label = profile.multi_label

    recipe = options.applied_to(model.recipe(profile), fine_tuning.RATE_SHARE if options.start_from else 1)
    if stored and stored.config.training:
        recipe = stored.config.training.recipe
    if not model.augments and recipe.augmentation != Augmentation():
        raise InputError(f"The {name} model's images cannot be augmented; leave the augmentation out.")
    if options.until and not intake.validation:
        raise InputError("An accuracy to reach needs validation images; hold some out, or give epochs or minutes.")
    model.lesson(intake.train, torch.arange(1))  # refuses unfit data before anything is written
    return model, recipe


def resumed_options(options: Options, given: Mapping[str, Any], config: RunConfig, folder: Path) -> Options:
    """Those that the run began with. Any that were `given` again must be the same."""
    assert config.training is not None
    began = validated(Options, config.training.options, str(folder))
    then, now = began.decisive(), options.decisive()
    if changed := [name for name in now if given.get(name) not in (None, (), [], {}) and now[name] != then[name]]:
        name = changed[0]
        was = "not set" if then[name] in (None, [], {}) else json.dumps(then[name])
        raise InputError(
            f"{name} is {json.dumps(now[name])} now, and was {was} when {folder} began; leave it out to resume, or "
            f"train a new run with --from {folder}."
        )
    return replace(options, **{name: getattr(began, name) for name in then})


def check_same_data(config: RunConfig, intake: Intake, folder: Path) -> None:
    assert config.training is not None
    training, classes, images = config.training, intake.found.classes, len(intake.found.train or ())
    if odd := sorted(set(classes) ^ set(config.classes)):
        difference = f"{'has the new' if odd[0] in classes else 'lacks the'} class {odd[0]!r}"
    elif images != training.images:
        difference = f"has {images:,} training images, and had {training.images:,}"
    elif intake.digest != training.digest:
        difference = "has as many training images, but their pixels, labels or order differ"
    elif training.validation_digest not in ("", intake.validation_digest):
        difference = "has the same training images, but the pixels, labels or order of its validation images differ"
    else:
        return
    raise InputError(
        f"The data {difference}, against {training.data or 'that'} with which {folder} began; give the same data to "
        f"resume, or train a new run with --from {folder}."
    )
