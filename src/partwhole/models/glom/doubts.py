"""Noticing a state that only looks like a parse."""

from collections.abc import Callable

import torch
from torch import Tensor

from partwhole.data.ground import border, ink_of
from partwhole.models.abilities import Settling
from partwhole.models.glom.network import Network

_LEAST_COLUMNS = 8  # to judge a collapse by
_COLLAPSED, _COLLAPSED_AT_FIRST = 0.75, 0.97  # mean cosines in the columns' own frames


def doubt(network: Network, settle: Callable[..., Settling], image: Tensor, states: Tensor, mask: Tensor) -> str | None:
    """Why one image's `states` (levels, rows, columns, dim) should not be trusted, whatever their islands."""
    config = network.config
    if config.ground is not None and ink_of(border(image)[None, :, None], config.ground).median() > config.tolerance:
        return "The image's ground is not the one that the model learned on; give it the same colour."
    if mask.sum() < _LEAST_COLUMNS or (image == image[:, :1, :1]).all():
        return None
    # Turned by position, one constant vector breaks into patches that pass for islands. In its own frame it shows.
    # Attention can hide even that, so the first step, which has none, is judged too.
    order = torch.randperm(image[0].numel(), generator=torch.Generator().manual_seed(0))
    shuffled = image.flatten(1)[:, order].view(1, *image.shape)
    for steps, bound, (own, where, *_) in (
        (None, _COLLAPSED, (states[None], mask[None])),
        (1, _COLLAPSED_AT_FIRST, settle(image[None], steps=1)),
    ):
        means = _own_means(network, own, where)[: config.levels - config.has_scene]
        if (is_same := means.square().sum(1) > bound).any():
            others = _own_means(network, *settle(shuffled, steps=steps)[:2])[: len(means)]
            if levels := (is_same & ((means * others).sum(1) > bound)).nonzero()[:, 0].tolist():
                return (
                    f"The state has collapsed: its {config.level_names[levels[0]]} are much the same at every "
                    "column, and for shuffled pixels too; train for longer, or with more weight on grouping."
                )
    return None


def _own_means(network: Network, states: Tensor, mask: Tensor) -> Tensor:
    return torch.stack(network.columns(mask).own_states(states)).mean(1)
