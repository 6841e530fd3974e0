"""The explorer's views of a scene: its instances with their votes, and their tree."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from partwhole.models.pose import Pose
from partwhole.models.pose.config import SCALE_LIMITS
from partwhole.models.pose.instances import PART_NAMES, Instance
from partwhole.models.pose.pyramid import Origin, Pyramid, search
from partwhole.models.pose.tree import parse_instances
from partwhole.models.pose.votes import InstanceVotes, instance_votes
from partwhole.tasks.common.editing import EditedImage
from partwhole.tasks.common.messages import ViewOptions, ViewResponse
from partwhole.tasks.parse.views import tree_response

_LOWEST_SCORE = 0.05  # far below the usual threshold, so that an instance can be watched as it loses its support
_MAX_WITH_VOTES = 40
_MAX_QUICK_PIXELS = 1_000_000  # in an image pyramid that is searched in a few seconds


def locate(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    """`options.step` counts rounds of routing. Without it, the votes are weighed against the verified frames."""
    scale = options.object_scale or _default_scale(model, edited.source.shape[1:])
    origins = _searched(model, edited, scale)
    iterations = None if options.step is None else min(options.step, model.config.iterations)
    votes = _votes(model, edited, scale, iterations)
    instances = [
        _described(model, each) | {"votes": votes[each]._asdict() if each in votes else None} for each in origins
    ]
    (low, high), boxes = _pyramid(model, scale).scales, list(map(max, model.config.box_sizes))
    sides = low * min(boxes), high * max(boxes)
    return {"instances": instances, "classes": model.classes, "objectScale": scale, "sides": sides, "step": iterations}


def tree(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    found = _reported(model, edited, options)
    return tree_response(parse_instances(found, edited.pixels)) | {"warning": None if found else "No object was found."}


def summary(model: Pose, edited: EditedImage) -> ViewResponse:
    return {"instances": [_described(model, each) for each in _reported(model, edited, ViewOptions())]}


def _described(model: Pose, instance: Instance) -> ViewResponse:
    """A region of its box from which no vote comes has no agreement."""
    agreements = dict.fromkeys(PART_NAMES, 0.0) | {part.name: part.agreement for part in instance.parts}
    head = {"label": instance.label, "score": instance.score, **vars(instance.frame), "agreements": agreements}
    return head | {"size": instance.size, "class": model.classes.index(instance.label)}


def _reported(model: Pose, edited: EditedImage, options: ViewOptions) -> list[Instance]:
    scale = options.object_scale or _default_scale(model, edited.source.shape[1:])
    return [each for each in _searched(model, edited, scale) if each.score >= model.threshold(options.threshold)]


@functools.lru_cache(2)
def _searched(model: Pose, edited: EditedImage, scale: float) -> dict[Instance, Origin]:
    """The instances, best first."""
    pyramid, origins = _pyramid(model, scale), dict[Instance, Origin]()
    pyramid.check_size(edited.source.shape[1:], "The image")
    lowest = min(_LOWEST_SCORE, model.config.threshold)
    with model.evaluating(), torch.inference_mode():
        found = search(model.detector, edited.pixels, pyramid, model.classes, lowest, origins)
    return {instance: origins[instance] for instance in found}


@functools.lru_cache(8)  # the stages of one image, which are played back and forth
@torch.inference_mode()
def _votes(model: Pose, edited: EditedImage, scale: float, iterations: int | None) -> dict[Instance, InstanceVotes]:
    best = dict(list(_searched(model, edited, scale).items())[:_MAX_WITH_VOTES])
    return instance_votes(model.detector, best, iterations)


def _pyramid(model: Pose, scale: float) -> Pyramid:
    own = model.config.min_scale, model.config.max_scale
    low, high = (min(max(scale * limit, SCALE_LIMITS[0]), SCALE_LIMITS[1]) for limit in own)
    return model.pyramid((low, high))


def _default_scale(model: Pose, size: Sequence[int]) -> float:
    """1, as for `locate`, unless the image is so large that the page would wait too long."""
    excess = _pyramid(model, 1).searched_pixels(size) / _MAX_QUICK_PIXELS
    return 1.0 if excess <= 1 else 2 ** (math.ceil(2 * math.log2(excess)) / 4)
