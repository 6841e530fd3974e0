"""Copying tensors to a device without synchronising it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor.to`, through pinned memory for a GPU, so that the copy does not wait for the work queued there."""
    if tensor.device.type != "cpu":
        return tensor.to(device, dtype)
    if device.type == "cuda" and not torch.compiler.is_compiling():
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, dtype, non_blocking=device.type != "mps")  # MPS might read the source after it is freed


def nested_to_device(value: Any, device: torch.device) -> Any:
    """`to_device` for every tensor in nested tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return to_device(value, device)
    if isinstance(value, dict):
        return {key: nested_to_device(item, device) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = (nested_to_device(item, device) for item in value)
        return getattr(value, "_make", type(value))(items)  # a named tuple's constructor takes no iterable
    return value


def tensor_like(values: Tensor | Sequence[float], other: Tensor) -> Tensor:
    """`values` on the device and in the type of `other`."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=other.dtype, device="cpu")
    return to_device(tensor, other.device, other.dtype)
