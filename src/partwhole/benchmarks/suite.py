"""The benchmarks, and the fresh process that each runs in."""

import functools
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from partwhole._kernels import gpu, native
from partwhole.benchmarks import peers, workloads
from partwhole.benchmarks.measuring import (
    Step,
    milliseconds,
    peak_extra_gpu_megabytes,
    peak_extra_megabytes,
    relative_error,
)
from partwhole.errors import InputError
from partwhole.ops.backends import backend
from partwhole.runtime.devices import has_bfloat16

Row = dict[str, Any]

# By default glibc mmaps every large temporary. That doubles the reference's time, and inflates the speed-up.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def _row(case: str, unit: str, ours: float, against: str, theirs: float) -> Row:
    return {"case": case, "unit": unit, "value": ours, "against": against, "baseline": theirs, "ratio": theirs / ours}


def _timed(case: str, workload: Callable[..., Step], *arguments: Any) -> Row:
    ours, theirs = milliseconds(workload(*arguments), backend("reference")(workload(*arguments)))
    return _row(case, "ms", ours, "reference", theirs)


def _training() -> Iterator[Row]:
    for name in ("capsnet", "compact"):
        yield _timed(f"{name} training step", workloads.training, name)
        if has_bfloat16(torch.device("cpu")):
            half, full = milliseconds(workloads.training(name, bfloat16=True), workloads.training(name))
            yield _row(f"{name} training step, bfloat16", "ms", half, "float32", full)


def _inference() -> Iterator[Row]:
    for name in ("capsnet", "compact"):
        yield _timed(f"{name} inference", workloads.inference, name)


def _routing() -> Iterator[Row]:
    yield _timed("routing, forward and backward", workloads.routing)


def _rules() -> Iterator[Row]:
    """Each routing rule against dynamic routing. With these weights, early exit stops after two iterations."""
    rules = ("attention", "early-exit", "uniform")
    dynamic, *others = milliseconds(workloads.routing(), *(workloads.routing(rule=rule) for rule in rules))
    for name, time in zip(rules, others, strict=True):
        yield _row(f"{name} routing, forward and backward", "ms", time, "dynamic", dynamic)


def _matrix() -> Iterator[Row]:
    yield _timed("matrix training step, batch 32", workloads.training, "matrix", 32)


def _attention() -> Iterator[Row]:
    yield _timed("neighbourhood attention, forward and backward", workloads.attention)


def _batch_of_one() -> Iterator[Row]:
    yield _timed("routing, batch 1", workloads.routing, 1)
    yield _timed("capsnet inference, batch 1", workloads.inference, "capsnet", 1)
    yield _timed("capsnet training step, batch 1", workloads.training, "capsnet", 1)


def _scaling() -> Iterator[Row]:
    """A ratio of one or more means that time grows no faster than the work."""
    capsnet = functools.partial(workloads.training, "capsnet")
    for case, larger, usual in (
        ("routing, batch 1,280", workloads.routing(batch=1280), workloads.routing()),
        ("routing, 11,520 children", workloads.routing(children=11520), workloads.routing()),
        ("capsnet training step, batch 1,280", capsnet(batch=1280), capsnet()),
    ):
        large, small = milliseconds(larger, usual)
        yield _row(case, "ms", large, "10 × a tenth", 10 * small)


def _memory() -> Iterator[Row]:
    if platform.libc_ver()[0] != "glibc":
        print("Measuring memory needs Linux with glibc, so it is left out.", file=sys.stderr)
        return
    matrix = functools.partial(workloads.training, "matrix")
    for case, workload, batch in (("routing", workloads.routing, 128), ("the matrix step", matrix, 32)):
        peaks = []
        for name in ("native", "reference"):
            with backend(name):
                workload(batch=2)()  # starts the threads and loads the code
                peaks.append(peak_extra_megabytes(workload(batch=batch)))
        yield _row(f"{case}'s peak extra memory", "MB", peaks[0], "reference", peaks[1])


def _error() -> Iterator[Row]:
    for case, workload in (
        ("routing", workloads.routing),
        ("attention", workloads.attention),
        ("EM routing", workloads.em_routing),
        ("convolution", workloads.convolution),
    ):
        with backend("reference"):
            exact, single = workload(dtype=torch.float64)(), workload()()
        ours, theirs = relative_error(workload()(), exact), relative_error(single, exact)
        yield _row(f"{case} against float64", "relative error", ours, "reference", theirs)


def _peers() -> Iterator[Row]:
    for case, ours, peer, theirs in peers.timings():
        yield _row(case, "ms", ours, peer, theirs)


def _gpu(device: str = "cuda") -> Iterator[Row]:
    """The Triton kernels, against the reference as it is and under `torch.compile`."""
    cases: dict[str, Callable[..., workloads.ForwardBackward]] = {
        "routing, batch 128": workloads.routing,
        "routing, batch 1,024": functools.partial(workloads.routing, 1024),
        "neighbourhood attention": workloads.attention,
    }
    for case, workload in cases.items():
        ours, eager, compiled = (
            backend(name)(workload(target=workloads.Target(device, is_compiled)))
            for name, is_compiled in (("triton", False), ("reference", False), ("reference", True))
        )
        times = milliseconds(ours, eager, compiled)
        yield _row(case, "ms", times[0], "eager", times[1])
        yield _row(case, "ms", times[0], "compiled", times[2])
        yield _row(case, "MB", peak_extra_gpu_megabytes(ours), "eager", peak_extra_gpu_megabytes(eager))
        exact = backend("reference")(workload(dtype=torch.float64, target=workloads.Target(device)))()
        yield _row(case, "relative error", relative_error(ours(), exact), "eager", relative_error(eager(), exact))


BENCHMARKS: dict[str, Callable[[], Iterator[Row]]] = {
    "training": _training,
    "inference": _inference,
    "routing": _routing,
    "rules": _rules,
    "matrix": _matrix,
    "attention": _attention,
    "memory": _memory,
    "error": _error,
    "batch-1": _batch_of_one,
    "scaling": _scaling,
    "peers": _peers,
    "gpu": _gpu,
}


def run_benchmarks(names: Sequence[str]) -> Iterator[Row]:
    """Each row compares `value` with `baseline`. A `ratio` above one is in the kernels' favour."""
    names = names or [name for name in BENCHMARKS if name not in ("peers", "gpu")]
    if unknown := [name for name in names if name not in BENCHMARKS]:
        raise InputError(f"There is no benchmark {unknown[0]!r}; choose one of {', '.join(BENCHMARKS)}.")
    gpu_failure = gpu.load_failure() if torch.cuda.is_available() else "PyTorch finds no CUDA device"
    if failure := gpu_failure if "gpu" in names else native.load_failure():
        raise InputError(f"There is nothing to compare, since {failure}.")
    for name in names:
        command = [sys.executable, "-P", "-m", "partwhole.benchmarks", name]
        output = subprocess.run(command, env=os.environ | _KEEP_FREED_MEMORY, stdout=subprocess.PIPE, check=True).stdout
        yield from ({"benchmark": name, **row} for row in json.loads(output))
