"""Choosing between `Network.forward` and the native kernel, which serves where no gradient is needed."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from partwhole._kernels.glom import Level, Mlp, Steps, supports
from partwhole.models.glom.columns import Columns
from partwhole.models.glom.network import Network
from partwhole.nn.freezing import has_hooks
from partwhole.ops import backends

Step = Callable[[Sequence[Tensor] | None], list[Tensor]]  # from each level's packed states, if any, to the next


def step_function(network: Network, columns: Columns, encoded: Tensor) -> Step:
    if not _runs_native(network, encoded):
        return lambda states: network(columns, encoded, states).states
    config, levels = network.config, []
    for level, neighbourhood in enumerate(columns.neighbourhoods):
        upward = _layers(network.upward[level - 1], config.dim) if level else []
        downward = _layers(network.downward[level], config.dim) if config.top_down and level + 1 < config.levels else []
        weights, beta = network.weights(level), network.beta(level)
        levels.append(Level(upward, downward, weights, beta, columns.phases[level], neighbourhood.tables))
    steps = Steps(levels, encoded)
    return lambda states: list(steps(None if states is None else torch.stack(list(states)).to(encoded)))


def _runs_native(network: Network, encoded: Tensor) -> bool:
    if torch.is_grad_enabled() or not backends.may_run_native(encoded) or backends.is_forced():
        return False
    if torch.is_autocast_enabled("cpu") or type(network) is not Network or has_hooks(network):
        return False
    mlps = [list(mlp.children()) for mlp in (*network.upward, *network.downward)]
    is_plain = all(list(map(type, mlp)) == [nn.Linear, nn.ReLU] * (len(mlp) // 2) + [nn.Linear] for mlp in mlps)
    return is_plain and supports([encoded.shape[1], *(layer.out_features for mlp in mlps for layer in mlp[::2])])


def _layers(mlp: nn.Module, dim: int) -> Mlp:
    """The first weight takes over the scaling of the inputs from `Network.predict`."""
    (weight, bias), *rest = ((layer.weight, layer.bias) for layer in mlp.children() if isinstance(layer, nn.Linear))
    return [(weight * math.sqrt(dim), bias), *rest]
