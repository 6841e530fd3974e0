"""What GLOM learns from a photograph's segments: which columns agree, and where their centre is."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.photo_glom.config import LEVELS
from partwhole.models.photo_glom.network import Network
from partwhole.ops.precision import upcast, without_autocast

_EVEN_COSINE, _SLOPE = 0.5, 10.0  # two columns at this cosine are as likely together as apart
_BURN_IN_PROB = 0.25
_SIZE_EXPONENT = 0.5  # at 0 every column counts the same, and at 1 every segment
_CENTRE_WEIGHT = 0.3
_MASK_WEIGHT = 5.0  # of a column that a mask labels, against one that only a cluster does


class Targets(NamedTuple):
    positions: Tensor  # (batch, columns, 2)
    segments: Tensor  # int64 (batch, levels, segmentations, columns): each column's, negative if it is a mask's


def loss_terms(network: Network, features: Tensor, targets: Targets) -> dict[str, Tensor]:
    """Some batches start from a settled state, so that it learns to stay settled, as it must in a video."""
    steps, start = network.config.steps, None
    if network.training:
        features = features * (torch.rand_like(features[..., :1]) >= network.config.masked_columns)
    if steps > 1 and torch.rand(()) < _BURN_IN_PROB:
        with torch.no_grad():
            *_, (start, _) = itertools.islice(network(features, targets.positions), steps)
    *_, (states, centres) = itertools.islice(network(features, targets.positions, start), steps)
    terms, distances = {}, []
    with without_autocast(features.device):
        for name, vectors, voted, segments in zip(LEVELS, states, centres, targets.segments.unbind(1), strict=True):
            vectors, positions = upcast("states", vectors), upcast("positions", targets.positions)
            together = (segments.unsqueeze(3) == segments.unsqueeze(2)).to(vectors.dtype).mean(1)
            sizes = together.sum(2)
            weights = sizes**-_SIZE_EXPONENT * torch.where(segments[:, 0] < 0, _MASK_WEIGHT, 1)
            weights = weights / weights.sum()
            terms[name] = (weights * _pair_losses(vectors, together, sizes)).sum()
            errors = (voted - together @ positions / sizes.unsqueeze(2)).abs().sum(2)
            distances.append((weights * errors / (sizes / sizes.shape[1]).sqrt()).sum())
    return terms | {"centres": _CENTRE_WEIGHT * torch.stack(distances).mean()}


def _pair_losses(vectors: Tensor, together: Tensor, sizes: Tensor) -> Tensor:
    """For each column, the cross-entropy and the Dice loss of the set of columns that agree with it."""
    logits = _SLOPE * (vectors @ vectors.mT - _EVEN_COSINE)
    probs = logits.sigmoid()
    dice = 2 * (probs * together).sum(2) / (probs.sum(2) + sizes)
    return 2 * functional.binary_cross_entropy_with_logits(logits, together, reduction="none").mean(2) + 1 - dice
