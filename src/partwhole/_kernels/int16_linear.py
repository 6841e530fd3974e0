"""A linear layer's weight in 16-bit integers, packed for the kernel. It has no gradient."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels import native

_BLOCK = 16  # see csrc/int16_linear.h
_MAX_VALUE, _MAX_NORM = 32767, 46340


def is_available() -> bool:
    """The kernel needs AVX2 or, in the AVX-512 module, VNNI."""
    return hasattr(native.library(), "int16_linear")


class Int16Linear:
    """Each row of the weight, and of the features in a call, is rounded on a scale of its own."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.outputs, self.inputs = weight.shape
        extra_outputs = -self.outputs % (2 * _BLOCK)
        rows = functional.pad(weight.detach().double(), (0, -self.inputs % _BLOCK, 0, extra_outputs))
        room = _MAX_NORM - math.sqrt(self.inputs)  # rounding adds at most half that root to a norm
        scales = torch.maximum(rows.abs().amax(1) / _MAX_VALUE, rows.norm(dim=1) / room)
        pairs = (rows / scales[:, None]).nan_to_num(0).round().short().contiguous().view(torch.int32)
        self.weight, self.scales = pairs.unflatten(0, (-1, _BLOCK)).mT.contiguous(), scales.float()
        self.bias = torch.zeros_like(self.scales) if bias is None else functional.pad(bias.detach(), (0, extra_outputs))

    def __call__(self, features: Tensor) -> Tensor:
        if features.shape[-1:] != (self.inputs,):
            raise ValueError(f"Expected features of shape (..., {self.inputs}), but received {tuple(features.shape)}.")
        results = features.new_empty(*features.shape[:-1], self.outputs)
        if results.numel():
            rows = native.materialize(features.reshape(-1, self.inputs).contiguous())
            native.library().int16_linear(rows, self.weight, self.scales, self.bias, results.view(-1, self.outputs))
        return results
