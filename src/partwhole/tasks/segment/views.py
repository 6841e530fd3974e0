"""The explorer's view of a photograph's parse."""

import functools
from typing import Any

import torch
from torch import Tensor

from partwhole.tasks.common.editing import EditedImage, as_bytes, preview
from partwhole.tasks.common.messages import ViewOptions, ViewResponse
from partwhole.tasks.parse.views import tree_response

_COLOUR_SPREAD = 4.0  # the standard deviations of a principal component that span a colour channel


def photograph(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    features, small = _encoded(model, edited)
    steps = options.step or model.config.steps
    history = model.trainable_module(features[None], steps=max(steps, model.config.steps), history=True).history
    states = history[:, 0].float().cpu().nan_to_num()
    colours = torch.stack(list(map(_as_colours, states[steps - 1], states[model.config.steps - 1])))
    return {**tree_response(model.parse_features(features, small, steps, options.granularity)), "states": colours}


@functools.lru_cache(2)  # the backbone takes most of the time, and only an edit of the image changes its features
def _encoded(model: Any, edited: EditedImage) -> tuple[Tensor, Tensor]:
    return model.encode(edited.pixels[None].to(model.device, model.dtype))[0], preview(edited.pixels)


def _as_colours(states: Tensor, settled: Tensor) -> Tensor:
    """A level's vectors (rows, columns, dim) as RGB, by the first three principal components of the settled ones."""
    vectors = settled.flatten(0, 1)
    variances, axes = torch.linalg.eigh(vectors.T.cov(correction=0))
    order = torch.arange(-1, -4, -1) % len(variances)
    scores = (states - vectors.mean(0)) @ axes[:, order] / variances[order].clamp(min=1e-6).sqrt()
    return as_bytes(0.5 + scores / _COLOUR_SPREAD).movedim(2, 0)
