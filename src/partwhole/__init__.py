"""Part-whole networks for PyTorch: which parts make which wholes, and in what pose."""

import importlib
from typing import TYPE_CHECKING, Any

from partwhole.errors import BackendError, DivergedError, InputError

if TYPE_CHECKING:
    from partwhole import data, models, nn, ops, parsing
    from partwhole.evaluation import evaluate
    from partwhole.exporting.onnx import export
    from partwhole.exporting.saving import save
    from partwhole.geometry import Frame
    from partwhole.models import create_model, register_model
    from partwhole.models.base import Model, ModelConfig
    from partwhole.models.freezing import freeze
    from partwhole.models.inspector.results import Finding, Inspection
    from partwhole.models.pose.instances import Instance
    from partwhole.ops.backends import backend
    from partwhole.parsing import ParseTree
    from partwhole.storage.run_folder import load
    from partwhole.tasks import register_task
    from partwhole.tasks.base import Task
    from partwhole.tasks.classify.prediction import Prediction, predict
    from partwhole.tasks.inspect.prediction import inspect
    from partwhole.tasks.locate.prediction import Located, locate
    from partwhole.tasks.parse.prediction import parse
    from partwhole.training import Run, train

__version__: str
__all__ = [
    "BackendError",
    "DivergedError",
    "Finding",
    "Frame",
    "InputError",
    "Inspection",
    "Instance",
    "Located",
    "Model",
    "ModelConfig",
    "ParseTree",
    "Prediction",
    "Run",
    "Task",
    "backend",
    "create_model",
    "data",
    "evaluate",
    "export",
    "freeze",
    "inspect",
    "load",
    "locate",
    "models",
    "nn",
    "ops",
    "parse",
    "parsing",
    "predict",
    "register_model",
    "register_task",
    "save",
    "train",
]

_HOMES = {
    "Finding": "models.inspector.results",
    "Frame": "geometry",
    "Inspection": "models.inspector.results",
    "Instance": "models.pose.instances",
    "Located": "tasks.locate.prediction",
    "Model": "models.base",
    "ModelConfig": "models.base",
    "ParseTree": "parsing",
    "Prediction": "tasks.classify.prediction",
    "Run": "training",
    "Task": "tasks.base",
    "backend": "ops.backends",
    "create_model": "models",
    "evaluate": "evaluation",
    "export": "exporting.onnx",
    "freeze": "models.freezing",
    "inspect": "tasks.inspect.prediction",
    "load": "storage.run_folder",
    "locate": "tasks.locate.prediction",
    "parse": "tasks.parse.prediction",
    "predict": "tasks.classify.prediction",
    "register_model": "models",
    "register_task": "tasks",
    "save": "exporting.saving",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `partwhole --help` does not wait for PyTorch."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("partwhole")
    if name not in __all__:
        raise AttributeError(f"module 'partwhole' has no attribute {name!r}")
    module = importlib.import_module(f"partwhole.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
