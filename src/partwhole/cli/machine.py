"""`bench` and `doctor`, and what the commands that train ask of the machine."""

import ctypes
import platform
import sys
from typing import Annotated

import typer

from partwhole.console.arguments import JsonFlag
from partwhole.console.printing import print_fields, print_json

_NAMES = "training, inference, routing, rules, matrix, attention, memory, error, batch-1 and scaling; or peers, or gpu."


def bench(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help=_NAMES)] = None, as_json: JsonFlag = False
) -> None:
    """Measure the kernels against plain PyTorch, or frozen models against other engines."""
    from partwhole.benchmarks import run_benchmarks
    from partwhole.benchmarks.machine import describe_machine

    machine = describe_machine()
    rows = []
    for row in run_benchmarks([] if name is None else [name]):
        rows.append(row)
        value, baseline = (
            format(row[key], ",.1f" if row[key] >= 2 else ".3f" if row[key] >= 0.01 else ".1e")
            for key in ("value", "baseline")
        )
        print(
            f"{row['case']:36}{value:>9} {row['unit']:15}{row['against']:>13} {baseline:>9}  {row['ratio']:5.2f}×",
            file=sys.stderr if as_json else sys.stdout,
            flush=True,
        )
    if as_json:
        print_json({"machine": machine, "results": rows})
    else:
        processors = ", ".join([*machine["gpus"], machine["processor"]])
        print(f"{processors}, {machine['threads']} threads, {machine['kernels']}, torch {machine['torch']}")


def doctor(as_json: JsonFlag = False) -> None:
    """Show versions, devices, and which kernels are in use."""
    from partwhole.benchmarks.machine import describe_machine

    machine = describe_machine()
    if as_json:
        print_json(machine)
    else:
        print_fields(
            {
                key.replace("_", " "): ", ".join(value) or "none" if isinstance(value, list) else value
                for key, value in machine.items()
            }
        )


def keep_freed_memory() -> None:
    """By default glibc returns each step's tensors to the system, and faulting them back in slows training by half.

    The setting is process-wide, so the command makes it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
