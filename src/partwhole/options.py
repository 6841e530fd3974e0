"""The options of a training run. `partwhole --help` imports this module, so it must not import PyTorch at the top."""

# ruff: noqa: RUF009 (`_option` returns a `dataclasses.field`)
import copy
import dataclasses
import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import BeforeValidator, Field

from partwhole.aliases import with_current_names
from partwhole.errors import InputError
from partwhole.fields import MAX_SIDE, Positive, Share, ShareBelowOne, Weight, validated

_FLAGS = {"set": "model_options", "from": "start_from"}
DEFAULT_MODEL = "compact"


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
InputSize = Annotated[tuple[InputSide, InputSide], BeforeValidator(_sides)]
Accuracy = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Channels = Annotated[int, Field(ge=1, le=4)]
Globs = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
RuleName = Annotated[str, BeforeValidator(_rule_name)]
Precision = Literal["float32", "bfloat16", "float16"]


class Flag(NamedTuple):
    """How `partwhole train` offers an option."""

    type: Any  # that the command line parses; pydantic then converts and checks it
    help: str
    name: str | None = None  # by default the option's, with hyphens
    metavar: str | None = None


def _option(default: Any, *flag: Any, persistent: bool = True, **names: str) -> Any:
    """A field of `Options`. The weights depend on one that is `persistent`, so a resumed run keeps its value."""
    metadata = {"flag": Flag(*flag, **names), "persistent": persistent}
    return field(default_factory=lambda: copy.copy(default), metadata=metadata)


_AUTO = "By default chosen from the data."


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `train`, the flags of `partwhole train` and the keys of a config file."""

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    model: str = _option(
        DEFAULT_MODEL,
        str,
        "compact (the default), capsnet, matrix, transforming-autoencoder, glom, pose, inspector, cnn, stn or glimpse.",
    )
    out: Path | None = _option(
        None, Path, "The run folder. By default a new one in runs/.", metavar="RUN", persistent=False
    )
    epochs: Count | None = _option(None, int, f"Passes over the data. {_AUTO}")
    minutes: Positive | None = _option(None, float, "Time for the whole command, in place of --epochs.")
    until: Accuracy | None = _option(None, float, "Stop early at this validation accuracy, from 0 to 1.")
    seed: Seed = _option(0, int, "For the weights, the splits and the order. By default 0.")
    routing: RuleName | None = _option(
        None, str, "For vector capsules: dynamic (the default), uniform, attention or early-exit."
    )
    backbone: Text | None = _option(
        None, str, "A frozen Hugging Face stem, as NAME, NAME@REVISION or a folder: facebook/dinov2-small."
    )
    masks: Text | None = _option(
        None, str, "For glom with a backbone: learn from this COCO file or folder of PNG masks.", metavar="SOURCE"
    )
    include: Globs = _option((), list[str], "Use only image files with such names, as in '*.jpg'.", metavar="GLOB")
    validation: ShareBelowOne | None = _option(None, float, f"The share of the training images to hold out. {_AUTO}")
    size: InputSize | None = _option(
        None, str, f"The model's input, such as 96 or 64x128. {_AUTO}", metavar="HEIGHTxWIDTH"
    )
    channels: Channels | None = _option(None, int, f"1 for grey, 3 for colour. {_AUTO}")
    resize: Literal["pad", "crop", "stretch"] = _option(
        "pad", str, "How other proportions fit: pad (the default), crop or stretch."
    )
    batch_size: Count | None = _option(None, int, _AUTO)
    learning_rate: Positive | None = _option(None, float, "At its peak. By default the model's own.")
    schedule: Literal["exponential", "triangular"] | None = _option(
        None, str, "Of the learning rate: triangular or exponential. By default the model's own."
    )
    weight_decay: Weight | None = _option(None, float, "By default the model's own.")
    balance: Share | None = _option(None, float, f"0 draws every image equally often, and 1 every class. {_AUTO}")
    augment: bool = _option(True, bool, "Change each training image a little, or not.", name="--augment/--no-augment")
    augmentation: dict[str, Any] = _option({}, list[str], "Set one change, such as hflip=false.", metavar="KEY=VALUE")
    model_options: dict[str, Any] = _option(
        {}, list[str], "Set a field of the model, such as iterations=1.", name="--set", metavar="KEY=VALUE"
    )
    device: Text = _option(
        "auto", str, "auto (the default), cpu, gpu, or a name such as cuda:1 or mps.", persistent=False
    )
    precision: Precision = _option("float32", str, "float32, bfloat16, or on a GPU float16.")
    accumulate: Count = _option(1, int, "Take each batch in so many pieces, to save memory.")
    start_from: Text | None = _option(
        None, str, "Fine-tune this run's model. The classes may differ.", name="--from", metavar="RUN"
    )
    resume: bool = _option(False, bool, "Go on with the run in --out, if it began.", persistent=False)
    checkpoint_every: Positive | None = _option(None, float, "By default 30.", metavar="SECONDS", persistent=False)
    tensorboard: bool = _option(False, bool, "Also log to RUN/tensorboard.", persistent=False)
    overwrite: bool = _option(False, bool, "Replace a run already in --out.", persistent=False)
    quiet: bool = _option(False, bool, "Show only warnings.", persistent=False)

    def __post_init__(self) -> None:
        from partwhole.data.transforms.augment import Augmentation

        if self.epochs is not None and self.minutes is not None:
            raise InputError("Both epochs and minutes are set; give only one of them.")
        if self.resume and self.overwrite:
            raise InputError("Both resume and overwrite are set; to go on with the run, leave overwrite out.")
        object.__setattr__(self, "augmentation", with_current_names(Augmentation, self.augmentation))
        validated(Augmentation, self.augmentation, "the augmentation")

    def persistent(self) -> dict[str, Any]:
        """The options on which the weights depend, as JSON values. A resumed run keeps them."""
        names = {each.name for each in dataclasses.fields(self) if each.metadata["persistent"]}
        return pydantic.TypeAdapter(Options).dump_python(self, mode="json", include=names)

    def config_fields(self) -> dict[str, Any]:
        """The fields of the model's config that these options set."""
        flags = {"routing": self.routing, "backbone": self.backbone, "masks": self.masks}
        return self.model_options | {name: value for name, value in flags.items() if value is not None}


def with_config_file(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options in a TOML or JSON file, overridden by those that were `given`."""
    from partwhole.data.transforms.augment import Augmentation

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
