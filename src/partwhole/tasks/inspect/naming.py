"""Storing the names of an inspector's parts in its run."""

import dataclasses
from collections.abc import Mapping

from partwhole.errors import InputError
from partwhole.runtime.files import write_file
from partwhole.storage import run_folder
from partwhole.tasks.inspect.pictures import PARTS, parts_picture
from partwhole.tasks.inspect.prediction import as_inspector


def store_names(run: run_folder.RunName, names: Mapping[int, str]) -> list[str]:
    """Returns the names of all the parts, and draws them again."""
    model = as_inspector(run_folder.load(run))
    if not names:
        return model.part_names
    if run_folder.is_read_only(run):
        raise InputError(f"{run} cannot be changed; download it to a folder first.")
    model.name_parts(names)
    with run_folder.locked(folder := run_folder.resolve_run(run)):
        config = dataclasses.replace(run_folder.read_config(folder), task_state=model.task_state)
        write_file(folder / run_folder.CONFIG, config.to_json().encode())
        run_folder.write_pictures(folder, {PARTS: parts_picture(model)})
    return model.part_names
