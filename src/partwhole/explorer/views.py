"""Answering the page's requests with the views that a model's tasks offer."""

import base64
import functools
from collections.abc import Sequence

import torch

from partwhole.errors import InputError
from partwhole.explorer.inputs import Canvas, Choice, edited_for, encoded, original_size
from partwhole.explorer.runs import ALL_THREADS
from partwhole.models.abilities import ReadsScenes
from partwhole.models.base import Model
from partwhole.tasks import task_of, tasks_of
from partwhole.tasks.common.editing import EditedImage, View, as_bytes, preview, refitted, slider_ranges
from partwhole.tasks.common.messages import Edits, ViewOptions, ViewResponse

_MAX_SMALL_PIXELS = 128 * 128
_MIN_CONTRAST = 0.02  # an image with less is blank


@functools.lru_cache(16)
def views_of(model: Model) -> dict[str, View]:
    """Where two tasks offer a view of one name, the earlier task's is used."""
    views: dict[str, View] = {}
    for task in tasks_of(model):
        views |= {name: view for name, view in task.views(model).items() if name not in views}
    return views


@functools.lru_cache(16)
def describe(model: Model) -> ViewResponse:
    """What the page needs to set up its controls for a model."""
    return {
        "model": model.name,
        "views": list(views_of(model)),
        "readsScenes": isinstance(model, ReadsScenes),
        # A task may replace any of the following.
        "shape": model.config.image_shape,  # of a blank page
        "pen": EditedImage.pen,
        "steps": 0,
        "motions": {},
        "threshold": None,
        **{key: value for task in reversed(tasks_of(model)) for key, value in task.describe(model).items()},
    }


@torch.no_grad()
def answer(
    view: str, model: Model, choice: Choice, options: ViewOptions, other: Model | None = None, has_picture: bool = False
) -> ViewResponse:
    """The edited input, and the view's result unless that input is blank. `other` is for comparing."""
    if view not in views_of(model) and other is None:
        raise InputError(f"The {model.name} model has no such view; reload the page.")
    image, warning = _edited(model, choice)
    _use_threads_for(image, [model, other or model])
    response: ViewResponse = {}
    if not has_picture:
        response["input"] = _described_input(image, warning) | {
            "ranges": slider_ranges(image.source.shape[1:]),
            "originalSize": choice.first and original_size(choice.first),
        }
    if (image.pixels.amax((1, 2)) - image.pixels.amin((1, 2))).max() < _MIN_CONTRAST:
        return response | {"result": None}
    try:
        result = (
            views_of(model)[view](model, image, options) if other is None else _compared(model, other, choice, options)
        )
    except InputError as error:  # the input still shows, so that the user can change it
        return response | {"result": None, "problem": str(error)}
    return response | {"result": result}


def _compared(model: Model, other: Model, choice: Choice, options: ViewOptions) -> ViewResponse:
    """The options, such as a threshold, are the first model's alone."""
    own, unedited = _edited(model, choice), _edited(other, choice._replace(edits=Edits()))[0]
    sizes = own[0].source.shape[1:], unedited.source.shape[1:]
    edits = refitted(choice.edits, original_size(choice.first) if choice.first else sizes[0], *sizes)
    both = (model, own, options), (other, _edited(other, choice._replace(edits=edits)), ViewOptions())
    sides = [
        {"input": _described_input(image, warning), **task_of(side).summary(side, image, given)}
        for side, (image, warning), given in both
    ]
    return {"sides": sides, "other": options.other}


def _use_threads_for(image: EditedImage, models: Sequence[Model]) -> None:
    """A small job is slower on several threads, which spin while they wait for a core that the browser holds."""
    is_small = image.source[0].numel() <= _MAX_SMALL_PIXELS and all(each.trainable_module is each for each in models)
    if torch.get_num_threads() != (threads := 1 if is_small else ALL_THREADS):
        torch.set_num_threads(threads)


def _edited(model: Model, choice: Choice) -> tuple[EditedImage, str | None]:
    described = describe(model)
    canvas = Canvas(described["shape"], float(model.preprocessing.background == "light"), described["pen"])
    return edited_for(model, canvas, choice)


def _described_input(image: EditedImage, warning: str | None) -> ViewResponse:
    """`image` is for tinting. Where that is shrunk, `picture` has the full resolution, as a data URL."""
    small, picture = preview(image.pixels), None
    if small.shape != image.pixels.shape:
        content, media_type = encoded(image.pixels)
        picture = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    note = warning and f"The image {warning}."
    return {"image": as_bytes(small), "picture": picture, "size": image.pixels.shape[1:], "note": note}
