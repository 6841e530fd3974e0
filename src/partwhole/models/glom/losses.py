"""GLOM's losses on packed columns (count, dim). None needs a label."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.glom.columns import unit
from partwhole.ops.attention import Packing

_SHARPNESS = 10.0  # log-odds for each unit of cosine


def consensus(predictions: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Hinton's: each network's prediction is pulled towards the state that all four sources settled on."""
    return torch.stack([_mean(1 - (unit(guess) * state.detach()).sum(1)) for guess, state in predictions]).mean()


class ColumnPairs:
    """The pairs of columns within each image whose `ids` are known (not 0), and which of them are alike.

    `counts`, each image's number of columns, is on the CPU.
    """

    def __init__(self, ids: Tensor, counts: Tensor) -> None:
        self.slots = Packing(torch.arange(int(counts.max()), device="cpu") < counts[:, None], ids.device)
        ids = self.slots.unpacked(ids)
        is_known, is_alike = (ids[:, :, None] != 0) & (ids[:, None] != 0), ids[:, :, None] == ids[:, None]
        self.alike, self.unlike = (is_known & is_alike).float(), (is_known & ~is_alike).float()

    def grouping(self, shared: Tensor, threshold: float, chance: float, tightening: float) -> Tensor:
        """Ours: two columns are alike if they are one island, and otherwise with the probability `chance`."""
        vectors = self.slots.unpacked(shared)
        cosines = (vectors @ vectors.mT).to(shared.dtype)
        one_island = (_SHARPNESS * (cosines - threshold)).sigmoid()
        likelihood = (one_island * (1 - chance) + (chance + 1e-6)).log() * self.alike
        likelihood = likelihood.addcmul((1 + 1e-6 - one_island).log(), self.unlike)
        # The sigmoid goes flat well short of full agreement, so pairs that are surely one island get a further pull.
        likelihood = likelihood.addcmul(one_island.detach() ** 8 * self.alike, cosines - 1, value=tightening)
        return -likelihood.sum() / self.alike.sum().clamp_min(1)


def one_scene(shared: Tensor, packing: Packing) -> Tensor:
    """Each column must pick its own image's mean vector from those of the batch."""
    owners = packing.places[0]
    means = unit(shared.new_zeros(packing.shape[0], shared.shape[1]).index_add(0, owners, shared))
    return _mean(functional.cross_entropy(_SHARPNESS * shared @ means.T, owners, reduction="none"))


def contrast(shared: Tensor) -> Tensor:
    """Negative pairs, as Hinton suggests: columns half a batch apart should not agree."""
    return _mean((shared * shared.roll(len(shared) // 2, 0)).sum(1).square())


def variance(own: Tensor) -> Tensor:
    """As in VICReg (Bardes et al. 2022): each coordinate should vary over the columns as a random unit vector's do."""
    spread = (own - _mean(own)).square() * own.shape[1]
    return (1 - (_mean(spread) + 1e-4).sqrt()).relu().mean()


def reconstruction(logits: Tensor, pixels: Tensor) -> Tensor:
    """Hinton's: the hidden pixels, as the lowest level draws them."""
    return _mean(functional.binary_cross_entropy_with_logits(logits, pixels, reduction="none")).mean()


def _mean(values: Tensor) -> Tensor:
    """Over the columns, of which there may be none."""
    return values.sum(0) / max(len(values), 1)
