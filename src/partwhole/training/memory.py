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
from partwhole.options import Options
from partwhole.runtime.randomness import seeded
from partwhole.training.train_step import TrainStep

# PyTorch raises a plain RuntimeError for the CPU's allocator, MPS, cuBLAS and cuDNN.
_ALLOCATION_FAILED = re.compile(
    "out of memory|DefaultCPUAllocator|bad[_ ]alloc|ALLOC(ATION)?_FAILED|Invalid buffer size", re.IGNORECASE
)
_MIN_CHECKED_PIXELS = 2**22  # in a batch. Below this, the trial passes would cost more than they are worth


class OutOfMemoryError(InputError, torch.OutOfMemoryError, MemoryError):
    """Derives from the errors that it replaces, so that code that catches those to retry with a smaller batch works."""


@contextlib.contextmanager
def explain_out_of_memory(options: Options) -> Iterator[None]:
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


def require_batch_fits(train_step: TrainStep, train: Split) -> None:
    """Refuse a batch that cannot fit. Linux overcommits memory and kills the process, leaving no error to catch."""
    batch = min(train_step.recipe.batch_size, train_step.recipe.epoch_size(len(train)))
    at_once = math.ceil(batch / (train_step.options.accumulate * train_step.context.world_size))
    pixels = at_once * math.prod(train_step.model.config.image_shape[1:])
    if train_step.model.device.type != "cpu" or at_once < 3 or pixels < _MIN_CHECKED_PIXELS:
        return
    one, two = (_saved_bytes(train_step, train, count) for count in (1, 2))
    if (needed := one + (two - one) * (at_once - 1)) > (limit := memory_limit()):
        raise OutOfMemoryError(
            f"Training would run out of memory, since {at_once} images at once need over {needed / 2**30:.1f} GiB and "
            f"{limit / 2**30:.1f} GiB is available; {_advice(train_step.options, math.ceil(2 * needed / limit))}."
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


def _saved_bytes(train_step: TrainStep, train: Split, images: int) -> int:
    """The bytes that autograd would save for the backward pass, measured without saving them or changing the model."""
    total, counted = 0, WeakIdKeyDictionary()

    def count(tensor: Tensor) -> None:
        nonlocal total
        if (storage := tensor.untyped_storage()) not in counted:
            counted[storage] = True
            total += storage.nbytes()

    with seeded(0), train_step.model.evaluating(), torch.autograd.graph.saved_tensors_hooks(count, torch.empty):
        train_step.model.training_step(*train_step.model.get_batch(train, torch.arange(images) % len(train)), 0.0)
    return total


def _advice(options: Options, factor: int = 4) -> str:
    size = "a smaller --size" + (" than {}x{}".format(*options.size) if options.size else "")
    return f"give {size}, or take each batch in pieces with --accumulate {factor * options.accumulate} or more"
