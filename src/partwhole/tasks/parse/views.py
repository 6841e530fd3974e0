"""The explorer's views of a parse: islands of agreement, and the tree."""

from typing import Any

import torch
from torch import Tensor

from partwhole.models.glom.columns import as_pixels
from partwhole.tasks.common.messages import ViewRequest, ViewResponse


def islands(model: Any, image: Tensor, request: ViewRequest) -> ViewResponse:
    hidden = torch.zeros_like(image[:1], dtype=torch.bool)
    if request.hidden:
        top, left, bottom, right = request.hidden
        hidden[:, top:bottom, left:right] = True
    settling = model.settle(image[None], steps=request.step, hidden=hidden)
    (found,), patch = model.read_out(image[None], settling), model.config.patch
    filled = model.fill(image[None], hidden, steps=request.step)[0] if hidden.any() else image
    answer = {"levels": [vars(level) for level in found.levels], "filled": filled, "warning": found.warning}
    if request.pixel and all(place < side for place, side in zip(request.pixel, image.shape[1:], strict=True)):
        states = settling.states[0]
        cosines = (states * states[:, request.pixel[0] // patch, request.pixel[1] // patch, None, None]).sum(3)
        answer["agreement"] = as_pixels(cosines, patch, image.shape[1:])
    return answer


def tree(model: Any, image: Tensor, request: ViewRequest) -> ViewResponse:
    found = model.parse(image)
    nodes = [{**vars(node), "pose": None, "frame": None} for node in found.nodes]
    return {"nodes": nodes, "levels": [vars(level) for level in found.levels], "warning": found.warning}
