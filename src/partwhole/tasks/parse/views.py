"""The explorer's views of a parse: islands of agreement, and the tree."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.background import border_colour
from partwhole.models.glom import Glom
from partwhole.models.glom.columns import as_pixels
from partwhole.parsing import ParseTree
from partwhole.tasks.common.editing import EditedImage, box_mask, preview, preview_size
from partwhole.tasks.common.messages import ViewOptions, ViewResponse

_MAX_FILL_ERROR = 0.25  # of a fill that is shown, as a fraction of the error of leaving the region blank
_NEGLIGIBLE_ERROR = 0.02  # a sum of squares, so less than one faint pixel


@torch.inference_mode()
def islands(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    image, steps = edited.pixels.to(model.device), options.step or None
    hidden = box_mask(options.hidden or (0, 0, 0, 0), image.shape[1:])[None].to(model.device)
    shown, is_filled = image, True
    if hidden.any():
        blanked = border_colour(image).where(hidden, image)
        # The fill is judged once settled, so that the verdict holds while the steps are scrubbed.
        filled = model.fill(image[None], hidden)[0]
        is_filled = _is_good_fill(filled, blanked, image)
        if is_filled and steps:
            filled = model.fill(image[None], hidden, steps=steps)[0]
        shown = filled if is_filled else blanked
    seen = image if is_filled else shown
    settling = model.settle(seen[None], steps=steps, hidden=hidden & is_filled)
    (found,), patch = model.read_out(seen[None], settling), model.config.patch
    answer = {"levels": tree_response(found)["levels"], "warning": found.warning}
    if options.column:
        states, (x, y), (height, width) = settling.states[0], options.column, image.shape[1:]
        row, column = min(int(y * height), height - 1) // patch, min(int(x * width), width - 1) // patch
        cosines = (states * states[:, row, column, None, None]).sum(3)
        answer["agreement"] = preview(as_pixels(cosines, patch, (height, width)))
    return {**answer, "filled": preview(shown), "isFilled": is_filled}


def _is_good_fill(filled: Tensor, blanked: Tensor, image: Tensor) -> bool:
    errors = [float((guess - image).square().mean(0).sum()) for guess in (filled, blanked)]
    return errors[0] <= max(_MAX_FILL_ERROR * errors[1], _NEGLIGIBLE_ERROR)


def tree(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    with torch.inference_mode(type(model) is Glom), torch.no_grad():  # another model's parse may take gradients
        return tree_response(model.parse(edited.pixels.to(model.device)))


def tree_response(found: ParseTree) -> ViewResponse:
    """Label maps have the size of the image's preview, and regions are fractions of its sides."""
    height, width = size = found.levels[0].labels.shape
    nodes = [
        {name: getattr(node, name) for name in ("id", "level", "name", "presence", "parent", "coupling")}
        | {"region": [edge / side for edge, side in zip(node.region, (height, width, height, width), strict=True)]}
        for node in found.nodes
    ]
    levels = [{"name": level.name, "labels": _resized(level.labels, preview_size(size))} for level in found.levels]
    return {"nodes": nodes, "levels": levels, "warning": found.warning}


def _resized(labels: Tensor, size: tuple[int, int]) -> Tensor:
    return functional.interpolate(labels[None, None].float(), size, mode="nearest-exact")[0, 0].to(torch.int32)
