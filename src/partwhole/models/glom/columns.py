"""The columns of a batch of images, packed into rows, and the frames in which their vectors are written.

A vector is pairs of coordinates. In the *shared* frame each pair is turned by a frequency times its column's
position, and in the column's *own* frame it is not. Networks work in the own frame, so they see only where things lie
from the column. Agreement is judged in the shared frame, where it means the same thing in the same place.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._reference.attention import attention_by_pairs
from partwhole.models.glom.config import Reach
from partwhole.ops.attention import Neighbourhood, Packing
from partwhole.ops.precision import widened, without_autocast
from partwhole.runtime.transfer import sent


class Columns:
    """`mask` (batch, rows, columns) says where there is one. `frequencies` is (levels, 2, dim / 2)."""

    def __init__(self, mask: Tensor, frequencies: Tensor, reaches: Sequence[Reach]) -> None:
        self.mask = sent(mask, frequencies.device)
        self.counts = self.mask.sum((1, 2))
        self.neighbourhoods = [Neighbourhood(self.mask, *reach) for reach in reaches]
        self.prepare(mask, frequencies)

    def prepare(self, mask: Tensor, frequencies: Tensor) -> None:
        self.packing = Packing(mask, frequencies.device)
        self.phases = phases(torch.stack(self.packing.places[1:], 1), frequencies).unbind()
        self.inverses = [phase.conj().resolve_conj() for phase in self.phases]

    def packed(self, grid: Tensor) -> Tensor:
        return self.packing.packed(grid)

    def unpacked(self, values: Tensor) -> Tensor:
        return self.packing.unpacked(values)

    def shared(self, own: Tensor, level: int) -> Tensor:
        return turned(own, self.phases[level])

    def own(self, shared: Tensor, level: int) -> Tensor:
        return turned(shared, self.inverses[level])

    def attended(self, own: Tensor, level: int, beta: Tensor) -> Tensor:
        return self.own(self.neighbourhoods[level].attend(self.shared(own, level), beta, self.packing), level)

    def own_states(self, states: Tensor) -> list[Tensor]:
        """From a settling's (batch, levels, rows, columns, dim) to each level's packed vectors, in their own frames."""
        return [self.own(self.packed(grid), level) for level, grid in enumerate(states.unbind(1))]

    def shared_states(self, states: Sequence[Tensor]) -> Tensor:
        return torch.stack([self.unpacked(self.shared(own, level)) for level, own in enumerate(states)], 1)


class TracedColumns(Columns):
    """For tracing: every cell is computed and then masked, in real numbers. Vectors keep their batch axis."""

    def prepare(self, mask: Tensor, frequencies: Tensor) -> None:
        places = torch.cartesian_prod(*(torch.arange(side, device=mask.device) for side in mask.shape[1:]))
        angles = (places.to(frequencies)[:, :, None] * frequencies[:, None]).sum(2)
        self.cosines, self.sines = angles.cos(), angles.sin()
        self.are_near = [each.are_near() for each in self.neighbourhoods]

    def packed(self, grid: Tensor) -> Tensor:
        return grid.flatten(1, 2)

    def unpacked(self, values: Tensor) -> Tensor:
        return values.unflatten(1, self.mask.shape[1:]) * self.mask[..., None]

    def shared(self, own: Tensor, level: int) -> Tensor:
        return self._turned(own, self.cosines[level], self.sines[level])

    def own(self, shared: Tensor, level: int) -> Tensor:
        return self._turned(shared, self.cosines[level], -self.sines[level])

    def attended(self, own: Tensor, level: int, beta: Tensor) -> Tensor:
        shared = self.shared(own, level)
        with without_autocast(own.device):
            return self.own(attention_by_pairs(shared, beta, self.are_near[level], self.mask.flatten(1)), level)

    @staticmethod
    def _turned(vectors: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        x, y = vectors.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([x * cosines - y * sines, x * sines + y * cosines], -1).flatten(-2)


def phases(positions: Tensor, frequencies: Tensor) -> Tensor:
    """The turns, as complex numbers (levels, count, dim / 2), at positions (count, 2)."""
    wide = widened("frequencies", frequencies)
    with without_autocast(wide.device):
        angles = positions.to(wide) @ wide
    return torch.complex(angles.cos(), angles.sin())


def turned(vectors: Tensor, phase: Tensor) -> Tensor:
    pairs = widened("vectors", vectors).contiguous().unflatten(-1, (-1, 2))
    return torch.view_as_real(torch.view_as_complex(pairs) * phase).flatten(-2).to(vectors.dtype)


def unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-8).rsqrt()


def as_patches(images: Tensor, patch: int) -> Tensor:
    """(batch, channels × patch², rows, columns), with zeros past the edges."""
    padded = functional.pad(images, (0, -images.shape[3] % patch, 0, -images.shape[2] % patch))
    return padded.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 1, 4, 5, 2, 3).flatten(1, 3)


def anywhere_in_patch(marked: Tensor, patch: int) -> Tensor:
    """From a mask of pixels (batch, height, width) to one of columns."""
    return as_patches(marked[:, None], patch).any(1)


def as_pixels(grid: Tensor, patch: int, size: Sequence[int]) -> Tensor:
    """Each column's value (..., rows, columns) over its pixels."""
    return grid.repeat_interleave(patch, -2).repeat_interleave(patch, -1)[..., : size[0], : size[1]]


def surroundings(patches: Tensor, columns: Columns, sight: int) -> Tensor:
    """For each column, the patches within `sight` of it, in a row."""
    side = 2 * sight + 1
    windows = functional.pad(patches, [sight] * 4).unfold(2, side, 1).unfold(3, side, 1)
    return columns.packed(windows.permute(0, 2, 3, 1, 4, 5)).flatten(-3)
