"""Convolution that uses a Toom-Cook (Winograd) kernel where that is faster."""

from numbers import Integral

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import first_layer
from partwhole._kernels.convolution import Geometry, Pair, TiledConvolution, choose_tile
from partwhole.ops import backends

__all__ = ["Geometry", "Pair", "conv2d"]


def conv2d(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    *,
    rectify: bool = False,
) -> Tensor:
    """`torch.nn.functional.conv2d`, several times faster on a CPU for wide layers and large batches.

    The tiled kernel rounds differently, by about 1e-5 of the output's magnitude, and spreads a non-finite pixel over
    its whole tile. Its result is stored channels last.

    Args:
        images: (batch, in_channels, height, width).
        weight: (out_channels, in_channels, kernel_height, kernel_width).
        bias: (out_channels,).
        rectify: apply a ReLU to the result.
    """
    if weight.ndim != 4:
        raise ValueError(
            f"Expected weight of shape (out_channels, in_channels, height, width), but received {tuple(weight.shape)}."
        )
    if images.ndim != 4 or images.shape[1] != weight.shape[1]:
        raise ValueError(
            f"Expected images of shape (batch, {weight.shape[1]}, height, width), but received {tuple(images.shape)}."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"Expected bias of shape ({len(weight)},), but received {tuple(bias.shape)}.")
    stride, padding = _pair("stride", stride, 1), _pair("padding", padding, 0)
    y, x = (Geometry(images.shape[2 + k], weight.shape[2 + k], stride[k], padding[k]) for k in range(2))
    if y.output_size < 1 or x.output_size < 1:
        raise ValueError(
            f"Expected images of at least {y.kernel - 2 * y.padding}×{x.kernel - 2 * x.padding} pixels for this "
            f"kernel, but received shape {tuple(images.shape)}."
        )

    # Under autocast the kernels still compute in float32, while PyTorch's convolution gets about twice as fast.
    autocast = torch.is_autocast_enabled("cpu")
    dtype = torch.get_autocast_dtype("cpu") if autocast else images.dtype
    float_images = images.float() if autocast and images.dtype == dtype else images
    if not backends.may_run_native(float_images, weight, *([] if bias is None else [bias])):
        output = functional.conv2d(images, weight, bias, stride, padding)
    elif not autocast and first_layer.supports(images, weight):
        return first_layer.first_layer(images, weight, bias, stride, padding, rectify)
    elif tile := choose_tile(images, weight, y, x, min_speedup=2 if autocast else 1):
        output = TiledConvolution.apply(float_images, weight, y, x, tile)
        output = (output if bias is None else output.add_(bias.view(-1, 1, 1))).to(dtype)
    elif len(images) * y.output_size * x.output_size < len(weight):
        # The patches are smaller than the weight, which PyTorch's own convolution would repack.
        padded = functional.pad(images, (x.padding, x.padding, y.padding, y.padding))
        patches = padded.unfold(2, y.kernel, y.stride).unfold(3, x.kernel, x.stride).movedim(1, 3).flatten(3)
        output = functional.linear(patches, weight.flatten(1), bias).movedim(3, 1)
    else:
        output = functional.conv2d(images, weight, bias, stride, padding)
    return output.relu_() if rectify else output


def _pair(name: str, value: int | Pair, minimum: int) -> Pair:
    pair = (value, value) if isinstance(value, Integral) else tuple(value)  # type: ignore[arg-type]
    if len(pair) != 2 or not all(isinstance(item, Integral) and item >= minimum for item in pair):
        raise ValueError(f"Expected {name} to be one or two whole numbers from {minimum} up, but received {value!r}.")
    return int(pair[0]), int(pair[1])
