"""Scoring a model on labelled images."""

from pathlib import Path
from typing import Any

import torch

from partwhole.data import Split, open_data
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.training import run_folder

BATCH_SIZE = 128


@torch.no_grad()
def measure(model: Model, split: Split) -> dict[str, float]:
    """The loss, the accuracy, and the balanced accuracy: the mean recall of the classes that occur."""
    loss, predictions = 0.0, []
    with model.evaluating():
        for first in range(0, len(split), BATCH_SIZE):
            images, labels = (tensor.to(model.device) for tensor in split.batch(slice(first, first + BATCH_SIZE)))
            output = model(images)
            loss += len(labels) * float(sum(model.loss_of(output, images, labels, 1.0).values()))
            predictions.append(output.scores.argmax(1).cpu())
    right = (torch.cat(predictions) == split.labels).double()
    recalls = split.labels.bincount(right) / split.labels.bincount()
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(recalls.nanmean()), "loss": loss / len(split)}


def evaluate(run: str | Path, data: str | Path | None = None, *, device: str = "auto") -> dict[str, Any]:
    """Score a run on the test split of `data`, by default the data that it was trained on."""
    if data is None:
        training = run_folder.read_config(run).training
        if training is None:
            raise InputError(f"{run} does not record any training data; name the data to evaluate on.")
        data = training.data
    model = run_folder.load(run, device=device)
    found = open_data(data, ("test",))
    assert found.test is not None
    if found.image_shape != model.config.image_shape:
        raise InputError(
            f"{run} takes images of shape {model.config.image_shape}, and {data} has {found.image_shape}; "
            "evaluate it on data of the kind that it was trained on."
        )
    if unknown := [name for name in found.classes if name not in model.classes]:
        raise InputError(
            f"{data} has the class {unknown[0]!r}, and {run} knows only names such as {model.classes[0]!r}; "
            "give data with the same class names, such as the set that it was trained on."
        )
    to_model = torch.tensor([model.classes.index(name) for name in found.classes])
    scores = measure(model, Split(found.test.images, to_model[found.test.labels]))
    return {**scores, "images": len(found.test), "data": found.source, "split": "test"}
