"""How a model is judged follows from its abilities. Each way is a module with the functions of `Task`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.evaluation import classes, islands, motions
from partwhole.evaluation.parses import parse_pictures
from partwhole.evaluation.splits import Chosen
from partwhole.models.abilities import Parses, Settles, Transforms
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.team import Team
from partwhole.storage.files import write_file

_EXAMPLES = 10


class Task(Protocol):
    def measure(self, model: Model, split: Split, team: Team) -> tuple[dict[str, float], str | None]:
        """What training records of each epoch, and any reason to doubt the model."""

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        """About how many images pass through the model once training is over."""

    def assess(
        self, model: Model, chosen: Chosen, steps: int | None, display: Display
    ) -> tuple[dict[str, Any], Callable[[], dict[str, bytes]]]:
        """The report of `evaluate`, and what draws its pictures."""

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
        """The pictures of a finished run. `examples` index one image of each of the first classes."""


def task_of(model: Model) -> Task:
    if isinstance(model, Settles):
        return islands
    if isinstance(model, Transforms):
        return motions
    return classes


@torch.no_grad()
def draw_run(folder: Path, model: Model, split: Split, history: list[dict[str, Any]]) -> None:
    from partwhole import pictures  # Matplotlib is slow to import, and predicting does without it

    strata = split.strata()
    examples = torch.stack([(strata == label).int().argmax() for label in strata.unique()[:_EXAMPLES]])
    image = split.batch(examples[:1])[0][0].to(model.device)
    drawn = {"curves.png": pictures.curves(history), "example.png": pictures.plain(image)}
    drawn |= task_of(model).illustrate(model, split, examples)
    if isinstance(model, Parses):
        drawn |= parse_pictures(model, image, model.parse(image))
    for name, content in drawn.items():
        write_file(folder / name, content)
