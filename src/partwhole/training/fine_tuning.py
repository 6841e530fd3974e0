"""A new model that starts from a stored one's weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.aliases import with_current_names
from partwhole.data.fingerprints import SeenImages
from partwhole.data.profile import Profile
from partwhole.data.readers.labels import class_key
from partwhole.data.readers.pixel_range import PixelRange
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.data.transforms.resize import Shape
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models import model_from
from partwhole.models.base import Model, ModelConfig
from partwhole.options import Options
from partwhole.runtime.display import Display
from partwhole.storage import run_folder

LEARNING_RATE_FACTOR = 0.3
_MAX_DARKENING = 17  # 12 bits read as 16 are a dim exposure, and 8 bits read as 16 are other units


@dataclasses.dataclass(frozen=True)
class ParentRun:
    """The run that is fine-tuned, and what it recorded about its images."""

    name: str
    data: str  # that it trained on, if that is recorded
    shape: Shape
    preprocessing: Preprocessing
    seen: SeenImages

    @classmethod
    def read(cls, run: str) -> "ParentRun":
        config = run_folder.read_config(run)
        data, shape = config.training.data if config.training else "", tuple(config.model_config["image_shape"])
        return cls(run, data, shape, config.preprocessing, run_folder.read_seen_images(run))


def inherited_options(run: str, given: Mapping[str, Any]) -> Options:
    """The options that were `given`, with the parent's model, input shape and resizing as defaults."""
    parent = run_folder.read_model(run)
    if given.get("model", parent.name) != parent.name or "backbone" in given:
        raise InputError(f"{run} is a {parent.name} model, and stays one; leave out the model and the backbone.")
    channels, *size = parent.config.image_shape
    inherited = {"model": parent.name, "size": size, "channels": channels, "resize": parent.preprocessing.resize}
    return validated(Options, {**inherited, **given}, "the training options")


def pixel_range(parent: ParentRun, found: PixelRange | None, display: Display) -> PixelRange | None:
    """The parent's range if the new images fit it, so that one value has one brightness in both runs."""
    known = parent.preprocessing.range
    if not known or not found or 1 in (known.max_value, found.max_value):  # 8-bit and scaled images have no units
        return found
    if known.min_value <= found.min_value and found.max_value <= known.max_value <= _MAX_DARKENING * found.max_value:
        return dataclasses.replace(known, fractional=known.fractional or found.fractional)
    display.warn(
        f"{parent.name} learned on values from {known}, and these images are read as {found}, so equal values differ "
        "in brightness; rescale them if they are in the same units."
    )
    return found


def warn_of_polarity(parent: ParentRun, preprocessing: Preprocessing, display: Display) -> None:
    then, now = parent.preprocessing.background, preprocessing.background
    if then and now and then != now:
        display.warn(
            f"These images have {now} backgrounds and {parent.name} learned on {then} ones, so less of what it "
            "learned carries over; invert them to keep more."
        )


def started_from(
    run: str, profile: Profile, classes: Sequence[str], changes: Mapping[str, Any], display: Display
) -> Model:
    """A model for the new data with the run's weights. Those of new classes or other shapes are reinitialised."""
    parent, folder = run_folder.load(run), run_folder.resolve_run(run)
    stale, base = parent.stale_fields(profile), ModelConfig(image_shape=profile.image_shape, num_classes=len(classes))
    fields = {key: value for key, value in dataclasses.asdict(parent.config).items() if key not in stale}
    fields |= {key: value for key, value in parent.default_config(base, profile).items() if key in stale}
    fields |= {"image_shape": profile.image_shape, **with_current_names(parent.config_class, changes)}
    model = model_from(parent.name, fields | {"num_classes": len(classes)}, f"the {parent.name} model", folder)
    with torch.device("meta"):  # with one more class, to find the axes that index classes
        wider = model_from(parent.name, fields | {"num_classes": len(classes) + 1}, "the model", folder)

    known = {class_key(name): place for place, name in enumerate(parent.classes)}
    places = {new: known[class_key(name)] for new, name in enumerate(classes) if class_key(name) in known}
    old, grown, fresh = parent.trainable_module.state_dict(), wider.trainable_module.state_dict(), []
    for name, tensor in model.trainable_module.state_dict().items():
        axes = [axis for axis, length in enumerate(tensor.shape) if grown[name].shape[axis] != length]
        if name not in old:
            pairs = [(tensor, torch.empty(0))]
        elif axes:
            own, theirs = _by_class(tensor, axes[0], len(classes)), _by_class(old[name], axes[0], len(known))
            pairs = [(own[new], theirs[place]) for new, place in places.items()]
        else:
            pairs = [(tensor, old[name])]
        for target, stored in pairs:
            if target.shape == stored.shape:
                target.copy_(stored)
            else:
                fresh.append(name)
    if fresh:
        display.warn(
            f"{len(set(fresh))} tensors, such as {fresh[0]}, have no counterpart in {run}, and are newly initialised."
        )
    display.say(
        f"Starting from {run}" + (f", which knows {len(places)} of the {len(classes)} classes." if classes else ".")
    )
    return model


def _by_class(tensor: Tensor, axis: int, classes: int) -> Tensor:
    return tensor.unflatten(axis, (classes, -1)).movedim(axis, 0)
