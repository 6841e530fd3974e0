"""Max pooling, batch normalisation by the batch's statistics and a ReLU as one layer, for autograd."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native
from partwhole._kernels.convolution import Pair


def supports(images: Tensor, weight: Tensor, pool: Pair) -> bool:
    """The kernel takes channels that fill whole SIMD vectors and windows up to 2×2. A variance needs two values."""
    fits = images.ndim == 4 and images.shape[1] == len(weight) and 2 * len(weight) % native.library().STRIP == 0
    fits = fits and max(pool) <= 2
    return fits and images.numel() > 0 and len(images) * math.prod(_pooled_size(images, pool)) > 1


def reference(images: Tensor, weight: Tensor, bias: Tensor, pool: Pair, epsilon: float) -> Tensor:
    pooled = functional.max_pool2d(images, pool, ceil_mode=True)
    return functional.batch_norm(pooled, None, None, weight, bias, training=True, eps=epsilon).relu()


class BatchNormRelu(torch.autograd.Function):
    """Returns the output, channels last, and the batch's mean and biased variance."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, pool: Pair, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        shape = (*images.shape[:2], *_pooled_size(images, pool))
        output, pooled = native.channels_last(*shape), None if pool == (1, 1) else native.channels_last(*shape)
        mean, variance = weight.new_empty(len(weight)), weight.new_empty(len(weight))
        ctx.pool, ctx.epsilon = pool, epsilon
        ctx.save_for_backward(*(saved := (images, pooled, weight, bias, mean, variance)))
        ctx.mark_non_differentiable(mean, variance)
        native.library().batch_norm(_arrays(ctx, *saved), _pixels(output))
        return output, mean, variance

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        images, _pooled, weight, bias, *_statistics = saved = ctx.saved_tensors
        if native.unsupported_backward_reason(output_grad):
            grads = native.reference_grads(
                lambda *inputs: [reference(inputs[0], inputs[1], inputs[2], ctx.pool, ctx.epsilon)],
                (images, weight, bias),
                ctx.needs_input_grad[:3],
                [output_grad],
            )
            return *grads, None, None

        images_grad = native.channels_last(*images.shape)
        weight_grad, bias_grad = weight.new_empty(len(weight)), weight.new_empty(len(weight))
        native.library().batch_norm_backward(
            _arrays(ctx, *saved), _pixels(output_grad), _pixels(images_grad), weight_grad, bias_grad
        )
        return images_grad, weight_grad, bias_grad, None, None


def _pooled_size(images: Tensor, pool: Pair) -> Pair:
    return -(-images.shape[2] // pool[0]), -(-images.shape[3] // pool[1])


def _pixels(images: Tensor) -> Tensor | None:
    return native.materialize(images.permute(0, 2, 3, 1).contiguous())


def _arrays(ctx: Any, images: Tensor, pooled: Tensor | None, *vectors: Tensor) -> tuple[object, ...]:
    pixels, dense = _pixels(images), (native.materialize(each.contiguous()) for each in vectors)
    return pixels, ctx.pool, pixels if pooled is None else _pixels(pooled), *dense, ctx.epsilon
