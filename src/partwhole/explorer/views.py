"""Answering the page's requests with the views that a model's tasks offer."""

import torch

from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.tasks import task_of, tasks_of
from partwhole.tasks.common.editing import edited, slider_ranges
from partwhole.tasks.common.messages import View, ViewRequest, ViewResponse


def views_of(model: Model) -> dict[str, View]:
    return {name: view for task in tasks_of(model) for name, view in task.views(model).items()}


def describe(model: Model) -> ViewResponse:
    """What the page needs to set up its controls for a model."""
    return {
        "model": model.name,
        "shape": model.config.image_shape,
        "light": model.preprocessing.background == "light",
        "views": list(views_of(model)),
        "changes": slider_ranges(model),
        "steps": 0,  # the response always has these two keys, which a task may replace
        "motions": {},
        **{key: value for task in tasks_of(model) for key, value in task.describe(model).items()},
    }


@torch.no_grad()
def answer(view: str, model: Model, other: Model, request: ViewRequest) -> ViewResponse:
    image = edited(request.input)
    if image.shape != model.shape_for(image.shape[1:]):
        raise InputError(f"The image is {tuple(image.shape)}, which this model does not take; choose another.")
    if view == "compare":
        shape = other.shape_for(image.shape[1:])
        resized = image if shape == image.shape else other.preprocessing.resized(image, shape)
        sides = [
            {"image": pixels, **task_of(side).summary(side, pixels.to(side.device))}
            for side, pixels in ((model, image), (other, resized))
        ]
        return {"image": image, "sides": sides, "other": request.other}
    if view not in (views := views_of(model)):
        raise InputError(f"The {model.name} model has no such view; reload the page.")
    return {"image": image, **views[view](model, image.to(model.device), request)}
