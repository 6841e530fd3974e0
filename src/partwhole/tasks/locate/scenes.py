"""The scenes on which a pose model is scored: generated from photos, or the user's own."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.synthetic.views import OBJECTS_PER_SCENE, SceneTargets
from partwhole.geometry import Frame
from partwhole.models.pose import Pose
from partwhole.models.pose.instances import Instance
from partwhole.runtime.randomness import seeded
from partwhole.tasks.locate.metrics import SceneResult, Truth, match, tolerance_for

_SCENES_AT_ONCE = 16
_UNALTERED = {"color_jitter": 0.0, "distortion": 0.0, "occlusion_prob": 0.0}


class Scored(NamedTuple):
    name: str | int  # a file, or the number of a generated scene
    read: Callable[[], Tensor]  # its pixels, for a picture
    instances: list[Instance]
    result: SceneResult


def tolerances(model: Pose) -> dict[str, float]:
    return {name: tolerance_for(max(box)) for name, box in zip(model.classes, model.config.box_sizes, strict=True)}


def generate(model: Pose, split: Split, scenes: int, **style: float) -> Iterator[tuple[Tensor, SceneTargets]]:
    """Batches of that many scenes in all, the same at every call. A few photos are used again and again."""
    count = scenes * OBJECTS_PER_SCENE
    indices = even_sample(split, count)
    indices = indices.repeat(math.ceil(count / len(indices)))[:count]
    for seed, batch in enumerate(indices.split(_SCENES_AT_ONCE * OBJECTS_PER_SCENE)):
        with seeded(seed):
            generated = model.generate_scenes(split, batch, **style)
        yield generated


def score_generated(model: Pose, split: Split, scenes: int) -> Iterator[Scored]:
    """The photos keep their colours and shapes, and nothing but another object covers them.

    The scenes are at the networks' resolution, so they are enlarged to that of the training files. Pixels then mean
    what they do in the user's own scenes.
    """
    size = model.config.object_size
    zoom = max(map(max, model.config.box_sizes)) / size
    pyramid, limits = model.pyramid(side=size), dict.fromkeys(model.classes, tolerance_for(zoom * size))
    batches = generate(model, split, scenes, **_UNALTERED)
    each = (scene for images, targets in batches for scene in zip(images, *targets[:2], strict=True))
    for number, (image, labels, frames) in enumerate(each):
        truths = [
            Truth(model.classes[label], Frame(zoom * x, zoom * y, angle, math.exp(log_scale)))
            for label, (x, y, angle, log_scale) in zip(labels.tolist(), frames.tolist(), strict=True)
            if label >= 0
        ]
        found = [_enlarged(instance, zoom) for instance in model.search(image, pyramid)]
        yield Scored(number, functools.partial(_resized, image, zoom), found, match(found, truths, limits))


def generated_pictures(model: Pose, split: Split, scenes: int) -> list[Tensor]:
    """Scenes like those of `score_generated`, at the resolution of the training files."""
    zoom = max(map(max, model.config.box_sizes)) / model.config.object_size
    return [_resized(image, zoom) for images, _ in generate(model, split, scenes, **_UNALTERED) for image in images]


def _enlarged(instance: Instance, zoom: float) -> Instance:
    size = zoom * instance.size[0], zoom * instance.size[1]
    return replace(instance, x=zoom * instance.x, y=zoom * instance.y, size=size, parts=())


def _resized(image: Tensor, zoom: float) -> Tensor:
    return torch.nn.functional.interpolate(image[None], round(zoom * image.shape[2]), mode="bilinear")[0]
