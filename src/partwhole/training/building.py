"""Building the model to train and its recipe: a new one, a fine-tuned one, a resumed one or the user's instance."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models import (
    MODELS,
    ON_BACKBONE,
    build_model,
    model_class,
    model_from,
    register_instance,
    register_model,
)
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.options import Options
from partwhole.runtime.display import Display
from partwhole.tasks import task_of
from partwhole.training import fine_tuning
from partwhole.training.checkpoint import Checkpoint
from partwhole.training.preparation import PreparedData

_BUILDING_OPTIONS = ("backbone", "masks", "model_options", "routing", "start_from")


def resolve_model_argument(given: Mapping[str, Any]) -> tuple[Model | None, dict[str, Any]]:
    """The instance that was passed as `model`, if any, and the options with a model's name in its place."""
    model = given.get("model", "")
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if isinstance(model, type) and issubclass(model, Model):
        return None, {**given, "model": register_model(model).name if model not in MODELS.values() else model.name}
    if not isinstance(model, Model):
        if isinstance(model, torch.nn.Module | type):
            name = getattr(model, "__name__", type(model).__name__)
            raise InputError(
                f"A {name} has no loss or config for train to use; subclass partwhole.Model, or start from "
                "partwhole.create_model."
            )
        return None, dict(given)
    if model._is_frozen:
        raise InputError("A frozen model cannot be trained; train the original, and freeze it again afterwards.")
    if clashing := [name for name in _BUILDING_OPTIONS if given.get(name)]:
        raise InputError(f"{clashing[0]} says how to build a model, and this one is built already; leave it out.")
    register_instance(model)
    channels, *size = model.config.image_shape
    return model, {"size": size, "channels": channels, **given, "model": model.name}


def chosen_class(options: Options) -> type[Model]:
    """The class of the model that the options name, once they are known to apply to it."""
    chosen = model_class(options.model)
    if options.backbone is not None:
        chosen = ON_BACKBONE.get(chosen, chosen)
    fields = {field.name for field in dataclasses.fields(chosen.config_class)}
    if options.backbone is not None and "backbone" not in fields:
        raise InputError(f"The {chosen.name} model has a stem of its own; leave out the model or the backbone.")
    if options.masks is not None and "masks" not in fields:
        raise InputError(f"The {chosen.name} model does not learn from masks; glom with a backbone does.")
    if options.routing and options.model_options.get("routing", options.routing) != options.routing:
        raise InputError("The routing rule is set twice, in two ways; give only one of them.")
    if "routing" in options.config_fields() and "routing" not in fields:
        raise InputError(f"The {chosen.name} model has no routing rule to choose; compact and capsnet do.")
    if options.until and not task_of(chosen).until_metric:
        raise InputError(f"The {chosen.name} model has no accuracy to reach; give epochs or minutes.")
    return chosen


def build(
    options: Options,
    prepared: PreparedData,
    instance: Model | None,
    resumed: Checkpoint | None,
    folder: Path,
    display: Display,
) -> tuple[Model, Recipe]:
    """The model, set up for the data, and its recipe. A resumed model's weights are loaded later."""
    name, fields = chosen_class(options).name, options.config_fields()
    profile, classes = prepared.profile, prepared.dataset.classes
    if instance is not None:
        model = _checked(instance, prepared, resumed is not None, display)
    elif resumed and resumed.state.step:
        model = model_from(name, resumed.config.model_config, str(folder), folder)
    elif options.start_from:
        model = fine_tuning.started_from(options.start_from, profile, classes, fields, display)
    else:
        model = build_model(name, profile.image_shape, len(classes), fields, profile)
    if len(classes) == model.config.num_classes:  # an instance that ignores labels may have another number
        model.classes = classes
    model.preprocessing = prepared.preprocessing
    model.multi_label = model.trainable_module.multi_label = profile.multi_label
    model.task_state = dict(resumed.config.task_state) if resumed else {}
    model.setup(prepared.train, display.warn)

    recipe = _overridden(model.recipe(profile), options)
    if resumed and resumed.config.training:
        recipe = resumed.config.training.recipe
    if not model.supports_augmentation and recipe.augmentation != Augmentation():
        raise InputError(f"The {name} model's images cannot be augmented; leave the augmentation out.")
    if options.until and not (prepared.validation or task_of(model).generates_validation):
        raise InputError("An accuracy to reach needs validation images; hold some out, or give epochs or minutes.")
    model.get_batch(prepared.train, torch.arange(1))  # raises for unsuitable data, before anything is written
    return model, recipe


def _overridden(recipe: Recipe, options: Options) -> Recipe:
    given = {name: getattr(options, name) for name in ("epochs", "batch_size", "schedule", "weight_decay", "balance")}
    factor = fine_tuning.LEARNING_RATE_FACTOR if options.start_from else 1
    learning_rate = options.learning_rate or factor * recipe.learning_rate
    augmentation = (vars(recipe.augmentation) if options.augment else {}) | options.augmentation
    return dataclasses.replace(
        recipe,
        **{name: value for name, value in given.items() if value is not None},
        learning_rate=learning_rate,
        muon_learning_rate=recipe.muon_learning_rate * learning_rate / recipe.learning_rate,
        augmentation=validated(Augmentation, augmentation, "the augmentation"),
    )


def _checked(model: Model, prepared: PreparedData, is_resumed: bool, display: Display) -> Model:
    """The user's instance, if it fits the data."""
    config, shape, classes = model.config, prepared.profile.image_shape, prepared.dataset.classes
    if config.image_shape != shape:
        raise InputError(f"The model takes images of {config.image_shape}, not {shape}; leave out size and channels.")
    if task_of(model).needs_labels and config.num_classes != len(classes):
        raise InputError(
            f"The model has {config.num_classes} classes and the data {len(classes)}; create it with "
            f"num_classes={len(classes)}."
        )
    if task_of(model).needs_labels and set(model.classes) == set(classes) and model.classes != classes:
        raise InputError("The model has the data's classes in another order; save it, and fine-tune with start_from.")
    if prepared.validation and not is_resumed and (model.task_state or model.preprocessing != Preprocessing()):
        display.warn(
            "This model has been trained before, perhaps on the validation images, which would flatter the score; "
            "give its run as start_from to validate on images that it never saw."
        )
    return model
