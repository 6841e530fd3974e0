"""Locating objects in a user's images with a trained model."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.data.transforms.pages import ink_length
from partwhole.models.base import Model
from partwhole.models.pose import Pose
from partwhole.models.pose.config import SCALE_LIMITS, Scales
from partwhole.models.pose.instances import Instance
from partwhole.models.pose.pyramid import Pyramid
from partwhole.storage.run_folder import RunName, for_inference
from partwhole.tasks import require_task
from partwhole.tasks.common.inputs import Reading, gather, read_in_turn

_MAX_INK_RATIO = 1.5  # to the largest size sought; two drawings that touch may be this long


@dataclass(frozen=True, kw_only=True)
class Located:
    """The objects in one image."""

    path: str | None  # of the image, if it was a file
    instances: list[Instance]  # best first
    warning: str | None = None
    error: str | None = None  # why it could not be searched, in which case it has no instances

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {"path": self.path, "instances": [each.to_dict() for each in self.instances], "warning": self.warning}


def locate(
    run: RunName | Model,
    images: Source | Iterable[Source],
    *,
    threshold: float | None = None,
    min_scale: float | None = None,
    max_scale: float | None = None,
    include: Include = (),
    device: str = "auto",
) -> list[Located]:
    """One result for each image, in order. `run` and `images` are as for `predict`, but the images keep their size.

    `threshold` is the lowest score to report, and the scales are relative to the training photos. All three default to
    the run's own. An image that cannot be read, or is too large, gets a result with an `error`, and a warning.
    """
    model = for_inference(run, device)
    sources = gather(images, model.config.image_shape[0], include)
    results = list(locate_each(model, sources, threshold, min_scale, max_scale))
    for result in results:
        if problem := result.error or result.warning:
            warnings.warn(problem, stacklevel=2)
    return results


def locate_each(
    model: Model, sources: Sequence[Source], threshold: float | None, min_scale: float | None, max_scale: float | None
) -> Iterator[Located]:
    """Checks the options at once, and then reads one image at a time."""
    require_task(model, "locate")
    assert isinstance(model, Pose)
    scales = search_scales(model, min_scale, max_scale)
    pyramid, threshold = model.pyramid(scales), model.threshold(threshold)

    def result(index: int, reading: Reading) -> Located:
        path, image, warning, error = reading
        if image is None:
            return Located(path=path, instances=[], error=error)
        found = model.search(image, pyramid, threshold)
        reason = None if found else _why_empty(pyramid, image)
        if not warning and (reason := reason or _ink_too_large(pyramid, image) or _lacks_colour(image)):
            warning = f"{path or f'Image {index}'} {reason}."
        return Located(path=path, instances=found, warning=warning)

    return itertools.starmap(result, enumerate(read_in_turn(lambda each: model.read_scene(each, scales), sources)))


def search_scales(model: Pose, min_scale: float | None, max_scale: float | None) -> Scales:
    """The run's range, with either end replaced. One given end moves the other if it has to."""
    low, high = model.config.min_scale, model.config.max_scale
    return (
        min(low, max_scale or low) if min_scale is None else min_scale,
        max(high, min_scale or high) if max_scale is None else max_scale,
    )


def _why_empty(pyramid: Pyramid, image: Tensor) -> str | None:
    """A warning if nothing could have been found in the image."""
    smallest = pyramid.object_sides[0]
    if smallest > 1.5 * max(image.shape[1:]) or smallest > 3 * min(image.shape[1:]):
        return f"is smaller than the smallest object that is sought, of {smallest:.0f} pixels; lower the minimum scale"
    return "has no contrast" if image.amax() - image.amin() < 1 / 255 else None


def _ink_too_large(pyramid: Pyramid, image: Tensor) -> str | None:
    """A model of drawings takes the pieces of a larger drawing for objects, so finding some does not rule this out."""
    if not pyramid.config.paper:
        return None
    sides, length = list(map(max, pyramid.boxes)), ink_length(image)
    if length <= _MAX_INK_RATIO * (largest := pyramid.object_sides[1]):
        return None
    # A drawing's box is larger than its ink: by 1.4 for MNIST.
    low = min(max(length // max(sides), 1), SCALE_LIMITS[1])
    high = min(math.ceil(1.6 * length / min(sides)), SCALE_LIMITS[1])
    return (
        f"has connected ink {length} pixels long, but objects are sought only up to {largest:.0f} pixels; "
        f"if that is one object, give --min-scale {low:g} --max-scale {high:g}"
    )


def _lacks_colour(image: Tensor) -> str | None:
    if len(image) == 3 and image[0].equal(image[1]) and image[0].equal(image[2]):
        return "is grey, and the model learned from colours, so it may miss objects or confuse their classes"
    return None
