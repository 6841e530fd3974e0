"""Checkpoints' share of the time, and memory over a long run, on Linux: python scripts/measure_training.py"""

import tempfile
import time
from pathlib import Path

import partwhole
from partwhole.cli.machine import keep_freed_memory
from partwhole.data import make_figures
from partwhole.training.checkpoint_manager import CheckpointManager

keep_freed_memory()
checkpoint, log, spent, resident = CheckpointManager.save, CheckpointManager.log, [], []


def timed(*arguments) -> None:
    start = time.monotonic()
    checkpoint(*arguments)
    spent.append(time.monotonic() - start)


def weighed(*arguments) -> None:
    log(*arguments)
    status = Path("/proc/self/status").read_text()
    resident.append(int(status.partition("VmRSS:")[2].split()[0]) / 1024)


def train(count: int, size: int, **options) -> list[dict]:
    figures = make_figures(count, size=size)
    with tempfile.TemporaryDirectory() as out:
        return partwhole.train((figures.images, figures.labels), out=out, quiet=True, **options).history


CheckpointManager.save, CheckpointManager.log = timed, weighed
usual = len(train(100, 16))
resident.clear()
history = train(100, 16, epochs=10 * usual)
for epoch in (usual - 1, -1):
    print(f"compact: {resident[epoch]:.0f} MiB after {history[epoch]['step']:,} steps")
print(f"compact: {len(spent)} checkpoints took {sum(spent) / history[-1]['seconds']:.2%} of the time")
spent.clear()
seconds = train(2000, 28, model="capsnet", minutes=2)[-1]["seconds"]
print(f"capsnet: {len(spent)} checkpoints took {sum(spent) / seconds:.2%} of the time")
