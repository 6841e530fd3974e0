"""Choosing and locking the folder of a training run."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from partwhole.errors import InputError
from partwhole.options import Options
from partwhole.runtime.files import unused_name
from partwhole.storage import run_folder
from partwhole.storage.run_files import holds_run
from partwhole.training.building import chosen_class
from partwhole.training.checkpoint import Checkpoint


class Destination(NamedTuple):
    """A run that overwrites another trains in a subfolder, so the old run stays whole until the new one is done."""

    out: Path  # where the finished run will be
    folder: Path  # where it trains: `out`, or that subfolder

    @property
    def overwrites(self) -> bool:
        return self.folder != self.out


def open_destination(
    data: object, options: Options, stack: contextlib.ExitStack
) -> tuple[Destination, Checkpoint | None]:
    """Lock the run folder until `stack` closes. With `resume`, also read its checkpoint, if it has one."""
    out = _default_folder(data, options) if options.out is None else options.out.expanduser()
    stack.enter_context(run_folder.locked(out))
    pending = out / run_folder.PENDING
    for folder in (pending, out) if options.resume else ():
        if checkpoint := Checkpoint.read(folder):
            return Destination(out, folder), checkpoint
    if options.start_from and run_folder.resolve_run(options.start_from).resolve() == out.resolve():
        raise InputError(f"{out} is the run to start from, and would be lost; choose another folder for the new one.")
    run_folder.require_free(out, options.overwrite)
    return Destination(out, pending if holds_run(out) or pending.exists() else out), None


def _default_folder(data: object, options: Options) -> Path:
    """The first free one of runs/DATA-MODEL, runs/DATA-MODEL-2 and so on; with `resume`, the last that exists."""
    label, source = Path(data).resolve().name if isinstance(data, str | os.PathLike) else "data", options.start_from
    name = f"{label}-{run_folder.read_config(source).model if source else chosen_class(options).name}"
    taken = []

    def is_taken(candidate: str) -> bool:
        taken.append(candidate)
        return Path("runs", candidate).exists()

    free = unused_name(name, is_taken)
    return Path("runs", taken[-2] if options.resume and len(taken) > 1 else free)
