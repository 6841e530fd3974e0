"""A stack of convolutions, and any capsules above it, as one native call on weights that are packed once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole._kernels import native
from partwhole._kernels.convolution import Geometry, Pair

# The filters' transforms for Winograd's F(2, 3) and F(4, 3), to match those in csrc/frozen_convolution.h.
_FILTER_TRANSFORMS = {
    2: [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
    4: [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
}
_MIN_TILED_CHANNELS = 8
_MIN_TILES = 8  # with fewer, reading the larger transformed filters takes longer than the multiplications saved


class Layer(NamedTuple):
    """A convolution, max pooling with `ceil_mode`, a scale and a shift for each channel, and a ReLU, in that order."""

    filters: Tensor  # (outputs, inputs, height, width)
    scales: Tensor
    shifts: Tensor
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    pool: Pair = (1, 1)  # each 1 or 2
    rectify: bool = False
    global_pool: bool = False  # whether each channel's mean and maximum follow. At most one layer has it.


class Routing(NamedTuple):
    weight: Tensor  # (children, parents, parent dim, capsule dim)
    iterations: int


class FrozenNetwork:
    """It keeps its arguments, from which a copy or an unpickled one packs its own weights."""

    def __init__(
        self,
        image_shape: Sequence[int],
        layers: Sequence[Layer],
        gains: Sequence[float],
        offsets: Sequence[float],
        capsule_dim: int = 0,
        routing: Routing | None = None,
    ) -> None:
        """Each input channel is first multiplied by its gain, and its offset added."""
        self._arguments = image_shape, layers, gains, offsets, capsule_dim, routing
        self.layers, self.gains, self.offsets = layers, gains, offsets
        self.image_shape, (channels, *size), specs = tuple(image_shape), image_shape, []
        for layer in layers:
            kernel = (layer.filters.shape[2], layer.filters.shape[3])
            size = [Geometry(*each).output_size for each in zip(size, kernel, layer.stride, layer.padding, strict=True)]
            if layer.filters.shape[1] != channels or min(size) < 1 or not set(layer.pool) <= {1, 2}:
                raise ValueError(f"Expected layers that fit images of {self.image_shape} and one another.")
            tile = _tile(channels, size) if (kernel, layer.stride) == ((3, 3), (1, 1)) else 0
            arrays = (
                each.detach().float().contiguous() for each in (_filters(layer, tile), layer.scales, layer.shifts)
            )
            specs.append((*arrays, kernel, layer.stride, layer.padding, layer.pool, tile, layer.rectify))
            channels, size = len(layer.filters), [-(-side // pool) for side, pool in zip(size, layer.pool, strict=True)]
            if layer.global_pool:
                channels, size = 2 * channels, [1, 1]
        self._shape = (*size, channels)
        weight, iterations = (
            (routing.weight.detach().float().contiguous(), routing.iterations) if routing else (None, 0)
        )
        if weight is not None:
            if (weight.shape[0] * capsule_dim, weight.shape[3]) != (math.prod(self._shape), capsule_dim):
                raise ValueError(f"Expected routing weights for {self._shape}, but received {tuple(weight.shape)}.")
            self._shape = weight.shape[1:3]
        pooled = next((index for index, layer in enumerate(layers) if layer.global_pool), -1)
        self._network = native.library().FrozenNetwork(
            self.image_shape[1:], gains, offsets, specs, pooled, capsule_dim, weight, iterations
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, self._arguments

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's output (batch, rows, columns, channels) or, with routing, the parents and their lengths."""
        if images.shape[1:] != self.image_shape:
            raise ValueError(f"Expected images of {self.image_shape}, but received a batch {tuple(images.shape)}.")
        if images.dtype != torch.float32 or not images.is_cpu:
            raise TypeError(f"Expected float32 on the CPU, but received {images.dtype} on {images.device}.")
        images, batch = images.resolve_neg().contiguous(), images.shape[0]
        outputs, lengths = images.new_empty((batch, *self._shape)), images.new_empty((batch, self._shape[0]))
        if batch:
            self._network.run(images.data_ptr(), batch, outputs.data_ptr(), lengths.data_ptr(), torch.get_num_threads())
        return outputs, lengths


def _rebuilt(*arguments: Any) -> FrozenNetwork | None:
    """None where the kernels are missing, so that the model's own layers serve."""
    return None if native.load_failure() else FrozenNetwork(*arguments)


def _tile(channels: int, size: Sequence[int]) -> int:
    """The side of the Winograd tile that takes the fewest multiplications, or 0 for the direct form."""
    counts = {tile: math.prod(-(-side // tile) for side in size) for tile in _FILTER_TRANSFORMS}
    costs = {tile: count * (tile + 2) ** 2 for tile, count in counts.items() if count >= _MIN_TILES}
    costs[0] = 9 * math.prod(size) * 3 // 4  # it has no transforms to pay for
    return min(costs, key=costs.__getitem__) if channels >= _MIN_TILED_CHANNELS else 0


def _filters(layer: Layer, tile: int) -> Tensor:
    """(points, outputs, height, width, inputs)."""
    if not tile:
        return layer.filters.permute(0, 2, 3, 1)[None]
    transform = torch.tensor(_FILTER_TRANSFORMS[tile], dtype=torch.float64, device="cpu")
    return (transform @ layer.filters.double() @ transform.T).flatten(2).permute(2, 0, 1)[:, :, None, None]
