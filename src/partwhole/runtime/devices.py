"""Where, and in what precision, a model runs."""

import torch

from partwhole.errors import InputError


def available_devices() -> list[str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = 0 if accelerator is None else torch.accelerator.device_count()
    return ["cpu", *(f"{accelerator}:{index}" for index in range(count))]


def choose_device(name: str | torch.device) -> torch.device:
    """A device by PyTorch's name for it, or "gpu" for the first accelerator of any kind.

    "auto" is CUDA or else the CPU: the tests cover no other kind, so the others are used only on request.
    """
    available, wanted = available_devices(), str(name).lower()
    if wanted == "auto":
        return torch.device("cuda:0" if "cuda:0" in available else "cpu")
    if wanted == "gpu" and len(available) > 1:
        return torch.device(available[1])
    for candidate in (wanted, f"{wanted}:0"):
        if candidate in available:
            return torch.device(candidate)
    raise InputError(f"There is no device {str(name)!r} here; choose one of {', '.join(available)}.")


def check_precision(precision: str, device: torch.device) -> None:
    if precision == "float16" and device.type == "cpu":
        raise InputError("float16 is for GPUs; on a CPU use bfloat16 or float32.")
    if precision == "bfloat16" and not has_bfloat16(device):
        raise InputError(f"This {device} has no bfloat16 instructions, so it would be slower; use float32.")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
