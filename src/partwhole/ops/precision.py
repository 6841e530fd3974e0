"""The precision in which ops compute."""

import contextlib

import torch
from torch import Tensor


def upcast(name: str, tensor: Tensor) -> Tensor:
    """Cast to at least float32: half precision overflows in squared lengths, and loses accuracy in long sums."""
    if not tensor.is_floating_point():
        raise TypeError(f"Expected {name} to be floating point, but received {tensor.dtype}.")
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    # PyTorch 2.10 cannot compile is_autocast_available.
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()
