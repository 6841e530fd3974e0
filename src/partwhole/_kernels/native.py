"""Loading the compiled kernels, and checking whether they support a call."""

import ctypes
import functools
import importlib
import os
import platform
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from torch import Tensor
from torch.autograd import forward_ad

from partwhole.errors import InputError

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
# Windows does not search a library's dependencies for a symbol.
_TORCH_LIBRARY = "torch_cpu.dll" if os.name == "nt" else torch._C.__file__
_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir"
_BUILD_ADVICE = {
    "Windows": 'add "C++ Clang tools for Windows" in the Visual Studio Installer, as MSVC cannot build them, '
    f'and in the source folder delete "build" and run `{_REINSTALL} -C cmake.args=-TClangCL .`',
    "Darwin": f"run `xcode-select --install`, and then `{_REINSTALL} .` in the source folder",
    "Linux": "install GCC or Clang and Python's headers (g++ and python3-dev on Debian), "
    f"and then run `{_REINSTALL} .` in the source folder",
}


def supported_instruction_sets() -> tuple[str, ...]:
    """The instruction sets that this processor supports, from the slowest to the fastest."""
    count = {"AVX2": 2, "AVX512": 3}.get(torch.backends.cpu.get_cpu_capability(), 1)
    return INSTRUCTION_SETS[:count]


def instruction_set() -> str:
    """The fastest supported instruction set, unless `PARTWHOLE_ISA` names another."""
    supported = supported_instruction_sets()
    name = os.environ.get("PARTWHOLE_ISA", "").lower() or supported[-1]
    if name not in supported:
        raise InputError(
            f"PARTWHOLE_ISA is {name!r}, but this processor runs only {', '.join(supported)}: "
            "unset it or choose one of those."
        )
    return name


def library(width: int = 16) -> ModuleType:
    """The kernel module for work that fills `width` SIMD lanes. Up to 8, AVX2 beats a half-empty AVX-512 vector."""
    name = instruction_set()
    return _load("avx2" if name == "avx512" and width <= 8 and not os.environ.get("PARTWHOLE_ISA") else name)


@functools.cache
def _load(name: str) -> ModuleType:
    module = importlib.import_module(f"partwhole._kernels._{name}")
    parallel_for = ctypes.CDLL(_TORCH_LIBRARY).torch_parallel_for
    module.set_parallel_for(ctypes.cast(parallel_for, ctypes.c_void_p).value)
    return module


def load_failure() -> str | None:
    """Why the kernels did not load, or None if they did. The first failure also warns."""
    return _load_failure(instruction_set())


@functools.cache
def _load_failure(name: str) -> str | None:
    try:
        _load(name)
    except (ImportError, OSError, AttributeError) as error:
        failure = f"the native kernels did not load ({error})"
        if isinstance(error, ModuleNotFoundError):
            failure = "the native kernels did not load (this installation was built without them)"
        advice = _BUILD_ADVICE.get(platform.system(), _BUILD_ADVICE["Linux"])
        warnings.warn(f"partwhole runs on plain PyTorch, which is slower, since {failure}; {advice}.", stacklevel=1)
        return failure
    return None


def unsupported_reason(*tensors: Tensor) -> str | None:
    """Why a kernel cannot take these tensors, or None if it can."""
    off_cpu = [f"a tensor is on {tensor.device}, not the CPU" for tensor in tensors if tensor.device.type != "cpu"]
    return off_cpu[0] if off_cpu else unreadable_reason(*tensors) or load_failure()


def unreadable_reason(*tensors: Tensor) -> str | None:
    """Why no kernel, on any device, can read these tensors as plain memory."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():  # type: ignore[attr-defined]
        return "the call is being compiled, traced or exported"
    if torch._C._are_functorch_transforms_active():
        return "the call is inside a torch.func transform"
    for tensor in tensors:
        if tensor.dtype != torch.float32:
            return f"the kernels compute in float32, and a tensor is {tensor.dtype}"
        if type(tensor) not in (Tensor, torch.nn.Parameter) or not torch._C._has_storage(tensor):
            return "a tensor is a subclass or a wrapper, not plain memory"
        if forward_ad.unpack_dual(tensor).tangent is not None:
            return "the kernels have no forward-mode derivative"
    return None


def unsupported_backward_reason(*grads: Tensor, check: Callable[..., str | None] = unsupported_reason) -> str | None:
    """Why a kernel cannot do a backward pass for these incoming gradients, or None if it can."""
    return "the kernels have no second derivative" if torch.is_grad_enabled() else check(*grads)


def materialize(tensor: Tensor | None) -> Tensor | None:
    """A detached tensor whose memory holds its values: PyTorch's lazy negation and lazy zeros are resolved."""
    if tensor is None:
        return None
    # Autograd can pass a gradient of zeros that has no memory at all.
    return torch.zeros_like(tensor) if tensor._is_zerotensor() else tensor.detach().resolve_neg()


def use_huge_pages(tensor: Tensor) -> Tensor:
    """Back a new tensor with huge pages. For a large one, 4 kB page faults would cost more than filling it."""
    library().advise_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def channels_last(*shape: int) -> Tensor:
    return use_huge_pages(torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last))


def reference_grads(
    reference: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    needed: Sequence[bool],
    output_grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradients of the `needed` inputs by autograd on the reference, for a backward pass that a kernel lacks."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # If one input was computed from another, these views stop autograd from also following that path.
        aliases = [tensor.view_as(tensor) for tensor in inputs]
        pairs = [
            (output, grad)
            for output, grad in zip(reference(*aliases), output_grads, strict=True)
            if grad is not None and output.requires_grad
        ]
    wanted = [alias for alias, need in zip(aliases, needed, strict=True) if need]
    outputs, grads = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=create_graph))
    return [next(found) if need else None for need in needed]
