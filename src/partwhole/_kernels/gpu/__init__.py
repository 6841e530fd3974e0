"""The Triton kernels. Their modules import Triton, so import them only if `unsupported_reason` returns None."""

import importlib.util

from torch import Tensor

from partwhole._kernels import native
from partwhole.errors import BackendError


def load_failure() -> str | None:
    return None if importlib.util.find_spec("triton") else "Triton is not installed; PyTorch's CUDA builds bring it"


def unsupported_reason(*tensors: Tensor) -> str | None:
    """Why a kernel cannot take these tensors, or None if it can."""
    if reason := native.unreadable_reason(*tensors) or load_failure():
        return reason
    import triton

    for tensor in tensors:
        if not (tensor.is_cuda or (tensor.is_cpu and triton.knobs.runtime.interpret)):
            return f"a tensor is on {tensor.device}; move it to a CUDA device, or start Python with TRITON_INTERPRET=1"
    return None


def checked_grads(op: str, *grads: Tensor | None) -> list[Tensor | None]:
    """An op's output gradients as contiguous tensors. Raises if its backward kernels cannot take them."""
    if reason := native.unsupported_backward_reason(
        *(grad for grad in grads if grad is not None), check=unsupported_reason
    ):
        raise BackendError.because("triton", f"{op}'s backward pass", reason)
    return [None if (plain := native.materialize(grad)) is None else plain.contiguous() for grad in grads]
