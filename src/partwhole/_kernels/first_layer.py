"""A convolution of few input channels, with its bias and ReLU, for autograd. Images get no gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native
from partwhole._kernels.convolution import Geometry, Pair

_GROUPS = 32  # partial sums of the gradient; fixed, so that any number of threads gives the same bits


def supports(images: Tensor, weight: Tensor) -> bool:
    """The kernel takes up to 4 input channels, and output channels that fill whole pairs of SIMD vectors."""
    wants_grad = images.requires_grad and torch.is_grad_enabled()
    fits = weight.shape[1] <= 4 and len(weight) % native.library().STRIP == 0
    return fits and not wants_grad and images.numel() > 0 and weight.numel() > 0


def first_layer(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair, rectify: bool
) -> Tensor:
    padded = functional.pad(images, (padding[1], padding[1], padding[0], padding[0])).contiguous()
    return _FirstLayer.apply(padded, weight, weight.new_zeros(len(weight)) if bias is None else bias, stride, rectify)


class _FirstLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, stride: Pair, rectify: bool) -> Tensor:
        size = [Geometry(images.shape[2 + k], weight.shape[2 + k], stride[k], padding=0).output_size for k in range(2)]
        output = native.channels_last(len(images), len(weight), *size)
        filters = torch.cat([weight.flatten(1).T, bias.unsqueeze(0)]).contiguous()
        ctx.settings = (tuple(weight.shape[2:]), stride, rectify)
        native.library().first_layer(native.materialize(images), output.permute(0, 2, 3, 1), *ctx.settings, filters)
        ctx.save_for_backward(images, weight, bias, output if rectify else None)
        return output

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, bias, output = ctx.saved_tensors
        _, stride, rectify = ctx.settings
        if native.unsupported_backward_reason(output_grad):

            def reference(weight: Tensor, bias: Tensor) -> list[Tensor]:
                plain = functional.conv2d(images, weight, bias, stride)
                return [plain.relu() if rectify else plain]

            grads = native.reference_grads(reference, (weight, bias), ctx.needs_input_grad[1:3], [output_grad])
            return None, *grads, None, None

        grad = output_grad.permute(0, 2, 3, 1).contiguous()
        mask = output.permute(0, 2, 3, 1).contiguous() if rectify else grad
        partial = weight.new_zeros(_GROUPS, weight[0].numel() + 1, len(weight))
        native.library().first_layer_backward(
            native.materialize(images.contiguous()),
            native.materialize(mask),
            *ctx.settings,
            native.materialize(grad),
            partial,
        )
        total = partial.sum(0)
        return None, total[:-1].T.reshape(weight.shape), total[-1], None, None
