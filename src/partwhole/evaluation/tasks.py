"""How a model is judged follows from its abilities. Each way is a module with the functions of `Task`."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from partwhole.data import Split
from partwhole.evaluation import classes, islands, motions
from partwhole.evaluation.splits import Chosen
from partwhole.models.abilities import Settles, Transforms
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.team import Team


class Task(Protocol):
    NAME: str  # the `task` of its report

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
