"""Running out of memory: foreseeing it where the system would kill the process, and explaining it elsewhere."""

import contextlib
import errno
import math
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from partwhole.data import Split
from partwhole.errors import InputError
from partwhole.runtime.randomness import seeded
from partwhole.training.options import Options
from partwhole.training.stepper import Stepper

# PyTorch raises a plain RuntimeError for the CPU's allocator, MPS, cuBLAS and cuDNN.
_ALLOCATION_FAILED = re.compile(
    "out of memory|DefaultCPUAllocator|bad[_ ]alloc|ALLOC(ATION)?_FAILED|Invalid buffer size", re.IGNORECASE
)
_LEAST_CHECKED_PIXELS = 2**22  # in a batch. Below this, the trial passes would cost more than they are worth


class OutOfMemoryError(InputError, torch.OutOfMemoryError, MemoryError):
    """Also of the types that it stands for, which callers catch to try a smaller batch."""


@contextlib.contextmanager
def explained(options: Options) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemoryError) or not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(f"Training ran out of memory; {_advice(options)}.") from error


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILED.search(str(error))))
        or (error.__cause__ is not None and is_out_of_memory(error.__cause__))
    )


def require_room(stepper: Stepper, train: Split) -> None:
    """Linux grants more memory than it has, and kills the process that uses it, so there is no error to catch."""
    batch = min(stepper.recipe.batch_size, len(train))
    at_once = math.ceil(batch / (stepper.options.accumulate * stepper.team.size))
    pixels = at_once * math.prod(stepper.model.config.image_shape[1:])
    if stepper.model.device.type != "cpu" or at_once < 3 or pixels < _LEAST_CHECKED_PIXELS:
        return
    one, two = (_saved_bytes(stepper, train, count) for count in (1, 2))
    if (needed := one + (two - one) * (at_once - 1)) > (limit := memory_limit()):
        raise OutOfMemoryError(
            f"Training would run out of memory, since {at_once} images at once need over {needed / 2**30:.1f} GiB and "
            f"{limit / 2**30:.1f} GiB is available; {_advice(stepper.options, math.ceil(2 * needed / limit))}."
        )


def memory_limit() -> float:
    """The bytes that Linux or a container leaves to this process. Other systems swap, or refuse the allocation."""
    limits = [math.inf]
    with contextlib.suppress(OSError):
        sizes = re.findall(r"(?:MemAvailable|SwapFree):\s*(\d+) kB", Path("/proc/meminfo").read_text())
        limits.append(1024 * sum(map(int, sizes)) or math.inf)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def _saved_bytes(stepper: Stepper, train: Split, images: int) -> int:
    """What autograd would keep for the backward pass. Here it keeps nothing, and the model stays as it is."""
    total, counted = 0, WeakIdKeyDictionary()

    def count(tensor: Tensor) -> None:
        nonlocal total
        if (storage := tensor.untyped_storage()) not in counted:
            counted[storage] = True
            total += storage.nbytes()

    with seeded(0), stepper.model.evaluating(), torch.autograd.graph.saved_tensors_hooks(count, torch.empty):
        stepper.model.examine(*stepper.model.lesson(train, torch.arange(images)), 0.0)
    return total


def _advice(options: Options, factor: int = 4) -> str:
    size = "a smaller --size" + (" than {}x{}".format(*options.size) if options.size else "")
    return f"give {size}, or take each batch in pieces with --accumulate {factor * options.accumulate} or more"
