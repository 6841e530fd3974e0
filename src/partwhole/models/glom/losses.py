"""GLOM's self-supervised losses. Vectors are packed columns (count, dim), of unit length."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.glom.columns import normalize
from partwhole.ops.attention import Packing

_LOGIT_SCALE = 10.0  # the inverse temperature that turns a cosine similarity into a logit


def consensus(predictions: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Hinton 2021: the cosine distance of each bottom-up or top-down prediction from the (detached) updated state."""
    distances = [_mean(1 - (normalize(prediction) * state.detach()).sum(1)) for prediction, state in predictions]
    return torch.stack(distances).mean()


class ColumnPairs:
    """All pairs of columns within each image: positive if their ids are equal, and negative if they differ.

    Args:
        ids: (count,), one for each packed column. Columns with id 0 are unlabelled, and in no pair.
        counts: (batch,), each image's number of columns, on the CPU.
    """

    def __init__(self, ids: Tensor, counts: Tensor) -> None:
        self.by_image = Packing(torch.arange(int(counts.max()), device="cpu") < counts[:, None], ids.device)
        ids = self.by_image.unpack(ids)  # (batch, max count), padded with zeros
        is_labelled, is_equal = (ids[:, :, None] != 0) & (ids[:, None] != 0), ids[:, :, None] == ids[:, None]
        self.positive, self.negative = (is_labelled & is_equal).float(), (is_labelled & ~is_equal).float()

    def grouping(self, vectors: Tensor, threshold: float, same_source_prior: float, positive_weight: float) -> Tensor:
        """The negative log-likelihood of the pairs' labels, given `vectors` in the global frame. Not in the paper.

        Two columns are in the same island with probability p = sigmoid(scale × (cosine − threshold)). If they are, the
        pair is positive. If not, it is still positive with probability `same_source_prior`, since one source image may
        hold several wholes. So P(positive) = p + (1 − p) × prior, and P(negative) is proportional to 1 − p.
        """
        padded = self.by_image.unpack(vectors)
        cosines = (padded @ padded.mT).to(vectors.dtype)
        same_island = (_LOGIT_SCALE * (cosines - threshold)).sigmoid()
        log_likelihood = (same_island * (1 - same_source_prior) + (same_source_prior + 1e-6)).log() * self.positive
        log_likelihood = log_likelihood.addcmul((1 + 1e-6 - same_island).log(), self.negative)
        # The sigmoid saturates well below a cosine of 1, so confident positives (p⁸ near 1) get a linear term as well.
        confident = same_island.detach() ** 8 * self.positive
        log_likelihood = log_likelihood.addcmul(confident, cosines - 1, value=positive_weight)
        return -log_likelihood.sum() / self.positive.sum().clamp_min(1)


def instance_discrimination(vectors: Tensor, packing: Packing) -> Tensor:
    """InfoNCE for the scene level: each column must pick its own image's mean vector among those of the batch."""
    image_index = packing.indices[0]
    means = normalize(vectors.new_zeros(packing.shape[0], vectors.shape[1]).index_add(0, image_index, vectors))
    return _mean(functional.cross_entropy(_LOGIT_SCALE * vectors @ means.T, image_index, reduction="none"))


def contrast(vectors: Tensor) -> Tensor:
    """Negative pairs, as Hinton suggests: the squared cosine of columns half a batch apart, in the global frame."""
    return _mean((vectors * vectors.roll(len(vectors) // 2, 0)).sum(1).square())


def variance(local: Tensor) -> Tensor:
    """VICReg's variance term (Bardes et al. 2022): each coordinate should vary as that of a random unit vector does."""
    squared_deviations = (local - _mean(local)).square() * local.shape[1]
    return (1 - (_mean(squared_deviations) + 1e-4).sqrt()).relu().mean()


def reconstruction(logits: Tensor, pixels: Tensor) -> Tensor:
    """Hinton 2021: binary cross-entropy between the hidden pixels and the lowest level's prediction of them."""
    return _mean(functional.binary_cross_entropy_with_logits(logits, pixels, reduction="none")).mean()


def _mean(values: Tensor) -> Tensor:
    """The mean over columns, or zero if there are none."""
    return values.sum(0) / max(len(values), 1)
