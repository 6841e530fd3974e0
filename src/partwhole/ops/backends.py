"""The choice between an op's reference and its kernels."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from partwhole._kernels import gpu, native
from partwhole.errors import BackendError

_NAMES = ("auto", "reference", "native", "triton")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.name = "auto"  # on the instance, or torch.compile would not notice a change


_state = _ThreadState()


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose how ops run in this thread, inside a `with` block.

    "auto", the default, takes the native kernels on a CPU and otherwise "reference", which is plain PyTorch.
    "native" and "triton" force that kernel for routing and attention, and raise `BackendError` where it cannot run.
    `ops.frame_routing` is never forced.
    Activation checkpointing reruns a function during backward, so put the block inside that function.
    """
    if name not in _NAMES:
        raise ValueError(f"There is no back end {name!r}; choose one of {', '.join(_NAMES)}.")
    outer, _state.name = _state.name, name
    try:
        yield
    finally:
        _state.name = outer


def is_forced() -> bool:
    """Whether the user asked for "native" or "triton", which must not fall back to the reference."""
    return _state.name in ("native", "triton")


def may_run_native(*tensors: Tensor) -> bool:
    """Whether the native kernels are allowed and support these tensors."""
    return _state.name != "reference" and native.unsupported_reason(*tensors) is None


def runs_native(op: str, *tensors: Tensor) -> bool:
    """Like `may_run_native`, but raises if a forced back end cannot run `op`. Check `runs_triton` first."""
    if not is_forced():
        return may_run_native(*tensors)
    reason = native.unsupported_reason(*tensors) if _state.name == "native" else "it has no kernel for it"
    if reason:
        raise BackendError.because(_state.name, op, reason)
    return True


def runs_triton(op: str, *tensors: Tensor) -> bool:
    """Whether to use the Triton kernel. It is opt-in, because it has not been validated on a real GPU."""
    if _state.name == "triton" and (reason := gpu.unsupported_reason(*tensors)):
        raise BackendError.because("triton", op, reason)
    return _state.name == "triton"


def is_traced() -> bool:
    """Whether the call is compiled, exported or transformed, where no shape may depend on a tensor's values."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
