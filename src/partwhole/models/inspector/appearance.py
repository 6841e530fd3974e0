"""Each patch's distance from the nearest good one, in a bounded memory, after PatchCore (Roth et al. 2022)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from partwhole.models.inspector.grids import principal_axes, squared_distances

_DIM = 384
_SHRINKAGE = 0.1  # of the covariance towards the identity, given plenty of patches
_MIN_VARIANCE = 1e-3  # of unit vectors, so that rounding errors stay small beside it
_SELECTION_DIM = 128
_PICKS_AT_ONCE = 128
_PATCHES_AT_ONCE = 2048  # of the memory, so that their distances stay in the cache
_POOL = 6  # times the memory's size: how many patches are gathered before they are thinned


class Appearance(nn.Module):
    mean: Tensor
    projection: Tensor
    memory: Tensor

    def __init__(self, features: int, patches: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("projection", torch.zeros(features, min(_DIM, features)))
        self.register_buffer("memory", torch.zeros(patches, min(_DIM, features)))

    def forward(self, features: Tensor, ignored: Tensor | None = None) -> Tensor:
        """Squared distances (batch, rows, columns). `ignored` is a mask over the memory."""
        vectors, offsets = self.whitened(features).flatten(1, 2), self.memory.square().sum(1)
        offsets = offsets if ignored is None else offsets.masked_fill(ignored, torch.inf)
        nearest = _min_linear(-2 * vectors, self.memory, offsets)
        return (nearest + vectors.square().sum(2)).clamp(min=0).unflatten(1, features.shape[1:3])

    def whitened(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.projection

    def fit_projection(self, features: Tensor) -> None:
        """Whitens the ways in which good pieces (images, rows, columns, features) differ at one place.

        Those are lighting and slight shifts, which then count for less than a change that no good piece shows.
        """
        self.mean = features.mean((0, 1, 2))
        changes = (features - features.mean(0)).flatten(0, 2)
        variances, axes = torch.linalg.eigh(changes.T @ changes / len(changes))
        floor = (_SHRINKAGE + 4 * changes.shape[1] / len(changes)) * variances.mean() + _MIN_VARIANCE / len(variances)
        whitening = axes * (variances.clamp(min=0) + floor).rsqrt()
        self.projection = whitening @ principal_axes((features - self.mean) @ whitening, _DIM)

    def fit_memory(self, images: Iterable[Tensor], size: int) -> Tensor:
        """From each image's features (patches, features). Returns the number of the image that each entry is from."""
        vectors, sources = list[Tensor](), list[Tensor]()

        def thin() -> None:
            pool, numbers = torch.cat(vectors), torch.cat(sources)
            kept = farthest_points(pool[:, :_SELECTION_DIM].contiguous(), size)
            vectors[:], sources[:] = [pool[kept]], [numbers[kept]]

        for number, features in enumerate(images):
            vectors.append(self.whitened(features))
            sources.append(torch.full((len(features),), number))
            if sum(map(len, vectors)) > _POOL * size:
                thin()
        thin()
        self.memory = vectors[0]
        return sources[0]


def farthest_points(vectors: Tensor, count: int) -> Tensor:
    """The indices of a greedy k-centre coreset. Each pass over the vectors makes several picks, among the farthest."""
    if len(vectors) <= count:
        return torch.arange(len(vectors))
    picks, norms = [0], vectors.square().sum(1)
    distances, new = torch.full((len(vectors),), torch.inf), [0]
    while len(picks) < count:
        nearest = torch.addmm(norms[new, None], vectors[new], vectors.T, alpha=-2).amin(0) + norms
        distances = distances.minimum(nearest.clamp(min=0))
        distances[new] = -1
        wanted = min(_PICKS_AT_ONCE, len(picks), count - len(picks))
        top = distances.topk(min(4 * wanted, len(vectors) - len(picks)))
        left, between, new = top.values.numpy(), squared_distances(*[vectors[top.indices]] * 2).numpy(), []
        for _ in range(wanted):
            new.append(int(top.indices[best := left.argmax()]))
            left = left.clip(max=between[best])
            left[best] = -1
        picks += new
    return torch.tensor(picks)


def _min_linear(vectors: Tensor, memory: Tensor, offsets: Tensor) -> Tensor:
    """For each of `vectors` (batch, count, dim), the least over the memory of its dot product plus the offset."""
    if torch.compiler.is_compiling() or not vectors.is_cpu:
        return nn.functional.linear(vectors, memory, offsets).amin(2)
    # A 1×1 convolution goes to oneDNN, which on AMD's processors is twice as fast as a linear layer's MKL.
    pixels = vectors.unsqueeze(2).movedim(3, 1)
    chunks = zip(memory[..., None, None].split(_PATCHES_AT_ONCE), offsets.split(_PATCHES_AT_ONCE), strict=True)
    return torch.stack([nn.functional.conv2d(pixels, *chunk).movedim(1, 3).amin((2, 3)) for chunk in chunks]).amin(0)
