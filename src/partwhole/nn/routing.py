"""Routing rules, which the layers of vector capsules take by name or as any such function."""

import copy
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
    """`evaluate` reports how many iterations it took."""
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
    """Let layers, models and stored runs name a rule. Each layer gets its own instance or copy."""
    if name in _BUILT_IN:
        raise ValueError(f"The routing rule {name!r} is built in; choose another name.")
    _RULES[name] = rule


def rule_named(name: str) -> RoutingRule:
    """A run names a rule, and never code: it must be registered, or be an installed package's entry point."""
    installed = {} if name in _RULES else {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name not in _RULES | installed:
        raise InputError(
            f"There is no routing rule {name!r}; choose one of {', '.join(_RULES | installed)}, or register yours."
        )
    rule = _RULES[name] if name in _RULES else installed[name].load()
    # No two layers share a rule's parameters. Its constants must be real, even while a model is built without memory.
    with torch.device("cpu"):
        return rule() if isinstance(rule, type) else copy.deepcopy(rule)
