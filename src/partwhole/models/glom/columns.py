"""The columns of a batch of images, packed into one tensor, and their rotary position embedding (Su et al. 2021).

A state vector is read as pairs of coordinates. In the *global* frame each pair is rotated by a frequency times the
column's position; in the column's *local* frame it is not. The networks work in the local frame, so they see only
relative positions. Attention and the losses compare vectors in the global frame, where two columns agree only if they
represent the same object at the same place.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._reference.attention import dense_attention
from partwhole.models.glom.config import AttentionWindow
from partwhole.ops.attention import Neighbourhood, Packing
from partwhole.ops.precision import upcast, without_autocast
from partwhole.runtime.transfer import to_device


class Columns:
    """The active columns of a batch, and the conversions between grid and packed layouts and between frames.

    Args:
        mask: bool (batch, rows, columns), true at the active columns. Packed tensors hold only those, as (count, ...).
        frequencies: the rotary frequencies, (levels, 2, dim / 2).
        attention_windows: one for each level.
    """

    def __init__(self, mask: Tensor, frequencies: Tensor, attention_windows: Sequence[AttentionWindow]) -> None:
        self.mask = to_device(mask, frequencies.device)
        self.counts = self.mask.sum((1, 2))
        self.neighbourhoods = [Neighbourhood(self.mask, *window) for window in attention_windows]
        self.prepare(mask, frequencies)

    def prepare(self, mask: Tensor, frequencies: Tensor) -> None:
        self.packing = Packing(mask, frequencies.device)
        self.phases = rotary_phases(torch.stack(self.packing.indices[1:], 1), frequencies).unbind()
        self.inverse_phases = [phase.conj().resolve_conj() for phase in self.phases]

    def pack(self, grid: Tensor) -> Tensor:
        return self.packing.pack(grid)

    def unpack(self, values: Tensor) -> Tensor:
        return self.packing.unpack(values)

    def image_means(self, values: Tensor) -> Tensor:
        """From packed vectors to their mean over each image's active columns, (batch, dim)."""
        return self.unpack(values).sum((1, 2)) / self.counts.clamp_min(1)[:, None]

    def to_global(self, vectors: Tensor, level: int) -> Tensor:
        return rotate(vectors, self.phases[level])

    def to_local(self, vectors: Tensor, level: int) -> Tensor:
        return rotate(vectors, self.inverse_phases[level])

    def attend(self, local: Tensor, level: int, beta: Tensor) -> Tensor:
        """Lateral attention, computed in the global frame. It takes and returns packed local vectors."""
        attended = self.neighbourhoods[level].attend(self.to_global(local, level), beta, self.packing)
        return self.to_local(attended, level).to(local.dtype)  # attention computes in at least float32

    def local_states(self, states: Tensor) -> list[Tensor]:
        """From global states (batch, levels, rows, columns, dim) to each level's packed local vectors."""
        return [self.to_local(self.pack(grid), level) for level, grid in enumerate(states.unbind(1))]

    def global_states(self, states: Sequence[Tensor]) -> Tensor:
        """The inverse of `local_states`, with zeros at inactive columns."""
        return torch.stack([self.unpack(self.to_global(local, level)) for level, local in enumerate(states)], 1)


class TracedColumns(Columns):
    """`Columns` for torch.compile and export, which allow neither data-dependent shapes nor complex numbers.

    Every grid cell is computed and then masked, so "packed" tensors are (batch, cells, ...).
    """

    def prepare(self, mask: Tensor, frequencies: Tensor) -> None:
        indices = torch.cartesian_prod(*(torch.arange(side, device=mask.device) for side in mask.shape[1:]))
        angles = (indices.to(frequencies)[:, :, None] * frequencies[:, None]).sum(2)
        self.cosines, self.sines = angles.cos(), angles.sin()
        self.adjacency = [each.adjacency() for each in self.neighbourhoods]

    def pack(self, grid: Tensor) -> Tensor:
        return grid.flatten(1, 2)

    def unpack(self, values: Tensor) -> Tensor:
        return values.unflatten(1, self.mask.shape[1:]) * self.mask[..., None]

    def to_global(self, vectors: Tensor, level: int) -> Tensor:
        return self._rotate(vectors, self.cosines[level], self.sines[level])

    def to_local(self, vectors: Tensor, level: int) -> Tensor:
        return self._rotate(vectors, self.cosines[level], -self.sines[level])

    def attend(self, local: Tensor, level: int, beta: Tensor) -> Tensor:
        vectors = self.to_global(local, level)
        with without_autocast(local.device):
            return self.to_local(dense_attention(vectors, beta, self.adjacency[level], self.mask.flatten(1)), level)

    @staticmethod
    def _rotate(vectors: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        x, y = vectors.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([x * cosines - y * sines, x * sines + y * cosines], -1).flatten(-2)


def rotary_phases(positions: Tensor, frequencies: Tensor) -> Tensor:
    """The rotations at positions (count, 2), as unit complex numbers (levels, count, dim / 2)."""
    frequencies = upcast("frequencies", frequencies)
    with without_autocast(frequencies.device):
        angles = positions.to(frequencies) @ frequencies
    return torch.complex(angles.cos(), angles.sin())


def rotate(vectors: Tensor, phase: Tensor) -> Tensor:
    """Rotate each pair of coordinates of vectors (..., dim) by its complex `phase` (..., dim / 2)."""
    pairs = upcast("vectors", vectors).contiguous().unflatten(-1, (-1, 2))
    return torch.view_as_real(torch.view_as_complex(pairs) * phase).flatten(-2).to(vectors.dtype)


def normalize(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-8).rsqrt()


def patchify(images: Tensor, patch: int) -> Tensor:
    """Non-overlapping patches, (batch, channels × patch², rows, columns). The last ones are padded with zeros."""
    padded = functional.pad(images, (0, -images.shape[3] % patch, 0, -images.shape[2] % patch))
    return padded.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 1, 4, 5, 2, 3).flatten(1, 3)


def patch_mask(marked: Tensor, patch: int) -> Tensor:
    """From a pixel mask (batch, height, width) to a column mask, true where any pixel of the patch is."""
    return patchify(marked[:, None], patch).any(1)


def as_pixels(grid: Tensor, patch: int, size: Sequence[int]) -> Tensor:
    """Upsample a value per column (..., rows, columns) to a value per pixel of an image of `size`."""
    return grid.repeat_interleave(patch, -2).repeat_interleave(patch, -1)[..., : size[0], : size[1]]


def receptive_fields(patches: Tensor, columns: Columns, radius: int) -> Tensor:
    """For each active column, the patches within `radius` of it, flattened into one vector."""
    side = 2 * radius + 1
    windows = functional.pad(patches, [radius] * 4).unfold(2, side, 1).unfold(3, side, 1)
    return columns.pack(windows.permute(0, 2, 3, 1, 4, 5)).flatten(-3)
