"""Toom-Cook convolution, for autograd, and a cost model for when to use it."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native, toom_cook

Pair = tuple[int, int]

# Measured costs, in units of one multiplication in the kernel's matrix products.
_TRANSFORM_COST = 48  # one number to or from the transformed domain
_CALL_COST = 8e6
_DIRECT_COST = 1.5  # one multiplication of PyTorch's own convolution


class Geometry(NamedTuple):
    """One axis of a convolution."""

    input_size: int
    kernel: int
    stride: int
    padding: int

    @property
    def output_size(self) -> int:
        return (self.input_size + 2 * self.padding - self.kernel) // self.stride + 1

    def tile_sizes(self, max_points: int) -> range:
        if self.stride > self.kernel:
            return range(0)
        taps = math.ceil(self.kernel / self.stride)
        # Using all interpolation points raises the rounding error to about 1e-4, except for a long kernel whose
        # single tile covers the axis.
        points = max_points if taps >= 5 and self.output_size + taps - 1 <= max_points else max_points - 1
        return range(1, min(self.output_size, points + 1 - max(taps, 3)) + 1)

    def points(self, tile: int) -> int:
        """The number of interpolation points of a tile, summed over the phases of the stride."""
        return self.stride * (tile - 1) + self.kernel


def choose_tile(images: Tensor, filters: Tensor, y: Geometry, x: Geometry, min_speedup: float) -> Pair | None:
    """The best tile size, if it should be at least `min_speedup` times as fast as PyTorch's convolution."""
    library = native.library()
    tile, relative_time = _cheapest_tile(*images.shape[:2], len(filters), y, x, library.STRIP, library.MOST_POINTS)
    return tile if min_speedup * relative_time < 1 else None


@functools.lru_cache(maxsize=1024)
def _cheapest_tile(
    batch: int, inputs: int, outputs: int, y: Geometry, x: Geometry, strip: int, max_points: int
) -> tuple[Pair | None, float]:
    """The best tile size, and its estimated time relative to PyTorch's convolution."""
    direct = _DIRECT_COST * batch * inputs * outputs * y.output_size * x.output_size * y.kernel * x.kernel
    inputs, outputs = inputs + -inputs % strip, outputs + -outputs % strip

    def multiplications(tile: Pair) -> float:
        tiles = batch * math.ceil(y.output_size / tile[0]) * math.ceil(x.output_size / tile[1])
        points = y.points(tile[0]) * x.points(tile[1])
        transformed = tiles * (inputs + outputs / (y.stride * x.stride)) + inputs * outputs
        return points * (tiles * inputs * outputs + _TRANSFORM_COST * transformed) + _CALL_COST

    tile = min(itertools.product(y.tile_sizes(max_points), x.tile_sizes(max_points)), key=multiplications, default=None)
    return tile, multiplications(tile) / direct if tile and direct else math.inf


class TiledConvolution(torch.autograd.Function):
    """Reads any memory layout, and writes channels last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, filters: Tensor, y: Geometry, x: Geometry, tile: Pair) -> Tensor:
        axes = [toom_cook.axis(size, *geometry[1:]) for size, geometry in zip(tile, (y, x), strict=True)]
        output = native.channels_last(len(images), len(filters), y.output_size, x.output_size)
        native.library().convolve(*axes, *map(native.materialize, (images, filters)), output, torch.get_num_threads())
        ctx.save_for_backward(images, filters)
        ctx.axes, ctx.stride, ctx.padding = axes, (y.stride, x.stride), (y.padding, x.padding)
        return output

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        images, filters = ctx.saved_tensors
        needed = ctx.needs_input_grad[:2]
        if native.unsupported_backward_reason(output_grad):
            grads = native.reference_grads(
                lambda *inputs: [functional.conv2d(inputs[0], inputs[1], None, ctx.stride, ctx.padding)],
                (images, filters),
                needed,
                [output_grad],
            )
            return *grads, None, None, None

        images_grad, filters_grad = (
            native.use_huge_pages(torch.empty_like(each)) if need else None
            for each, need in zip((images, filters), needed, strict=True)
        )
        tensors = map(native.materialize, (images, filters, output_grad))
        native.library().convolve_backward(*ctx.axes, *tensors, images_grad, filters_grad, torch.get_num_threads())
        return images_grad, filters_grad, None, None, None
