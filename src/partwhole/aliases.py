"""Names from earlier releases, which keep working. `ALIASES` maps each to the current one.

Aliases are permanent, so they raise no warning. Type checkers do not see them, which keeps them out of our own code.
"""

import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from partwhole.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

# By the name of a class that derives from `Aliased`, a function under `accepts_aliases`, or a module. A class's rows
# also apply to its subclasses. A module's rows give the current path within the package.
ALIASES: dict[str, dict[str, str]] = {
    "Model": {
        "augments": "supports_augmentation",
        "describe": "probe_features",
        "examine": "training_step",
        "learner": "trainable_module",
        "lesson": "get_batch",
        "mixes_on_cpu": "loss_takes_cpu_images",
        "most_pixels": "max_input_pixels",
        "read_stranger": "preprocess",
        "restored": "from_folder",
        "store_frozen": "save_frozen",
        "suited": "default_config",
    },
    "Classifier": {
        "appraise": "classify_with_error",
        "evidence": "saliency",
        "familiar": "ood_thresholds",
        "inspect": "activation_stats",
    },
    "CapsuleConfig": {"apart": "decoded_objects", "masking": "mask_ratio", "shared": "share_weights"},
    "StemConfig": {"pooled": "global_pool"},
    "PretrainedConfig": {"cells": "grid_size", "noise": "feature_noise"},
    "GlomConfig": {
        "chance": "same_source_prior",
        "far": "whole_radius",
        "ground": "background",
        "motion": "state_jitter",
        "near": "part_radius",
        "sampled": "max_columns",
        "sight": "receptive_radius",
        "tightening": "positive_pair_weight",
        "tolerance": "background_threshold",
        "traced_steps": "bptt_steps",
    },
    "Augmentation": {"flip": "vflip", "mirror": "hflip", "sharp": "skip_affine_prob"},
    "Recipe": {"muon_rate": "muon_learning_rate"},
    "Preprocessing": {"ground": "background", "read_stranger": "read_with_warning", "white": "max_value"},
    "Profile": {"blank": "uniform_background", "ground": "background", "most_labels": "max_labels"},
    "OodThresholds": {"least_score": "min_score", "most_error": "max_error"},
    "Training": {"rations": "subsample_fractions"},
    "em_routing": {"least_variance": "min_variance"},
    "hold_out": {"share": "fraction"},
    "partwhole.evaluation": {
        "Prediction": "tasks.classify.prediction.Prediction",
        "predict": "tasks.classify.prediction.predict",
    },
    "partwhole.models.abilities": {
        "Appraises": "models.abilities.ReportsReconstructionError",
        "Inspection": "models.abilities.ActivationStats",
        "Inspects": "models.abilities.ReportsActivations",
    },
    "partwhole.pictures": {
        "by_step": "drawing.charts.by_step",
        "charts": "drawing.charts.charts",
        "confusion": "tasks.classify.pictures.confusion",
        "curves": "drawing.curves.curves",
        "generative_fields": "tasks.transform.pictures.generative_fields",
        "image_rows": "drawing.sheets.image_rows",
        "island_sheet": "parsing.island_pictures.island_sheet",
        "mistakes": "tasks.classify.pictures.mistakes",
        "parse_tree": "parsing.tree_picture.parse_tree",
        "perturbations": "tasks.classify.pictures.perturbations",
        "plain": "drawing.sheets.plain",
        "pose_tracking": "tasks.transform.pictures.pose_tracking",
        "reconstructions": "tasks.classify.pictures.reconstructions",
        "settling": "parsing.island_pictures.settling",
    },
    "partwhole.storage": {
        "export": "exporting.onnx.export",
        "load": "storage.run_folder.load",
        "save": "exporting.saving.save",
    },
}

# Released attributes that have no current name, since they now belong to a task. They read as they did.
_CONSTANTS: dict[str, dict[str, object]] = {
    "Model": {"familiar": None, "needs_labels": False},
    "Classifier": {"needs_labels": True},
}


def aliases_of(cls: type) -> dict[str, str]:
    """The rows that apply to a class: its own and its bases'. A user's class with the name of one of ours has none."""
    ours = [base for base in cls.__mro__ if issubclass(base, Aliased) and base.__module__.startswith("partwhole.")]
    return {old: new for base in ours for old, new in ALIASES.get(base.__name__, {}).items()}


def with_current_names(cls: type, fields: Mapping[str, Any], *, strict: bool = True) -> dict[str, Any]:
    """`fields` of the dataclass `cls` with each alias replaced. Two values for one field are an error if `strict`."""
    return _renamed(aliases_of(cls), fields, InputError if strict else None)


def with_released_names(cls: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `with_current_names`, for exported files, whose keys never change."""
    return _renamed({new: old for old, new in aliases_of(cls).items()}, fields, InputError)


def _renamed(names: Mapping[str, str], fields: Mapping[str, Any], error: type[Exception] | None) -> dict[str, Any]:
    """A value that is given under both its names raises `error`. Without one, the alias takes precedence."""
    repeated = {names[key]: key for key in fields if key in names and names[key] in fields}
    for new, old in repeated.items():
        if error and fields[old] != fields[new]:
            raise error(f"{old} is another name for {new}, and they are given different values; give only {new}.")
    return {names.get(key, key): value for key, value in fields.items() if key not in repeated}


def accepts_aliases(function: F) -> F:
    """Let a function take its keywords by their released names too."""
    return _with_keywords(function, ALIASES[function.__name__], TypeError)


def _with_keywords(function: F, names: Mapping[str, str], error: type[Exception] | None) -> F:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **_renamed(names, kwargs, error))

    return cast(F, wrapper)


class Aliased:
    """A base class that lets members be read, set, overridden and passed to the constructor by their aliases."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("partwhole."):
            for name, value in _CONSTANTS.get(cls.__name__, {}).items():
                setattr(cls, name, value)
        names = aliases_of(cls)
        if names.keys() & (annotations := inspect.get_annotations(cls)).keys():  # a dataclass redeclares a field
            cls.__annotations__ = _renamed(names, annotations, None)
        # Whichever name the nearest class defines becomes the current one, and the alias then points to that.
        for old, new in names.items():
            definer = next((base for base in cls.__mro__ if {old, new} & vars(base).keys()), cls)
            if definer is cls or not issubclass(definer, Aliased):  # a mixin has not passed through here
                if (name := new if new in vars(definer) else old) in vars(definer):
                    setattr(cls, new, vars(definer)[name])
                setattr(cls, old, _Alias(cls, new))

    if not TYPE_CHECKING:

        def __new__(cls, *args, **kwargs):
            # @dataclass adds __init__ after the class is created, so it can be wrapped only now. An alias takes
            # precedence because dataclasses.replace also passes the previous value, under the current name.
            names = aliases_of(cls) if kwargs and dataclasses.is_dataclass(cls) else {}
            if names.keys() & kwargs.keys() and not hasattr(cls.__init__, "aliases"):
                cls.__init__ = _with_keywords(cls.__init__, names, None)
                cls.__init__.aliases = names
            return super().__new__(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """pydantic fills a dataclass without calling its constructor. As there, an alias takes precedence."""
        from pydantic_core import core_schema

        names = aliases_of(cls)
        return core_schema.no_info_before_validator_function(
            lambda value: _renamed(names, value, None) if isinstance(value, Mapping) else value, handler(source)
        )


class _Alias:
    """A descriptor that stands for the member `name`."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        # A method is taken from `owner`, so that super().alias() in an override does not call the override again.
        member: Any = vars(self.owner).get(self.name)
        if hasattr(member, "__get__") and self.name not in getattr(instance, "__dict__", ()):
            return member.__get__(instance, cls)
        return getattr(cls if instance is None else instance, self.name)

    def __set__(self, instance: object, value: Any) -> None:
        object.__setattr__(instance, self.name, value)


def add_module_aliases(module: str) -> None:
    """Let the module of this name export its aliases. Each is imported on first use, so no import cycle arises."""
    names, namespace = ALIASES[module], vars(sys.modules[module])

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, current = names[name].rpartition(".")
        return getattr(importlib.import_module(f"partwhole.{home}"), current)

    public = [name for name in namespace if not name.startswith("_")]
    namespace.update(__getattr__=__getattr__, __all__=[*public, *names])
