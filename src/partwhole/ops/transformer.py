"""Faster linear layers and attention for a transformer that is not ours, where no gradient is needed."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from partwhole._kernels import native
from partwhole.ops import backends

_MAX_HEAD_DIM = 256  # a head's packed keys and values then stay in the cache


def fast_layers(inputs: Tensor, bfloat16: bool = False) -> contextlib.AbstractContextManager[object]:
    """A context for one call of a network on these inputs, which affects only this thread.

    PyTorch gives both operations to MKL, which runs well below the processor's peak on AMD's. With `bfloat16`, the
    linear layers round their inputs and outputs to it.
    """
    is_plain = not (inputs.requires_grad or torch.is_autocast_enabled("cpu")) and backends.may_run_native(inputs)
    return _FastLayers(bfloat16) if is_plain else contextlib.nullcontext()


def dense_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """`scaled_dot_product_attention` of (batch, heads, tokens, dim), with no mask and no gradient."""
    batch, heads, tokens, _ = queries.shape
    results = queries.new_empty(batch, tokens, heads, values.shape[3]).transpose(1, 2)
    dense = (each if each.stride(3) == 1 else each.contiguous() for each in (queries, keys, values))
    native.library().dense_attention(*map(native.materialize, dense), scale, results)
    return results


class _FastLayers(TorchFunctionMode):
    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and not kwargs and torch.backends.mkldnn.is_available() and _are_plain(args):
            inputs, weight, bias = (each if each is None else each.to(self.dtype) for each in (*args, None)[:3])
            return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "").float()
        if func is functional.scaled_dot_product_attention and _is_dense(args, kwargs):
            scale = kwargs.get("scale")
            return dense_attention(args[0], args[1], args[2], args[0].shape[3] ** -0.5 if scale is None else scale)
        return func(*args, **kwargs)


def _are_plain(tensors: Sequence[Tensor | None]) -> bool:
    given = [each for each in tensors if each is not None]
    return all(each.numel() and not each.requires_grad for each in given) and backends.may_run_native(*given)


def _is_dense(tensors: Sequence[Tensor], options: dict[str, Any]) -> bool:
    if len(tensors) != 3 or any(isinstance(value, Tensor) or value for key, value in options.items() if key != "scale"):
        return False
    queries, keys, values = (each.shape for each in tensors)
    fits = len(queries) == len(keys) == len(values) == 4 and queries[:2] == keys[:2] and keys[:3] == values[:3]
    return fits and queries[3] == keys[3] <= _MAX_HEAD_DIM and _are_plain(tensors)
