"""The registry of routing rules. Vector capsule layers take a rule's name, or any `RoutingRule`."""

import copy
import functools
import inspect
from importlib import metadata
from typing import Any, Protocol

import torch
from torch import Tensor

from partwhole import ops
from partwhole.errors import InputError

ENTRY_POINTS = "partwhole.routing"


class RoutingRule(Protocol):
    def __call__(self, children: Tensor, weight: Tensor, iterations: int, /, *, return_couplings: bool) -> Any:
        """As `ops.dynamic_routing`. A rule with parameters is an `nn.Module`."""


def _uniform(children: Tensor, weight: Tensor, iterations: int, *, return_couplings: Any) -> Any:
    return ops.dynamic_routing(children, weight, 1, return_couplings=return_couplings)


def _attention(children: Tensor, weight: Tensor, iterations: int, *, return_couplings: bool) -> Any:
    return ops.attention_routing(children, weight, return_couplings=return_couplings)


def _early_exit(children: Tensor, weight: Tensor, iterations: int, *, return_couplings: bool) -> Any:
    """With the couplings it also returns each sample's iteration count, which `evaluate` reports."""
    return ops.early_exit_routing(
        children, weight, iterations, return_couplings=return_couplings, return_iterations=return_couplings
    )


_RULES: dict[str, Any] = {
    "dynamic": ops.dynamic_routing,
    "uniform": _uniform,
    "attention": _attention,
    "early-exit": _early_exit,
}
_BUILT_IN = tuple(_RULES)


def register_routing(name: str, rule: RoutingRule | type[RoutingRule]) -> None:
    """Give a rule a name for layers, configs and stored runs to use. Each layer gets its own instance or copy."""
    if name in _BUILT_IN:
        raise ValueError(f"The routing rule {name!r} is built in; choose another name.")
    _RULES[name] = rule


def build_rule(routing: str | RoutingRule | type[RoutingRule], **sizes: int) -> RoutingRule:
    """The rule for one layer. A class is instantiated with those `sizes` that its constructor accepts."""
    rule: Any = _lookup(routing) if isinstance(routing, str) else routing
    kind = rule.func if isinstance(rule, functools.partial) else rule
    if kind is ops.attention_routing:  # it has no iterations, so its signature is not a rule's
        return _attention
    with torch.device("cpu"):  # the rule's constants need real memory, even if the model is built on meta
        if not isinstance(kind, type):
            return copy.deepcopy(rule) if isinstance(routing, str) else rule
        signature = inspect.signature(rule)
        accepted = {name: size for name, size in sizes.items() if name in signature.parameters}
        try:
            signature.bind(**accepted)
        except TypeError as error:
            raise InputError(
                f"The routing rule {kind.__name__} cannot be built ({error}); give a default to each argument "
                f"other than {', '.join(sizes)}."
            ) from error
        return rule(**accepted)


def _lookup(name: str) -> Any:
    """A registered rule or an installed entry point. A name from a stored run is never imported as a module path."""
    if name in _RULES:
        return _RULES[name]
    installed = {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        raise InputError(
            f"There is no routing rule {name!r}; choose one of {', '.join(_RULES | installed)}, or call "
            f"register_routing, or install the package that has it as an entry point in {ENTRY_POINTS}."
        )
    try:
        return installed[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The routing rule {name!r} cannot be loaded ({error}); repair its package.") from error
