"""Scoring a run or a model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from partwhole.data.readers.files import Include
from partwhole.data.readers.split_names import exact_split
from partwhole.errors import InputError
from partwhole.evaluation.preparation import ready_for, warn_of_copies
from partwhole.evaluation.splits import choose
from partwhole.evaluation.tasks import task_of
from partwhole.models import require
from partwhole.models.abilities import Settles
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.storage import run_folder
from partwhole.storage.files import make_folder
from partwhole.storage.outputs import write_picture
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_folder import RunName


def evaluate(
    run: RunName | Model,
    data: object = None,
    *,
    split: str | None = None,
    include: Include = (),
    steps: int | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on `data`, by default its own, and draw its errors into `out`, by default the run's folder.

    The default split is the first there is of test and validation. Other data with neither is scored whole.
    `steps` is for a model that settles. `run` may be a model, which has no data or folder of its own.
    """
    split = split and (exact_split(split) or split.lower())
    if isinstance(run, Model):
        model, config, owner = run, RunConfig.of(run), "The model"
    else:
        model, config, owner = run_folder.load(run, device=device), run_folder.read_config(run), os.fspath(run)
    if steps is not None:
        require(model, Settles)
    chosen = choose(config, owner, model, data, split, include, alone=model.needs_labels)
    name, source, training, task = chosen.name, chosen.found.source, config.training, task_of(model)
    if out is not None and source and Path(out).expanduser().resolve().is_relative_to(source):
        raise InputError(f"{out} lies inside the data, where its pictures would become a class; choose another.")
    if out is None and not isinstance(run, Model) and not run_folder.is_borrowed(run):
        out = run_folder.locate(run)
    with Display(quiet) as display, model.evaluating():
        for note in chosen.found.notes:
            display.warn(note)
        if training and training.include and not include and source != training.data:
            display.warn(f"Training used --include {' '.join(training.include)}, but all files here are scored.")
        ready = ready_for(model, chosen.split, name, display)
        if split != "train" and not isinstance(run, Model):
            warn_of_copies(ready, "scored" if name == "all" else name, run_folder.read_fingerprints(run), display)

        report, drawn = task.assess(model, replace(chosen, split=ready), steps, display)
        pictures: list[str] = []
        if out is not None:
            try:
                make_folder(folder := Path(out).expanduser())
                if not isinstance(run, Model) and folder.samefile(run_folder.locate(run)):
                    pictures += map(str, run_folder.write_pictures(folder, drawn()))
                else:
                    for file, content in drawn().items():
                        write_picture(folder / file, content)
                        pictures.append(str(folder / file))
            except InputError as error:
                display.warn(f"The pictures are not drawn. {error}")

    counts = {"images": len(ready), "unreadable": len(chosen.split) - len(ready), "data": source, "split": name}
    return {"task": task.NAME, **counts, **report, "pictures": pictures}
