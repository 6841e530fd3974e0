"""The task registry. A task is one job that a model can do, with its metrics, output and pictures.

Each built-in task is a folder with `task.py`, which defines `TASK`, and any `command.py`, which defines `COMMANDS`.
The command line imports this module and the commands for `--help`, so neither may import PyTorch at the top.
"""

import importlib
from typing import TYPE_CHECKING

from partwhole.errors import InputError

if TYPE_CHECKING:
    from partwhole.models.base import Model
    from partwhole.tasks.base import Task

BUILT_IN = ("classify", "inspect", "locate", "parse", "segment", "transform")
WITH_COMMAND = ("classify", "inspect", "locate", "parse", "transform")  # `parse` is also the command for `segment`

_REGISTERED: dict[str, "Task"] = {}


def register_task(task: type["Task"]) -> type["Task"]:
    """Make a subclass of `Task` available to models that list its name in `tasks`. Also works as a decorator."""
    if task.name in BUILT_IN:
        raise ValueError(f"The task {task.name!r} is built in; choose another name.")
    _REGISTERED[task.name] = task()
    return task


def get_task(name: str) -> "Task":
    if name in BUILT_IN:
        return importlib.import_module(f"{__name__}.{name}.task").TASK
    if name not in _REGISTERED:
        known = ", ".join([*BUILT_IN, *_REGISTERED])
        raise InputError(f"There is no task {name!r}; choose one of {known}, or call register_task first.")
    return _REGISTERED[name]


def tasks_of(model: "Model | type[Model]") -> list["Task"]:
    if not model.tasks:
        raise InputError(f'The {model.name} model serves no task; list one in its class, as in tasks = ("classify",).')
    return [get_task(name) for name in model.tasks]


def task_of(model: "Model | type[Model]") -> "Task":
    """The model's primary task, for which it is trained, evaluated and exported."""
    return tasks_of(model)[0]


def require_task(model: "Model", name: str) -> None:
    """Refuse a model that does not serve a task, and name those that do."""
    from partwhole.models import MODELS

    if name not in model.tasks:
        able = ", ".join(other.name for other in MODELS.values() if name in other.tasks)
        own = f" This one is for `partwhole {task_of(model).usage}`." if model.tasks else ""
        raise InputError(f"The {model.name} model does not {name}; use a run of one that does: {able}.{own}")
