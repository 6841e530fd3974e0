"""What a user stores in an inspector's run after training: the names of its parts, and a threshold."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from partwhole.errors import InputError
from partwhole.models.inspector import Inspector
from partwhole.models.inspector.thresholds import format_threshold
from partwhole.runtime.display import Display
from partwhole.runtime.files import write_file
from partwhole.storage import run_folder
from partwhole.tasks.base import Pictures
from partwhole.tasks.inspect.pictures import PARTS, parts_picture
from partwhole.tasks.inspect.prediction import as_inspector

_SAME_PROBABILITY = 0.05  # far more than another device's rounding, and far less than another part


def store_names(run: run_folder.RunName, names: Mapping[int, str]) -> list[str]:
    """Returns the names of all the parts, and draws them again."""
    model = as_inspector(run_folder.load(run))
    if names:
        model.name_parts(names)
        _store(run, {"part_names": model.task_state["part_names"]}, {PARTS: parts_picture(model)})
    return model.part_names


def store_threshold(run: run_folder.RunName, threshold: float) -> float:
    """Returns the one that it replaces."""
    model = as_inspector(run_folder.load(run))
    _store(run, {"threshold": model.threshold(threshold), "threshold_set_by_user": True}, {})
    return model.threshold()


def inherit(model: Inspector, replaced: Path, display: Display) -> None:
    """Give a newly trained model the names of the run that it overwrites, if they still fit. Warn of what is lost."""
    try:
        state = run_folder.read_config(replaced).task_state
    except InputError:  # a damaged run may be overwritten too
        return
    if names := state.get("part_names"):
        if _has_same_parts(model, replaced):
            model.task_state["part_names"] = names
            display.say("The parts are as before, so they keep their names.")
        else:
            display.warn(
                f"The parts have changed, so their names are dropped ({', '.join(map('='.join, names.items()))}); "
                f"look at the new {PARTS}, and use name-parts again."
            )
    if state.get("threshold_set_by_user"):
        display.warn(
            f"Training has replaced the threshold of {format_threshold(state['threshold'])} that you stored; evaluate "
            "the new run, and use set-threshold again."
        )


def _has_same_parts(model: Inspector, run: Path) -> bool:
    """Parts are numbered by size, so with other photos or settings a number may mean another part."""
    try:
        old = as_inspector(run_folder.load(run)).head.example_parts
    except InputError:
        return False
    new = model.head.example_parts.to(old)
    return old.shape == new.shape and torch.allclose(old, new, atol=_SAME_PROBABILITY)


def _store(run: run_folder.RunName, changes: dict[str, Any], pictures: Pictures) -> None:
    if run_folder.is_read_only(run):
        raise InputError(f"{run} cannot be changed; download it to a folder first.")
    with run_folder.locked(folder := run_folder.resolve_run(run)):
        config = run_folder.read_config(folder)
        config = dataclasses.replace(config, task_state=config.task_state | changes)
        write_file(folder / run_folder.CONFIG, config.to_json().encode())
        run_folder.write_pictures(folder, pictures)
