"""Batch normalisation in training, fused with the pooling before it and the ReLU after it."""

from torch import Tensor

from partwhole._kernels import batch_norm
from partwhole.ops import backends
from partwhole.ops.convolution import Pair


def can_fuse(images: Tensor, weight: Tensor, bias: Tensor, pool: Pair) -> bool:
    return backends.may_run_native(images, weight, bias) and batch_norm.supports(images, weight, pool)


def batch_norm_relu(
    images: Tensor, weight: Tensor, bias: Tensor, pool: Pair, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the mean and unbiased variance for the running statistics. Check `can_fuse` first.

    The windows of the max pooling do not overlap, and the last may overhang the image.
    """
    output, mean, variance = batch_norm.BatchNormRelu.apply(images, weight, bias, pool, epsilon)
    count = output.numel() // len(weight)
    return output, mean, variance * (count / (count - 1))
