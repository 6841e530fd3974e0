"""Detecting representation collapse, and other states whose islands mean nothing."""

from collections.abc import Callable

import torch
from torch import Tensor

from partwhole.data.transforms.background import background_distance, border
from partwhole.models.abilities import Settling
from partwhole.models.glom.network import Network

_MIN_COLUMNS = 8  # with fewer, similar vectors are no evidence of collapse
# The mean cosine between columns' local vectors above which a level has collapsed: when settled, and after one step.
_SETTLED_LIMIT, _FIRST_STEP_LIMIT = 0.75, 0.97


def diagnose(
    network: Network, settle: Callable[..., Settling], image: Tensor, states: Tensor, mask: Tensor
) -> str | None:
    """A warning if one image's settled `states` (levels, rows, columns, dim) should not be trusted, or else None.

    A level has collapsed if it has nearly the same vector at every column, and the same again for shuffled pixels.
    """
    config = network.config
    if (
        config.background is not None
        and background_distance(border(image)[None, :, None], config.background).median() > config.background_threshold
    ):
        return "The image's background differs from that of the training images; give it the same colour."
    if mask.sum() < _MIN_COLUMNS or (image == image[:, :1, :1]).all():
        return None
    # The rotary embedding breaks one constant vector into regions that look like islands, so compare local vectors.
    # Attention can hide a collapse even there, so the first step, which has no attention, is checked too.
    order = torch.randperm(image[0].numel(), generator=torch.Generator().manual_seed(0))
    shuffled = image.flatten(1)[:, order].view(1, *image.shape)
    for steps, limit, (checked_states, checked_mask, *_) in (
        (None, _SETTLED_LIMIT, (states[None], mask[None])),
        (1, _FIRST_STEP_LIMIT, settle(image[None], steps=1)),
    ):
        means = _local_means(network, checked_states, checked_mask)[: config.levels - config.has_scene]
        # The squared norm of a mean of unit vectors is their mean pairwise cosine.
        if (is_constant := means.square().sum(1) > limit).any():
            shuffled_means = _local_means(network, *settle(shuffled, steps=steps)[:2])[: len(means)]
            if levels := (is_constant & ((means * shuffled_means).sum(1) > limit)).nonzero()[:, 0].tolist():
                return (
                    f"The state has collapsed: its {config.level_names[levels[0]]} are nearly the same at every "
                    "column, even for shuffled pixels; train for longer, or raise grouping_weight."
                )
    return None


def _local_means(network: Network, states: Tensor, mask: Tensor) -> Tensor:
    """Each level's mean local vector, (levels, dim)."""
    return torch.stack(network.columns(mask).local_states(states)).mean(1)
