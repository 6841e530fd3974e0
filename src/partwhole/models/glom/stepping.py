"""Choosing between `Network.forward` and the native kernel, which serves where no gradient is needed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from partwhole._kernels.glom import Level, Mlp, Steps, supports
from partwhole.models.glom.columns import Columns
from partwhole.models.glom.network import Network
from partwhole.nn.freezing import has_hooks
from partwhole.ops import backends

Step = Callable[[Sequence[Tensor] | None], list[Tensor]]  # from each level's packed states, if any, to the next


def step_function(network: Network, columns: Columns, encoded: Tensor, start: Sequence[Tensor] = ()) -> Step:
    """`start` has any states that the first step will be given."""
    if not _runs_native(network, columns, [encoded, *start]):
        return lambda states: network(columns, encoded, states).states
    config, levels = network.config, []
    for level, neighbourhood in enumerate(columns.neighbourhoods):
        upward = _layers(network.upward[level - 1], config.dim) if level else []
        downward = _layers(network.downward[level], config.dim) if config.top_down and level + 1 < config.levels else []
        weights, beta = network.contribution_weights(level), network.beta(level)
        levels.append(Level(upward, downward, weights, beta, columns.phases[level], neighbourhood.tables))
    steps = Steps(levels, encoded)
    return lambda states: list(steps(None if states is None else torch.stack(list(states))))


def _runs_native(network: Network, columns: Columns, inputs: Sequence[Tensor]) -> bool:
    """A forced back end is left to the attention op, which raises where it cannot run."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or backends.is_forced():
        return False
    if not backends.may_run_native(*inputs, *network.parameters()):
        return False
    is_subclass = (type(network), type(columns)) != (Network, Columns)
    if is_subclass or has_hooks(network) or {"update", "predict"} & vars(network).keys():
        return False
    dim = network.config.dim
    is_plain = all(_is_plain(mlp, dim) for mlp in (*network.upward, *network.downward))
    return is_plain and supports([dim]) and inputs[0].shape[1] == dim


def _is_plain(mlp: nn.Module, dim: int) -> bool:
    """Whether it is linear layers with ReLUs between them, from `dim` to `dim`. The kernel trusts their shapes."""
    if type(mlp) is not nn.Sequential or list(map(type, mlp)) != [nn.Linear, nn.ReLU] * (len(mlp) // 2) + [nn.Linear]:
        return False
    layers: list[Any] = list(mlp)[::2]
    widths = [dim, *(len(layer.weight) for layer in layers[:-1]), dim]
    shapes = [(layer.weight.shape, getattr(layer.bias, "shape", None)) for layer in layers]
    expected = [((outputs, inputs), (outputs,)) for inputs, outputs in itertools.pairwise(widths)]
    return shapes == expected and supports(widths)


def _layers(mlp: Any, dim: int) -> Mlp:
    """The first weight takes over the scaling of the inputs from `Network.predict`."""
    (weight, bias), *rest = ((layer.weight, layer.bias) for layer in list(mlp)[::2])
    return [(weight * math.sqrt(dim), bias), *rest]
