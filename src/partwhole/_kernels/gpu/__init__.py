"""The Triton kernels. Their modules import Triton, so they are imported only once `obstacle` has passed."""

import importlib.util

from torch import Tensor

from partwhole._kernels import native
from partwhole.errors import BackendError


def load_failure() -> str | None:
    return None if importlib.util.find_spec("triton") else "Triton is not installed; PyTorch's CUDA builds bring it"


def obstacle(*tensors: Tensor) -> str | None:
    """Why a kernel cannot take these tensors, or None if it can."""
    if reason := native.memory_obstacle(*tensors) or load_failure():
        return reason
    import triton

    for tensor in tensors:
        if not (tensor.is_cuda or (tensor.is_cpu and triton.knobs.runtime.interpret)):
            return f"a tensor is on {tensor.device}; move it to a CUDA device, or start Python with TRITON_INTERPRET=1"
    return None


def incoming(op: str, *grads: Tensor | None) -> list[Tensor | None]:
    """The gradients of an op's outputs, as its backward kernels read them."""
    if reason := native.backward_obstacle(*(grad for grad in grads if grad is not None), of=obstacle):
        raise BackendError.because("triton", f"{op}'s backward pass", reason)
    return [None if (plain := native.memory(grad)) is None else plain.contiguous() for grad in grads]
