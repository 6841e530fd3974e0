"""A new model that starts from a stored one's weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.data.fingerprints import History
from partwhole.data.profile import Profile
from partwhole.data.readers.labels import class_key
from partwhole.data.readers.pixel_range import PixelRange
from partwhole.data.transforms.preprocessing import Preprocessing, Shape
from partwhole.errors import InputError
from partwhole.models import model_from
from partwhole.models.base import Model, ModelConfig
from partwhole.runtime.display import Display
from partwhole.storage import run_folder

RATE_SHARE = 0.3  # of the recipe's learning rate
_MOST_DARKENING = 17  # 12 bits read as 16 are a dim exposure, and 8 bits read as 16 are other units
_OF_THE_DATA = {"ground", "tolerance", "objects", "apart"}  # fields that describe the images, and fit no weights


@dataclasses.dataclass(frozen=True)
class Source:
    """What the run to start from knows of its images."""

    name: str
    data: str  # that it trained on, if that is recorded
    shape: Shape
    preprocessing: Preprocessing
    history: History

    @classmethod
    def read(cls, run: str) -> "Source":
        config = run_folder.read_config(run)
        data, shape = config.training.data if config.training else "", tuple(config.model_config["image_shape"])
        return cls(run, data, shape, config.preprocessing, run_folder.read_history(run))


def inherited_options(run: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored model's kind and input, under the options that were `given`."""
    source = run_folder.read_model(run)
    if given.get("model", source.name) != source.name or "backbone" in given:
        raise InputError(f"{run} is a {source.name} model, and stays one; leave out the model and the backbone.")
    channels, *size = source.config.image_shape
    return {"model": source.name, "size": size, "channels": channels, "resize": source.preprocessing.resize, **given}


def pixel_range(source: Source, found: PixelRange | None, display: Display) -> PixelRange | None:
    """The source's range if the new images fit it, so that one value has one brightness in both runs."""
    known = source.preprocessing.range
    if not known or not found or 1 in (known.white, found.white):  # 8-bit and scaled images have no units to share
        return found
    if known.black <= found.black and found.white <= known.white <= _MOST_DARKENING * found.white:
        return dataclasses.replace(known, fractional=known.fractional or found.fractional)
    display.warn(
        f"{source.name} learned on values from {known}, and these images are read as {found}, so equal values differ "
        "in brightness; rescale them if they are in the same units."
    )
    return found


def started_from(
    run: str, profile: Profile, classes: Sequence[str], changes: Mapping[str, Any], display: Display
) -> Model:
    """A class that both have keeps its own weights. Those of a new class, or of another shape, start afresh."""
    source, folder = run_folder.load(run), run_folder.locate(run)
    # A backbone's mean and std are its own, whatever the data's channels.
    is_renormalised = profile.image_shape[0] != source.config.image_shape[0] and source.learner is source
    stale = _OF_THE_DATA | ({"mean", "std"} if is_renormalised else set())
    base = ModelConfig(image_shape=profile.image_shape, num_classes=len(classes))
    fields = {key: value for key, value in dataclasses.asdict(source.config).items() if key not in stale}
    fields |= {key: value for key, value in source.suited(base, profile).items() if key in stale}
    fields["image_shape"] = profile.image_shape
    if len(classes) != len(source.classes):
        fields.pop("weight_scale", None)  # which follows the number of classes
    fields |= changes
    model = model_from(source.name, fields | {"num_classes": len(classes)}, f"the {source.name} model", folder)
    with torch.device("meta"):  # shows which axes count the classes
        wider = model_from(source.name, fields | {"num_classes": len(classes) + 1}, "the model", folder)

    known = {class_key(name): place for place, name in enumerate(source.classes)}
    places = {new: known[class_key(name)] for new, name in enumerate(classes) if class_key(name) in known}
    old, grown, fresh = source.learner.state_dict(), wider.learner.state_dict(), []
    for name, tensor in model.learner.state_dict().items():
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
        display.warn(f"{len(set(fresh))} tensors, such as {fresh[0]}, have no like in {run}, and start afresh.")
    display.say(
        f"Starting from {run}" + (f", which knows {len(places)} of the {len(classes)} classes." if classes else ".")
    )
    return model


def _by_class(tensor: Tensor, axis: int, classes: int) -> Tensor:
    return tensor.unflatten(axis, (classes, -1)).movedim(axis, 0)
