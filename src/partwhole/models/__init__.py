"""The architectures, and the factory that builds one by name."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models.abilities import VERBS
from partwhole.models.base import Model, ModelConfig
from partwhole.models.capsnet import CapsNet
from partwhole.models.cnn import Cnn, Stn
from partwhole.models.compact import Compact
from partwhole.models.glimpse import Glimpse
from partwhole.models.glom import Glom
from partwhole.models.matrix import Matrix
from partwhole.models.pretrained import Pretrained
from partwhole.models.transforming import TransformingAutoencoder

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (Compact, CapsNet, Pretrained, Matrix, TransformingAutoencoder, Glom, Cnn, Stn, Glimpse)
}
MAX_PARAMETERS = 2_000_000_000


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        raise InputError(f"There is no model {name!r}; choose one of {', '.join(MODELS)}.")
    return MODELS[name]


def require(model: Model, ability: type) -> None:
    """Refuse a model that lacks an ability, and name those that have it."""
    if not isinstance(model, ability):
        able = ", ".join(name for name, kind in MODELS.items() if issubclass(kind, ability))
        raise InputError(f"The {model.name} model does not {VERBS[ability]}; use a run of one that does: {able}.")


def create_model(
    name: str = "compact", *, image_shape: Sequence[int] = (1, 28, 28), num_classes: int = 10, **options: Any
) -> Model:
    """A model with new weights, for images of (channels, height, width). `options` set its config's fields."""
    return build_model(name, image_shape, num_classes, options)


def build_model(
    name: str, image_shape: Sequence[int], num_classes: int, options: Mapping[str, Any], profile: Profile | None = None
) -> Model:
    chosen, fixed = model_class(name), {"image_shape": image_shape, "num_classes": num_classes}
    if clashing := sorted(fixed.keys() & options.keys()):
        raise InputError(f"{clashing[0]} comes from the data, and cannot be set; leave it out.")
    config = validated(ModelConfig, fixed, f"the {name} model")
    for _ in range(2):
        config = validated(
            chosen.config_class, fixed | chosen.suited(config, profile) | dict(options), f"the {name} model"
        )
    return model_from(name, dataclasses.asdict(config), f"the {name} model")


def model_from(name: str, fields: Mapping[str, Any], owner: str, folder: Path | None = None) -> Model:
    """New weights for a whole config, with what is frozen from a run's `folder`. It is sized before it is allocated."""
    kind = model_class(name)
    config = validated(kind.config_class, fields, owner)

    def built() -> Model:
        return kind(config) if folder is None else kind.restored(config, folder)

    with torch.device("meta"):
        sketch = built()
    if (size := sum(parameter.numel() for parameter in sketch.learner.parameters())) > MAX_PARAMETERS:
        raise InputError(
            f"By {owner} there would be {size:,} parameters, over the limit of {MAX_PARAMETERS:,}; "
            "use smaller images, or fewer classes or capsules."
        )
    return sketch if torch.get_default_device().type == "meta" else built()
