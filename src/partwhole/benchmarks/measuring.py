"""Time, memory and error, each measured the same way for every benchmark."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

Step = Callable[[], object]

_MIN_ROUNDS, _MAX_ROUNDS, _MIN_SECONDS = 5, 200, 2.0


def milliseconds(*steps: Step, seconds: float | None = None, min_rounds: int | None = None) -> list[float]:
    """Each step's median time, after two calls to warm up.

    The steps are interleaved, so that a change in the machine's load affects them equally.
    """
    for step in (*steps, *steps):
        step()
    rounds: list[list[float]] = []
    seconds, min_rounds = seconds or _MIN_SECONDS, min_rounds or _MIN_ROUNDS
    while len(rounds) < min_rounds or (len(rounds) < _MAX_ROUNDS and sum(map(sum, rounds)) < seconds):
        rounds.append([_seconds(step) for step in steps])
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_extra_gpu_megabytes(step: Step) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def peak_extra_megabytes(step: Step) -> float:
    """How far resident memory rises during one call. Needs Linux with glibc."""
    ctypes.CDLL(None).malloc_trim(0)  # or the step would reuse freed memory that is still resident
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    step()
    return (_status("VmHWM") - before) * 1024 / 1e6


def _status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def relative_error(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The largest error in any tensor, relative to that tensor's largest exact value."""
    return max(float((a - b).detach().abs().max() / b.detach().abs().max()) for a, b in zip(found, exact, strict=True))
