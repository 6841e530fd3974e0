"""The pictures of a finished run."""

from pathlib import Path
from typing import Any

import torch

from partwhole.data import Split
from partwhole.evaluation.parses import parse_pictures
from partwhole.evaluation.tasks import task_of
from partwhole.models.abilities import Parses
from partwhole.models.base import Model
from partwhole.storage.run_folder import write_pictures

_EXAMPLES = 10


@torch.no_grad()
def draw_run(folder: Path, model: Model, split: Split, history: list[dict[str, Any]]) -> None:
    from partwhole import pictures  # Matplotlib is slow to import, and predicting does without it

    strata = split.strata()
    examples = torch.stack([(strata == label).int().argmax() for label in strata.unique()[:_EXAMPLES]])
    image = split.batch(examples[:1])[0][0].to(model.device)
    drawn = {"curves.png": pictures.curves(history), "example.png": pictures.plain(image)}
    drawn |= task_of(model).illustrate(model, split, examples)
    if isinstance(model, Parses):
        drawn |= parse_pictures(model, image, model.parse(image))
    write_pictures(folder, drawn)
