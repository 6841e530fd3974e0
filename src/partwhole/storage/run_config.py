"""A run's config.json."""

import dataclasses
import json
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pydantic

from partwhole.aliases import Aliased
from partwhole.data.dataset import Split, hold_out, partition
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError
from partwhole.fields import validated
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.storage.migration import FORMAT_VERSION, migrated


@dataclass(frozen=True, kw_only=True)
class Training(Aliased):
    data: str  # empty for data from Python
    images: int | None = None  # in its training split, before any was held out
    digest: str = ""  # of the pixels and labels that were used
    validation_digest: str = ""  # likewise. Empty in runs of the first release
    validation: float  # the share of training images that was held out
    held_out: tuple[int, ...] | None = None  # their indices, where the share and the seed do not decide them
    subsample_fractions: dict[str, float] = field(default_factory=dict)  # that `--minutes` allowed, by stage
    balanced_subsample: bool = False  # whether those left out images of the commonest classes first
    options: dict[str, Any]  # those that decide the result
    recipe: Recipe
    finished: bool = False
    diverged: bool = False

    def partition(self, train: Split, seed: int) -> tuple[Split, Split]:
        """The data's training split as this run divided it: (what it trained on, its validation images)."""
        return hold_out(train, self.validation, seed) if self.held_out is None else partition(train, self.held_out)

    @property
    def include(self) -> tuple[str, ...]:
        return tuple(self.options.get("include", ()))


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    package_version: str = metadata.version("partwhole")
    model: str
    model_config: dict[str, Any]
    classes: tuple[str, ...]
    multi_label: bool = False
    preprocessing: Preprocessing = Preprocessing()  # noqa: RUF009
    task_state: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    training: Training | None = None
    pictures: tuple[str, ...] | None = None  # the files that its tasks may draw into its folder

    @classmethod
    def of(cls, model: Model, **fields: Any) -> "RunConfig":
        return cls(
            model=model.name,
            model_config=dataclasses.asdict(model.config),
            classes=tuple(map(str, model.classes)),
            multi_label=model.multi_label,
            preprocessing=model.preprocessing,
            task_state=model.task_state,
            **fields,
        )

    @classmethod
    def from_json(cls, text: str | bytes, owner: object) -> "RunConfig":
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{owner} cannot be read ({error}); restore it from a copy.") from error
        return validated(cls, migrated(fields, owner), str(owner))

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2) + "\n"

    def check_classes(self, count: int, owner: object) -> None:
        if len(self.classes) != count or len(set(self.classes)) != count:
            raise InputError(
                f"{owner} has {len(self.classes)} class names, {len(set(self.classes))} of them distinct, for "
                f"{count} classes; give each class a name of its own."
            )
