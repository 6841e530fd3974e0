"""Toom-Cook convolution, for autograd, and the estimate of when it pays."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native, toom_cook

Pair = tuple[int, int]

# Measured costs, in multiplications of the kernel's matrix products.
_TRANSFORM_COST = 48  # one number to or from the transformed domain
_CALL_COST = 8e6
_DIRECT_COST = 1.5  # one multiplication of PyTorch's own convolution


class Geometry(NamedTuple):
    """One axis of a convolution."""

    pixels: int
    kernel: int
    stride: int
    padding: int

    @property
    def results(self) -> int:
        return (self.pixels + 2 * self.padding - self.kernel) // self.stride + 1

    def tile_sizes(self, most_points: int) -> range:
        if self.stride > self.kernel:
            return range(0)
        taps = math.ceil(self.kernel / self.stride)
        # The last point brings the rounding error near 1e-4, unless a long kernel's one tile covers the axis.
        points = most_points if taps >= 5 and self.results + taps - 1 <= most_points else most_points - 1
        return range(1, min(self.results, points + 1 - max(taps, 3)) + 1)

    def points(self, tile: int) -> int:
        """Over all phases."""
        return self.stride * (tile - 1) + self.kernel


def paying_tile(images: Tensor, filters: Tensor, y: Geometry, x: Geometry, gain: float) -> Pair | None:
    """The best tile size, if it should be at least `gain` times as fast as the direct form."""
    library = native.library()
    tile, share = _cheapest_tile(*images.shape[:2], len(filters), y, x, library.STRIP, library.MOST_POINTS)
    return tile if gain * share < 1 else None


@functools.lru_cache(maxsize=1024)
def _cheapest_tile(
    batch: int, inputs: int, outputs: int, y: Geometry, x: Geometry, strip: int, most_points: int
) -> tuple[Pair | None, float]:
    """The best tile size, and its estimated time as a share of the direct form's."""
    direct = _DIRECT_COST * batch * inputs * outputs * y.results * x.results * y.kernel * x.kernel
    inputs, outputs = inputs + -inputs % strip, outputs + -outputs % strip

    def multiplications(tile: Pair) -> float:
        tiles = batch * math.ceil(y.results / tile[0]) * math.ceil(x.results / tile[1])
        points = y.points(tile[0]) * x.points(tile[1])
        transformed = tiles * (inputs + outputs / (y.stride * x.stride)) + inputs * outputs
        return points * (tiles * inputs * outputs + _TRANSFORM_COST * transformed) + _CALL_COST

    tile = min(
        itertools.product(y.tile_sizes(most_points), x.tile_sizes(most_points)), key=multiplications, default=None
    )
    return tile, multiplications(tile) / direct if tile and direct else math.inf


class TiledConvolution(torch.autograd.Function):
    """Reads any memory layout, and writes channels last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, filters: Tensor, y: Geometry, x: Geometry, tile: Pair) -> Tensor:
        axes = [toom_cook.axis(size, *geometry[1:]) for size, geometry in zip(tile, (y, x), strict=True)]
        results = native.channels_last(len(images), len(filters), y.results, x.results)
        native.library().convolve(*axes, native.memory(images), native.memory(filters), results)
        ctx.save_for_backward(images, filters)
        ctx.axes, ctx.stride, ctx.padding = axes, (y.stride, x.stride), (y.padding, x.padding)
        return results

    @staticmethod
    def backward(ctx: Any, results_grad: Tensor) -> tuple[Tensor | None, ...]:
        images, filters = ctx.saved_tensors
        needed = ctx.needs_input_grad[:2]
        if native.backward_obstacle(results_grad):
            grads = native.reference_grads(
                lambda *inputs: [functional.conv2d(inputs[0], inputs[1], None, ctx.stride, ctx.padding)],
                (images, filters),
                needed,
                [results_grad],
            )
            return *grads, None, None, None

        library, incoming = native.library(), native.memory(results_grad)
        images_grad = filters_grad = None
        if needed[0]:
            images_grad = native.on_huge_pages(torch.empty_like(images))
            library.convolve_images_grad(*ctx.axes, images_grad, native.memory(filters), incoming)
        if needed[1]:
            filters_grad = native.on_huge_pages(torch.empty_like(filters))
            library.convolve_filters_grad(*ctx.axes, native.memory(images), filters_grad, incoming)
        return images_grad, filters_grad, None, None, None
