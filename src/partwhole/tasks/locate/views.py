"""The explorer's views of a scene: its instances with their votes, and their tree."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from partwhole.errors import InputError
from partwhole.models.pose import Pose
from partwhole.models.pose.config import SCALE_LIMITS
from partwhole.models.pose.instances import PART_NAMES, Instance
from partwhole.models.pose.pyramid import MAX_SEARCHED_PIXELS, Origin, Pyramid
from partwhole.models.pose.tree import parse_instances
from partwhole.models.pose.votes import InstanceVotes, instance_votes
from partwhole.tasks.common.editing import EditedImage
from partwhole.tasks.common.messages import ViewOptions, ViewResponse
from partwhole.tasks.parse.views import tree_response

_LOWEST_SCORE = 0.05  # far below the usual threshold, so that an instance can be watched as it loses its support
_MAX_WITH_VOTES = 40
_MAX_QUICK_PIXELS = 1_000_000  # in an image pyramid that is searched in a few seconds


class _Search(NamedTuple):
    origins: dict[Instance, Origin]  # the best first
    votes: dict[int | None, dict[Instance, InstanceVotes]]  # by round of routing, filled in as each is asked for


def locate(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    """`options.step` counts rounds of routing. Without it, the votes are weighed against the verified frames."""
    scale = _scale(model, edited.source.shape[1:], options)
    origins, by_round = _searched(model, edited, scale)
    iterations = None if options.step is None else min(options.step, model.config.iterations)
    if iterations not in by_round:
        best = dict(list(origins.items())[:_MAX_WITH_VOTES])
        by_round[iterations] = instance_votes(model.detector, best, iterations)
    votes = by_round[iterations]
    instances = [
        _described(model, each) | {"votes": votes[each]._asdict() if each in votes else None} for each in origins
    ]
    sides = _pyramid(model, scale).object_sides
    return {"instances": instances, "classes": model.classes, "objectScale": scale, "sides": sides}


def tree(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    found = _reported(model, edited, options)
    return tree_response(parse_instances(found, edited.pixels)) | {"warning": None if found else "No object was found."}


def summary(model: Pose, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    return {"instances": [_described(model, each) for each in _reported(model, edited, options)]}


def _described(model: Pose, instance: Instance) -> ViewResponse:
    """A region of its box from which no vote comes has the agreement None."""
    agreements = dict.fromkeys(PART_NAMES) | {part.name: part.agreement for part in instance.parts}
    head = {"label": instance.label, "score": instance.score, **vars(instance.frame), "agreements": agreements}
    return head | {"size": instance.size, "class": model.classes.index(instance.label)}


def _reported(model: Pose, edited: EditedImage, options: ViewOptions) -> list[Instance]:
    found = _searched(model, edited, _scale(model, edited.source.shape[1:], options)).origins
    return [each for each in found if each.score >= model.threshold(options.threshold)]


@functools.lru_cache(2)
def _searched(model: Pose, edited: EditedImage, scale: float) -> _Search:
    pyramid = _pyramid(model, scale)
    if pyramid.searched_pixels(edited.source.shape[1:]) > MAX_SEARCHED_PIXELS:
        raise InputError("The image is too large to search for objects so small; raise “object size” in Locate.")
    lowest = min(_LOWEST_SCORE, model.config.threshold)
    return _Search(model.search_with_origins(edited.pixels, pyramid, lowest), {})


def _pyramid(model: Pose, scale: float) -> Pyramid:
    own = model.config.min_scale, model.config.max_scale
    low, high = (min(max(scale * limit, SCALE_LIMITS[0]), SCALE_LIMITS[1]) for limit in own)
    return model.pyramid((low, high))


def _scale(model: Pose, size: Sequence[int], options: ViewOptions) -> float:
    """By default 1, as for `locate`, unless the image is so large that the page would wait too long."""
    if options.object_scale:
        return options.object_scale
    excess = _pyramid(model, 1).searched_pixels(size) / _MAX_QUICK_PIXELS
    return 1.0 if excess <= 1 else 2 ** (math.ceil(2 * math.log2(excess)) / 4)
