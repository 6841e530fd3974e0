"""Part-whole networks for PyTorch: which parts make which wholes, and in what pose."""

import importlib
from typing import TYPE_CHECKING, Any

from partwhole.errors import BackendError, DivergedError, InputError

if TYPE_CHECKING:
    from partwhole import data, nn, ops, parsing
    from partwhole.evaluation import Prediction, evaluate, predict
    from partwhole.geometry import Frame
    from partwhole.models import create_model
    from partwhole.models.base import Model
    from partwhole.ops.backends import backend
    from partwhole.parsing import ParseTree
    from partwhole.storage import export, load, save
    from partwhole.training import Run, train

__version__: str
__all__ = [
    "BackendError",
    "DivergedError",
    "Frame",
    "InputError",
    "Model",
    "ParseTree",
    "Prediction",
    "Run",
    "backend",
    "create_model",
    "data",
    "evaluate",
    "export",
    "load",
    "nn",
    "ops",
    "parsing",
    "predict",
    "save",
    "train",
]

_HOMES = {
    "Frame": "geometry",
    "Model": "models.base",
    "ParseTree": "parsing",
    "Prediction": "evaluation",
    "Run": "training",
    "backend": "ops.backends",
    "create_model": "models",
    "evaluate": "evaluation",
    "export": "storage",
    "load": "storage",
    "predict": "evaluation",
    "save": "storage",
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
