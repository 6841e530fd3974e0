"""The pictures of a finished run."""

from pathlib import Path
from typing import Any

import torch

from partwhole.data import Split
from partwhole.exporting.saving import CURVES, EXAMPLE
from partwhole.models.abilities import FitsDirectly
from partwhole.models.base import Model
from partwhole.storage.run_folder import write_pictures
from partwhole.tasks import task_of, tasks_of

_EXAMPLES = 10


@torch.no_grad()
def draw_run(folder: Path, model: Model, split: Split, history: list[dict[str, Any]]) -> None:
    from partwhole.drawing.curves import curves  # Matplotlib is slow to import
    from partwhole.drawing.sheets import plain

    strata, primary = split.strata(), task_of(model)
    examples = torch.stack([(strata == label).int().argmax() for label in strata.unique()[:_EXAMPLES]])
    image = primary.example(split, int(examples[0])).to(model.device, model.dtype)
    pictures = {EXAMPLE: plain(image)}
    if not isinstance(model, FitsDirectly):
        pictures[CURVES] = curves(history, *primary.curves(history))
    pictures |= primary.illustrate(model, split, examples)
    for task in tasks_of(model):
        pictures |= task.illustrate_image(model, image)
    write_pictures(folder, pictures)
