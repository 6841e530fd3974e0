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

    def settled_means(images: Tensor) -> Tensor:
        return _local_means(network, *settle(images)[:2])

    def first_means(images: Tensor) -> Tensor:
        columns = network.columns(network.foreground_mask(images))
        encoded = network.encode_pixels(images, torch.zeros_like(columns.mask), columns)
        return torch.stack(network(columns, encoded, None).states).mean(1)

    # The rotary embedding breaks one constant vector into regions that look like islands, so compare local vectors.
    # Attention can hide a collapse even there, so the first step, which has no attention, is checked too.
    checks: tuple[tuple[Tensor, Callable[[Tensor], Tensor], float], ...] = (
        (_local_means(network, states[None], mask[None]), settled_means, _SETTLED_LIMIT),
        (first_means(image[None]), first_means, _FIRST_STEP_LIMIT),
    )
    for all_means, means_of, limit in checks:
        means = all_means[: config.levels - config.has_scene]
        # The squared norm of a mean of unit vectors is their mean pairwise cosine.
        if (is_constant := means.square().sum(1) > limit).any():
            order = torch.randperm(image[0].numel(), generator=torch.Generator().manual_seed(0))
            shuffled_means = means_of(image.flatten(1)[:, order].view(1, *image.shape))[: len(means)]
            if levels := (is_constant & ((means * shuffled_means).sum(1) > limit)).nonzero()[:, 0].tolist():
                return (
                    f"The state has collapsed: its {config.level_names[levels[0]]} are nearly the same at every "
                    "column, even for shuffled pixels; train for longer, or raise grouping_weight."
                )
    return None


def _local_means(network: Network, states: Tensor, mask: Tensor) -> Tensor:
    """Each level's mean local vector, (levels, dim)."""
    return torch.stack(network.columns(mask).local_states(states)).mean(1)
