"""Faster linear layers and attention for a transformer that is not ours, where no gradient is needed."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from partwhole._kernels import int16_linear, native
from partwhole.ops import backends

_MAX_HEAD_DIM = 256  # a head's packed keys and values then stay in the cache
_MIN_INPUTS = 128  # in a narrower layer, rounding the features costs what the integers save


class QuantizedLinear:
    """A snapshot of `functional.linear` with this weight and bias, in 16-bit integers wherever the kernel can run.

    Its error is about 3e-4 of a typical output, and one row's result never depends on the other rows.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias, self.kernel = weight, bias, int16_linear.Int16Linear(weight, bias)

    @staticmethod
    def supports(weight: Tensor) -> bool:
        return weight.shape[1] >= _MIN_INPUTS and _are_plain([weight]) and int16_linear.is_available()

    def __call__(self, features: Tensor) -> Tensor:
        if _are_plain([features]) and self.supports(self.weight):
            return self.kernel(features)
        return functional.linear(features, self.weight, self.bias)


def fast_attention(inputs: Tensor) -> contextlib.AbstractContextManager[object]:
    """A context for one call of a network on these inputs, which affects only this thread.

    PyTorch gives attention's products to MKL, which runs well below the processor's peak on AMD's.
    """
    return _FastAttention() if _are_plain([inputs]) else contextlib.nullcontext()


def dense_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """`scaled_dot_product_attention` of (batch, heads, tokens, dim), with no mask and no gradient."""
    batch, heads, tokens, _ = queries.shape
    results = queries.new_empty(batch, tokens, heads, values.shape[3]).transpose(1, 2)
    dense = (each if each.stride(3) == 1 else each.contiguous() for each in (queries, keys, values))
    native.library().dense_attention(*map(native.materialize, dense), scale, results)
    return results


class _FastAttention(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and _is_dense(args, kwargs):
            scale = kwargs.get("scale")
            return dense_attention(args[0], args[1], args[2], args[0].shape[3] ** -0.5 if scale is None else scale)
        return func(*args, **kwargs)


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    is_inference = not torch.is_autocast_enabled("cpu") and not any(each.requires_grad for each in tensors)
    return is_inference and backends.may_run_native(*tensors) and all(each.numel() for each in tensors)


def _is_dense(tensors: Sequence[Tensor], options: dict[str, Any]) -> bool:
    if len(tensors) != 3 or any(isinstance(value, Tensor) or value for key, value in options.items() if key != "scale"):
        return False
    queries, keys, values = (each.shape for each in tensors)
    fits = len(queries) == len(keys) == len(values) == 4 and queries[:2] == keys[:2] and keys[:3] == values[:3]
    return fits and queries[3] == keys[3] <= _MAX_HEAD_DIM and _are_plain(tensors)
