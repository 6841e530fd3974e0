"""The options of a training run, checked before any work is done."""

import dataclasses
import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from partwhole.aliases import with_current_names
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.resize import Resize
from partwhole.errors import InputError
from partwhole.fields import MAX_SIDE, Positive, Share, ShareBelowOne, Weight, validated
from partwhole.models.recipes import Recipe

_FLAGS = {"set": "model_options", "from": "start_from"}
_NOT_PERSISTENT = {"out", "device", "resume", "checkpoint_every", "tensorboard", "overwrite", "quiet"}


def _sides(size: object) -> object:
    """96, "96" and "96x128" as (height, width)."""
    sides = re.split(r"\s*[xX×,]\s*", size.strip()) if isinstance(size, str) else size
    sides = sides if isinstance(sides, list | tuple) else [sides]
    return [*sides, *sides] if len(sides) == 1 else sides


def _rule_name(rule: object) -> object:
    if callable(rule):
        raise ValueError("a run stores a rule by its name, which partwhole.nn.register_routing gives it")
    return rule


Text = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else str(value))]
Count = Annotated[int, Field(ge=1)]
InputSide = Annotated[int, Field(ge=2, le=MAX_SIDE)]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `train`. What is None is chosen from the data."""

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    model: str = "compact"
    out: Path | None = None
    epochs: Count | None = None
    minutes: Positive | None = None
    until: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    include: Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = ()
    validation: ShareBelowOne | None = None
    size: Annotated[tuple[InputSide, InputSide], BeforeValidator(_sides)] | None = None
    channels: Annotated[int, Field(ge=1, le=4)] | None = None
    resize: Resize = "pad"
    backbone: Text | None = None
    routing: Annotated[str, BeforeValidator(_rule_name)] | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None
    weight_decay: Weight | None = None
    balance: Share | None = None
    augment: bool = True
    augmentation: dict[str, Any] = field(default_factory=dict)
    model_options: dict[str, Any] = field(default_factory=dict)
    device: Text = "auto"
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    accumulate: Count = 1
    start_from: Text | None = None
    resume: bool = False
    checkpoint_every: Positive | None = None
    tensorboard: bool = False
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise InputError("Both epochs and minutes are set; give only one of them.")
        if self.resume and self.overwrite:
            raise InputError("Both resume and overwrite are set; to go on with the run, leave overwrite out.")
        object.__setattr__(self, "augmentation", with_current_names(Augmentation, self.augmentation))
        validated(Augmentation, self.augmentation, "the augmentation")

    def persistent(self) -> dict[str, Any]:
        """The options on which the weights depend, as JSON values. A resumed run keeps them."""
        return pydantic.TypeAdapter(Options).dump_python(self, mode="json", exclude=_NOT_PERSISTENT)

    def config_fields(self) -> dict[str, Any]:
        """The fields of the model's config that these options set."""
        flags = {"routing": self.routing, "backbone": self.backbone}
        return self.model_options | {name: value for name, value in flags.items() if value is not None}

    def applied_to(self, recipe: Recipe, rate_factor: float = 1.0) -> Recipe:
        given = {name: getattr(self, name) for name in ("epochs", "batch_size", "weight_decay", "balance")}
        learning_rate = self.learning_rate or rate_factor * recipe.learning_rate
        changes = (vars(recipe.augmentation) if self.augment else {}) | self.augmentation
        return dataclasses.replace(
            recipe,
            **{name: value for name, value in given.items() if value is not None},
            learning_rate=learning_rate,
            muon_learning_rate=recipe.muon_learning_rate * learning_rate / recipe.learning_rate,
            augmentation=validated(Augmentation, changes, "the augmentation"),
        )


def with_config_file(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options in a TOML or JSON file, overridden by those that were `given`."""
    parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
    try:
        stored = _with_standard_keys(parse(path.expanduser().read_text("utf-8-sig")), path)
    except (OSError, UnicodeError, json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read ({reason}); give a UTF-8 file of lines such as epochs = 5.") from error
    if not isinstance(stored, dict):
        raise InputError(f'{path} holds no options; give an object such as {{"epochs": 5}}.')
    validated(Options, stored, str(path))
    if given.keys() & {"epochs", "minutes"}:
        stored |= {"epochs": None, "minutes": None}
    in_file, in_flags = (with_current_names(Augmentation, each.get("augmentation", {})) for each in (stored, given))
    model_options = stored.get("model_options", {}) | given.get("model_options", {})
    return {**stored, **given, "augmentation": in_file | in_flags, "model_options": model_options}


def key_name(text: str) -> str:
    """`Batch-Size` as `batch_size`."""
    return text.strip().lower().replace("-", "_")


def _with_standard_keys(value: Any, path: Path) -> Any:
    if not isinstance(value, dict):
        return value
    table = {_FLAGS.get(key_name(key), key_name(key)): item for key, item in value.items()}
    if len(table) < len(value):
        raise InputError(f"{path} spells one key in two ways among {', '.join(value)}; keep one of them.")
    return {key: _with_standard_keys(item, path) for key, item in table.items()}
