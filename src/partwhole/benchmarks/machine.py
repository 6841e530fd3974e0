"""The versions and hardware that affect speed and results, for `doctor` and `bench`."""

import platform
from importlib import metadata
from typing import Any

import torch

from partwhole._kernels import gpu, native
from partwhole.data.readers.downloads import data_folder
from partwhole.runtime.devices import available_devices, has_bfloat16


def describe_machine() -> dict[str, Any]:
    failure, devices = native.load_failure(), available_devices()
    return {
        "partwhole": metadata.version("partwhole"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "platform": platform.platform(),
        "processor": platform.machine(),
        "threads": torch.get_num_threads(),
        "kernels": f"reference, since {failure}" if failure else f"native ({native.instruction_set()})",
        "instruction_sets": list(native.supported_instruction_sets()),
        "devices": devices,
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        "gpu_kernels": "reference",
        "triton_kernels": gpu.load_failure() or 'unmeasured on a GPU, so used only within partwhole.backend("triton")',
        "bfloat16": [name for name in devices if has_bfloat16(torch.device(name))],
        "data_folder": str(data_folder()),
    }
