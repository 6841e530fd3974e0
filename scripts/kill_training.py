"""Kill trainings at random moments, and check that each resumes to the same bits: python scripts/kill_training.py"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import torch._dynamo

import partwhole
import partwhole.training.session
from partwhole.data import make_figures
from partwhole.storage.run_folder import CONFIG, RESUME, WEIGHTS

KILLS = 50
torch.set_num_threads(1)  # a forked child cannot use its parent's threads
figures, chance = make_figures(240, size=16), random.Random(0)


def train(out: Path) -> None:
    """With a checkpoint after every step, so that many kills fall within a write."""
    fields = {"stages": [[8]], "decoder_widths": [64], "dropout": 0.1}
    options = {"epochs": 4, "batch_size": 16, "model_options": fields, "checkpoint_every": 1e-9, "device": "cpu"}
    partwhole.train((figures.images, figures.labels), out=out, resume=True, quiet=True, **options)


def is_killed(out: Path, seconds: float | None) -> bool:
    child = multiprocessing.get_context("fork").Process(target=train, args=(out,))
    child.start()
    child.join(seconds)
    child.kill()
    child.join()
    assert child.exitcode in (0, -9), f"{out} did not resume"
    return child.exitcode != 0


with tempfile.TemporaryDirectory() as folder:
    train(Path(folder, "unbroken"))
    start = time.monotonic()
    is_killed(Path(folder, "timed"), None)
    duration, kills, runs, resumable, torn = time.monotonic() - start, 0, 0, 0, 0
    while kills < KILLS:
        out, runs = Path(folder, str(runs)), runs + 1
        while is_killed(out, chance.uniform(0, duration) if kills < KILLS else None):
            kills, resumable = kills + 1, resumable + (out / RESUME).exists()
            torn += any(out.glob(".*.partial"))
            if (out / CONFIG).exists():
                partwhole.load(out)
        assert (out / WEIGHTS).read_bytes() == Path(folder, "unbroken", WEIGHTS).read_bytes(), f"{out} differs"
print(
    f"{kills} kills of {runs} runs: {resumable} left a checkpoint, {torn} a half-written file; all ended bit for bit."
)
