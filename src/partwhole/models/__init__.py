"""The architectures, their registry, and the factory that builds one by name."""

import dataclasses
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import torch

from partwhole.aliases import with_current_names
from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models.abilities import Classification, ParsesPhotographs, Settles
from partwhole.models.base import Model, ModelConfig
from partwhole.models.capsnet import CapsNet
from partwhole.models.classifier import Classifier, ClassifierConfig
from partwhole.models.cnn import Cnn, Stn
from partwhole.models.compact import Compact
from partwhole.models.glimpse import Glimpse
from partwhole.models.glom import Glom
from partwhole.models.inspector import Inspector
from partwhole.models.matrix import Matrix
from partwhole.models.photo_glom import PhotoGlom
from partwhole.models.pose import Pose
from partwhole.models.pretrained import Pretrained
from partwhole.models.recipes import Recipe
from partwhole.models.transforming import TransformingAutoencoder
from partwhole.runtime.display import warn
from partwhole.runtime.randomness import seeded

__all__ = ["CapsNet", "Classification", "Classifier", "ClassifierConfig", "Compact", "Glom", "Matrix", "Recipe"]

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        *(Compact, CapsNet, Pretrained, Matrix, TransformingAutoencoder, Glom, PhotoGlom, Pose, Inspector),
        *(Cnn, Stn, Glimpse),
    )
}
_BUILT_IN = dict(MODELS)
ON_BACKBONE: dict[type[Model], type[Model]] = {Compact: Pretrained, Glom: PhotoGlom}  # what `--backbone` trains instead
MAX_PARAMETERS = 2_000_000_000

M = TypeVar("M", bound=type[Model])


def register_model(model: M) -> M:
    """Make a subclass of `Model` available by its `name` to `train`, `create_model` and `load`. Also a decorator."""
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise TypeError(f"Expected a subclass of partwhole.Model, but received a {type(model).__name__}.")
    if not isinstance(vars(model).get("name"), str):
        raise ValueError(f'{model.__name__} needs a name of its own, as in name = "{model.__name__.lower()}".')
    if _BUILT_IN.get(model.name, model) is not model:
        raise ValueError(f"The model {model.name!r} is built in; choose another name.")
    MODELS[model.name] = model
    return model


def register_instance(model: Model) -> None:
    """Before a model is stored: register its class if that has a name, and check that `load` could rebuild it."""
    own = type(model)
    if ("name" in vars(own) and own.name not in _BUILT_IN) or not hasattr(own, "name"):
        register_model(own)
    advice = "subclass it with a name of its own, and make the change in the constructor"
    if model.trainable_module is model:  # a frozen backbone would have to be read again
        with torch.device("meta"), seeded(0):
            rebuilt = model_from(model.name, dataclasses.asdict(model.config), f"the {model.name} model")
        if difference := shape_difference(model, rebuilt):
            raise InputError(
                f"This model's config does not describe it ({difference}), so it would not load; {advice}."
            )
    if (loaded := model_class(model.name)) is not own:
        warn(f"{own.__name__} has no name of its own, so the run will load as a plain {loaded.__name__}; give it one.")


def model_class(name: str) -> type[Model]:
    """A run stores only a model's name. Loading imports nothing for it but an installed package's entry point."""
    if name not in MODELS:
        for entry_point in metadata.entry_points(group="partwhole.models", name=name):
            register_model(entry_point.load())
    if name not in MODELS:
        raise InputError(f"There is no model {name!r}; choose one of {', '.join(MODELS)}, or register yours first.")
    return MODELS[name]


def require_steps(model: Model, steps: int | None) -> None:
    """Refuse a number of settling steps for a model that does not settle."""
    if steps is not None and not isinstance(model, Settles | ParsesPhotographs):
        able = ", ".join(name for name, other in MODELS.items() if issubclass(other, Settles | ParsesPhotographs))
        raise InputError(f"The {model.name} model does not settle; use a run of one that does: {able}.")


def shape_difference(first: Model, second: Model) -> str | None:
    """A description of a trainable tensor that the models do not both have in one shape, if there is one."""
    both = [
        {name: tuple(t.shape) for name, t in each.trainable_module.state_dict().items()} for each in (first, second)
    ]
    for name in sorted(both[0].keys() | both[1].keys()):
        if (one := both[0].get(name, "absent")) != (other := both[1].get(name, "absent")):
            return f"{name} is {one}, against {other}"
    return None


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
        # A subclass may override its base's default under the field's alias.
        defaults = with_current_names(chosen.config_class, chosen.default_config(config, profile), strict=False)
        fields = fixed | defaults | with_current_names(chosen.config_class, options)
        config = validated(chosen.config_class, fields, f"the {name} model")
    return model_from(name, dataclasses.asdict(config), f"the {name} model")


def model_from(name: str, fields: Mapping[str, Any], owner: str, folder: Path | None = None) -> Model:
    """A model with new weights from a complete config, and with any frozen part from the run in `folder`."""
    kind = model_class(name)
    config = validated(kind.config_class, fields, owner)

    def built() -> Model:
        return kind(config) if folder is None else kind.from_folder(config, folder)

    with torch.device("meta"):  # to refuse a huge model before it is allocated
        skeleton = built()
    if (size := sum(parameter.numel() for parameter in skeleton.trainable_module.parameters())) > MAX_PARAMETERS:
        raise InputError(
            f"By {owner} there would be {size:,} parameters, over the limit of {MAX_PARAMETERS:,}; "
            "use smaller images, or fewer classes or capsules."
        )
    return skeleton if torch.get_default_device().type == "meta" else built()
